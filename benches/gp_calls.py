"""Times the remaining kriging methods, against scikit-learn and SMT."""

import copy
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import ctrs
from benches.gp import fit_cokriging, fit_mfk_cached, fit_scikit_learn, format_size, predict_mfk
from benches.harness import Case
from benches.problems import PROBLEMS
from ctrs._core.storage import from_bytes, to_bytes


def generate_speed_cases() -> Iterator[Case]:
    sizes = 1000, 100
    ctrs_call = partial(fit_cokriging, PROBLEMS["borehole"].generate_design(0, sizes))
    yield Case("Cokriging.fit", "array", format_size("borehole", sizes), ctrs_call)
    yield from _generate_kriging_cases()
    yield from _generate_method_cases("currin", (60, 13))
    yield from _generate_method_cases("borehole", (200, 50))


def _generate_kriging_cases() -> Iterator[Case]:
    for size, name in product((100, 300), ("noisy reactor", "fin", "borehole")):
        X, y = PROBLEMS[name].generate_design(0, (2, size))[1]
        ctrs_call, peer_call = partial(ctrs.Kriging().fit, X, y), partial(fit_scikit_learn, X, y)
        label = f"{X.shape[1]} inputs, {size:,} runs"
        yield Case("Kriging.fit", "array", label, ctrs_call, "scikit-learn", peer_call)
        if size == 100:
            ctrs_call = partial(ctrs.Kriging("gaussian").fit, X, y)
            yield Case(
                "Kriging.fit, one kernel", "array", label, ctrs_call, "scikit-learn", peer_call
            )
            points = PROBLEMS[name].generate_test_set(500)[0]
            ctrs_call = partial(ctrs.Kriging().fit(X, y).sample, points, 10)
            peer_call = partial(fit_scikit_learn(X, y, tuned=False).sample_y, points, 10)
            yield Case("Kriging sample 500", "array", label, ctrs_call, "scikit-learn", peer_call)


def _generate_method_cases(name: str, sizes: tuple[int, int]) -> Iterator[Case]:
    problem = PROBLEMS[name]
    model, (X, y) = (
        fit_cokriging(problem.generate_design(0, sizes)),
        problem.generate_test_set(10_000),
    )
    saved = to_bytes(model)
    peer: Any = fit_mfk_cached(name, sizes)

    def predict_peer_gradient() -> object:
        return [peer.predict_derivatives(X[:1000], j) for j in range(problem.input_count)]

    rows: list[tuple[str, Callable[[], object], Callable[[], object] | None]] = [
        ("predict 10,000", lambda: model.predict(X), lambda: peer.predict_values(X)),
        ("predict 10,000 with std", lambda: model.predict(X, True), lambda: predict_mfk(peer, X)),
        ("predict 1", lambda: model.predict(X[:1]), lambda: peer.predict_values(X[:1])),
        (
            "predict 1 with std",
            lambda: model.predict(X[:1], True),
            lambda: predict_mfk(peer, X[:1]),
        ),
        ("predict_gradient 1,000", lambda: model.predict_gradient(X[:1000]), predict_peer_gradient),
        ("predict_gradient 1,000 with std", lambda: model.predict_gradient(X[:1000], True), None),
        ("predict_link 100", lambda: model.predict_link(y[:100]), None),
        ("quantiles 10,000", lambda: model.quantiles(X), None),
        ("sensitivity", lambda: ctrs.sensitivity(model), None),
        ("leave_one_out", model.leave_one_out, None),
        ("add", lambda: copy.copy(model).add(X[:1], y[:1]), None),
        ("add, retuned", lambda: copy.copy(model).add(X[:1], y[:1], retune=True), None),
        ("save", lambda: to_bytes(model), lambda: pickle.dumps(peer)),
        ("load", lambda: from_bytes(saved), None),
    ]
    for feature, ctrs_call, peer_call in rows:
        peer_fields = ("SMT MFK", peer_call) if peer_call else ()
        yield Case(
            f"Cokriging {feature}", "array", format_size(name, sizes), ctrs_call, *peer_fields
        )
