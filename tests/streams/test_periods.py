"""Detection of long periods in streams without dates."""

import pickle

import numpy as np
import pytest

import ctrs


def generate_office_counts(rng, steps_per_day, week_count):
    days = np.arange(7 * steps_per_day * week_count) / steps_per_day
    is_busy = (days % 7 < 5) & (days % 1 >= 9 / 24) & (days % 1 < 17 / 24)
    return rng.poisson(np.where(is_busy, rng.uniform(8, 40), rng.uniform(0.3, 3))).astype(float)


@pytest.mark.parametrize(("steps_per_day", "week_count"), [(288, 14), (1440, 3)])
def test_day_and_week_are_exact(rng, steps_per_day, week_count):
    for _ in range(3):
        model = ctrs.Forecaster()
        model.run(generate_office_counts(rng, steps_per_day, week_count))
        assert model.periods == [steps_per_day, 7 * steps_per_day]


def test_history_grows_only_for_long_periods_and_within_memory(rng):
    y = generate_office_counts(rng, 1440, 4)
    periodic, aperiodic, limited = (ctrs.Forecaster(memory=n) for n in (4 << 20, 4 << 20, 400_000))
    periodic.run(y)
    aperiodic.run(rng.permutation(y))
    limited.run(y)
    assert aperiodic.nbytes < 500_000 < periodic.nbytes < 1_000_000
    assert limited.nbytes <= limited.memory


def test_restored_model_continues_identically_while_history_grows(rng):
    model, restored = ctrs.Forecaster(), ctrs.Forecaster()
    for chunk in np.split(generate_office_counts(rng, 1440, 4), 7):
        np.testing.assert_array_equal(restored.run(chunk), model.run(chunk))
        restored = pickle.loads(pickle.dumps(restored))
    assert restored.periods == [1440, 10_080]
