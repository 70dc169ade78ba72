"""`ctrs.cross_validate` and `score` against explicit refits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

import ctrs

X_LOW, X_HIGH = np.linspace(0, 1, 16)[:, None], np.linspace(0.05, 0.95, 5)[:, None]
Y_LOW, Y_HIGH = np.sin(5 * X_LOW[:, 0]), 2 * np.sin(5 * X_HIGH[:, 0]) + X_HIGH[:, 0] ** 2


def fit_rows(model, rows, **options):
    sample = X_HIGH[rows], Y_HIGH[rows]
    return clone(model).fit(
        *(sample if is_regressor(model) else [[(X_LOW, Y_LOW), sample]]), **options
    )


@pytest.mark.parametrize(
    "model",
    [
        ctrs.Kriging("matern52"),
        ctrs.Cokriging("linear", "gaussian"),
        ctrs.WaveletRegressor("bell"),
        ctrs.MultiFidelityWavelet("bell"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_report_matches_explicit_refits(model):
    rows = np.arange(5)
    fitted = fit_rows(model, rows)
    report = ctrs.cross_validate(fitted, confidence=0.8)
    refits = [(fit_rows(model, rows != row), X_HIGH[[row]]) for row in rows]
    expected = np.concatenate([refit.predict(X) for refit, X in refits])
    lower, upper = np.vstack([refit.quantiles(X, [0.1, 0.9], noisy=True) for refit, X in refits]).T
    np.testing.assert_allclose(
        [report.predictions, report.lower, report.upper], [expected, lower, upper]
    )
    assert report.rmse == pytest.approx(np.sqrt(np.mean((expected - Y_HIGH) ** 2)))
    assert report.r2 == pytest.approx(r2_score(Y_HIGH, expected))
    assert report.coverage == np.mean((lower <= Y_HIGH) & (upper >= Y_HIGH))
    assert fitted.score(X_LOW, Y_LOW) == r2_score(Y_LOW, fitted.predict(X_LOW))


def test_refits_keep_known_noise():
    model, noise = ctrs.Kriging("gaussian"), np.linspace(0.5, 2, 5)
    report = ctrs.cross_validate(fit_rows(model, slice(None), noise=noise))
    refit = fit_rows(model, slice(1, None), noise=noise[1:])
    assert report.predictions[0] == pytest.approx(refit.predict(X_HIGH[:1])[0])


def test_replicates_share_a_fold():
    X, y = np.tile(X_LOW, (2, 1)), np.tile(np.random.default_rng(0).normal(size=16), 2)
    assert ctrs.cross_validate(ctrs.Kriging("matern32").fit(X, y), folds=4).r2 < 0.5


def test_outliers_are_predicted_but_not_scored():
    with pytest.warns(UserWarning, match="outliers"):
        model = ctrs.Kriging("gaussian").fit(X_LOW, np.where(np.arange(16) == 7, -9999, Y_LOW))
    report = ctrs.cross_validate(model, folds=4)
    assert np.flatnonzero(~report.is_scored).tolist() == [7]
    assert report.predictions[7] == pytest.approx(Y_LOW[7], abs=0.01)
    assert report.r2 > 0.99
    ax = ctrs.plot.cross_validation(report, ax=Figure().subplots())
    assert "without 1 of 16" in ax.get_title("left")


def test_tables_with_labels_absent_inputs_and_named_outputs():
    table = pd.DataFrame({"x": X_LOW[:, 0], "grade": pd.Categorical([1, 2] * 7 + [1, 3])})
    Y = pd.DataFrame({"lift": Y_LOW, "drag": table.x + (table.grade == 2)})
    model = ctrs.Cokriging("linear", "gaussian").fit(
        [(table[["x"]], Y.assign(drag=table.x)), (table, Y)]
    )
    report = ctrs.cross_validate(model, folds=3)
    assert report.output_names == ("lift", "drag")
    assert (report.r2 > 0.99).tolist() == [True, True]
    assert np.flatnonzero(~report.is_scored).tolist() == [15]
    assert ctrs.cross_validate(model, folds=3, output="drag").rmse == pytest.approx(report.rmse[1])
    ax = ctrs.plot.cross_validation(report, output="drag", ax=Figure().subplots())
    assert ax.get_xlabel() == "observed drag"


def test_invalid_arguments_raise():
    with pytest.raises(NotFittedError):
        ctrs.cross_validate(ctrs.Kriging())
    with pytest.raises(TypeError, match="ctrs surrogate"):
        ctrs.cross_validate(X_LOW)
    model = fit_rows(ctrs.Kriging("gaussian"), slice(2))
    with pytest.raises(ValueError, match="folds must"):
        ctrs.cross_validate(model, folds=1)
    with pytest.raises(ValueError, match="3 distinct points"):
        ctrs.cross_validate(model)
