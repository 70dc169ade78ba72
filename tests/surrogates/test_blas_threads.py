"""The BLAS limit holds in every thread that fits, and leaves the user's limits as they were."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import permutations

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS library)
from threadpoolctl import ThreadpoolController

from ctrs._core.threads import single_blas_thread

BLAS = ThreadpoolController().select(user_api="blas")


def get_thread_counts():
    return {library["num_threads"] for library in BLAS.info()}


@pytest.mark.skipif(not len(BLAS), reason="threadpoolctl cannot control this BLAS library")
@pytest.mark.parametrize("exit_order", list(permutations(range(3))))
@pytest.mark.parametrize("has_user_limit", [False, True])
def test_overlapping_limits_restore_thread_counts(exit_order, has_user_limit):
    user_limit = BLAS.limit(limits=3) if has_user_limit else nullcontext()
    with user_limit, ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        callers = [
            lambda function: first.submit(function).result(),
            lambda function: second.submit(function).result(),
            lambda function: function(),
        ]
        expected = [call(get_thread_counts) for call in callers]
        for call in callers:
            call(single_blas_thread.__enter__)
        active_counts = []
        for index in exit_order:
            active_counts.append(callers[index](get_thread_counts))
            callers[index](single_blas_thread.__exit__)
        assert active_counts == [{1}] * 3
        assert [call(get_thread_counts) for call in callers] == expected
        with BLAS.limit(limits=2):  # The worker threads are alive, and must not retain control.
            assert get_thread_counts() == {2}
