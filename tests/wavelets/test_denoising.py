import numpy as np
import pandas as pd
import pytest
import pywt

from ctrs.wavelets import denoise

ECG = np.tile(pywt.data.ecg(), 3).astype(float)
NOISY = ECG + np.random.default_rng(0).normal(0, 10, len(ECG))


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_noise_is_reduced_and_peaks_are_preserved():
    clean = denoise(NOISY)
    assert compute_rms(clean - ECG) < 0.45 * compute_rms(NOISY - ECG)
    assert clean[ECG > 200].mean() == pytest.approx(ECG[ECG > 200].mean(), rel=0.03)


@pytest.mark.parametrize("missing", [np.s_[::2], np.s_[::7], np.s_[:30], np.s_[1300:1330]])
def test_gaps_are_imputed(missing):
    values = NOISY.copy()
    values[missing] = np.nan
    assert compute_rms(denoise(values) - ECG) < 0.65 * compute_rms(NOISY - ECG)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e9, 1e12), (-1, 0)])
def test_result_is_equivariant_to_scale_and_offset(scale, offset):
    assert (denoise(scale * NOISY + offset) - offset) / scale == pytest.approx(denoise(NOISY))


@pytest.mark.parametrize(
    "values",
    [[3], [1, 4, 2, 8], [7] * 100, np.arange(100), np.repeat([0, 5, 1], 40), np.eye(99)[40]],
)
def test_noise_free_signals_are_unchanged(values):
    assert denoise(values) == pytest.approx(values)


def test_linear_trend_is_recovered_at_boundaries():
    line = np.linspace(0, 50, 500)
    assert denoise(line + np.random.default_rng(0).normal(size=500)) == pytest.approx(line, abs=0.9)


def test_sparse_counts_are_smoothed():
    assert compute_rms(denoise(np.random.default_rng(0).poisson(0.05, 3000)) - 0.05) < 0.02


@pytest.mark.parametrize("noise", [0.5, 2, 8])
def test_integer_signal_preserves_spikes(noise):
    spikes = 100.0 * (np.arange(3000) % 300 == 100)
    noisy = spikes + np.random.default_rng(0).normal(0, noise, 3000)
    assert compute_rms(denoise(noisy.round()) - spikes) < 1.4 * compute_rms(denoise(noisy) - spikes)


def test_datetime_values_raise_type_error():
    with pytest.raises(TypeError, match="datetime64"):
        denoise(pd.Series(pd.date_range("2020", periods=9)))


def test_nullable_series_matches_array_with_nan():
    series = pd.Series([*NOISY[:50], None, *NOISY[51:100]], dtype="Float64")
    assert np.array_equal(denoise(series), denoise([*NOISY[:50], np.nan, *NOISY[51:100]]))


@pytest.mark.parametrize(
    ("values", "message"),
    [([], "non-NaN"), ([np.nan], "non-NaN"), ([[1, 2]], "shape"), ([1, np.inf], "row 1")],
)
def test_invalid_values_raise_value_error(values, message):
    with pytest.raises(ValueError, match=message):
        denoise(values)
