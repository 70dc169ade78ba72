import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ctrs

X = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "$b_"])
y = np.sin(4 * X["a"]) + X["$b_"]


@pytest.fixture(scope="module")
def model():
    return ctrs.Cokriging().fit([(X, y), (X[:10], np.exp(y[:10]))])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("at", [[0.3, 0], pd.Series({"$b_": 0, "a": 0.3})])
def test_slice_plots_mean_and_samples_of_each_level(model, ax, at):
    ctrs.plot.surrogate_slice(model, "$b_", at=at, ax=ax)
    for level, line in enumerate(ax.lines):
        x, mean = line.get_data()
        assert mean == pytest.approx(model.predict(np.c_[0.3 + 0 * x, x], level=level))
    assert [len(collection.get_offsets()) for collection in ax.collections] == [30, 10, 1]
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == r"\$b_"


def test_link_plot_interpolates_samples(model, ax):
    ctrs.plot.link(model, ax=ax)
    y_low, y_high = ax.collections[0].get_offsets().T
    assert np.interp(y_low, *ax.lines[0].get_data()) == pytest.approx(y_high.data, abs=0.02)


def test_leave_one_out_plots_all_samples(model, ax):
    ctrs.plot.leave_one_out(model, level=0, ax=ax)
    plotted = np.concatenate([bars.lines[0].get_xdata() for bars in ax.containers])
    assert sorted(plotted) == sorted(y)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"input": 2}, "input must"), ({"output": 1}, "output must"), ({"at": [1]}, "at has 1")],
)
def test_invalid_slice_options_raise(model, ax, options, message):
    with pytest.raises(ValueError, match=message):
        ctrs.plot.surrogate_slice(model, ax=ax, **options)


def test_link_plot_rejects_kriging(ax):
    with pytest.raises(TypeError, match="must be a Cokriging"):
        ctrs.plot.link(ctrs.Kriging().fit(X, y), ax=ax)
