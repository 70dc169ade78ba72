"""Outputs keep their names in calls and plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ctrs

X = pd.DataFrame({"span": np.linspace(0, 1, 12)})
Y = pd.DataFrame({"mass": X.span, "glide": np.sin(4 * X.span)})


def create_axes():
    return Figure().subplots()


@pytest.mark.parametrize("name", ["surrogate_slice", "link", "leave_one_out", "sensitivity"])
def test_plots_select_and_label_an_output_by_name(name):
    model = ctrs.Cokriging("linear", "gaussian").fit([(X, Y), (X[::2], 2 * Y[::2])])
    plot = getattr(ctrs.plot, name)
    by_name, by_index = (plot(model, output=output, ax=create_axes()) for output in ("glide", 1))
    assert "glide" in by_name.get_xlabel() + by_name.get_ylabel()
    assert by_name.dataLim.bounds == by_index.dataLim.bounds
    with pytest.raises(ValueError, match=r"one of \['mass', 'glide'\]; got 'lift'"):
        plot(model, output="lift", ax=create_axes())


def test_wavelet_plots_select_an_output_by_name():
    model = ctrs.MultiFidelityWavelet("bell").fit([(X, Y), (X, Y + 1)])
    assert ctrs.plot.regions(model, output="glide", ax=create_axes()).get_ylabel() == "glide"
    assert ctrs.plot.coefficient_map(model, output="glide", ax=create_axes()).has_data()


def test_single_output_keeps_the_highest_level_name(tmp_path):
    levels = [(X, Y[["mass"]]), (X[::2], Y[["glide"]][::2])]
    model = ctrs.Cokriging("linear", "gaussian").fit(levels)
    ctrs.save(model.add(X[1:2], Y.glide[1:2].rename("other")), tmp_path / "model.ctrs")
    assert ctrs.load(tmp_path / "model.ctrs").output_names_ == ("glide",)
    assert ctrs.Kriging("gaussian").fit(X, Y.glide).output_names_ == ("glide",)
    assert ctrs.Kriging("gaussian").fit(X, Y.glide.to_numpy()).output_names_ is None


@pytest.mark.parametrize(
    "bounds", [[(0, 1)] * 2, ctrs.Space({"span": (0.0, 1.0), "flap": [None, "split"]})]
)
def test_slice_passes_through_the_best_trial(bounds):
    def simulate(point):
        span, flap = point.values() if isinstance(point, dict) else point
        return {"glide": span + (flap == "split" if isinstance(point, dict) else flap)}

    model = ctrs.Cokriging("linear", "gaussian")
    study = ctrs.Study(bounds, [1], 8, model, {"glide": "maximize"}).run(simulate)
    best = study.best_
    ax = ctrs.plot.surrogate_slice(study.model_, at=best.params, output="glide", ax=create_axes())
    assert ax.get_ylabel() == "glide"
    assert np.interp(best.x[0], *ax.lines[0].get_data()) == pytest.approx(best.y, abs=0.01)
    with pytest.raises(ValueError, match="at has unknown inputs"):
        ctrs.plot.surrogate_slice(study.model_, at={"spam": 1})


@pytest.mark.parametrize("name", ["leave_one_out", "cross_validation"])
def test_log_modelled_output_has_asymmetric_bars_on_a_log_axis(name):
    y = np.exp(3 * X.span + np.random.default_rng(0).normal(0, 1, 12))
    model = ctrs.Kriging("gaussian", output_transform="log").fit(X, y)
    ax = getattr(ctrs.plot, name)(model, ax=create_axes())
    points, _, (bars,) = ax.containers[0]
    mean, (lower, upper) = points.get_ydata().astype(float), np.array(bars.get_segments())[..., 1].T
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert (lower > 0).all()
    assert (upper - mean > mean - lower).all()
    assert ctrs.plot.surrogate_slice(model, ax=create_axes()).get_yscale() == "log"
