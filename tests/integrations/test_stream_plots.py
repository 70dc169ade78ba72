import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import ctrs

FORECAST = ctrs.Forecast(np.array([4.0, 5]), np.array([3.0, 3]), np.array([5.0, 7]))


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def tent_series():
    """Return a noisy orbit of a tent map."""
    values = [0.3]
    for noise in np.random.default_rng(0).normal(0, 0.01, 3000):
        values.append(0.9 - 1.7 * abs(values[-1] - 0.5) + noise)
    return np.array(values)


def test_forecast_is_plotted_after_history(ax):
    assert ctrs.plot.forecast(FORECAST, pd.Series([1, np.nan, 3]), actual=[4, 6], ax=ax) is ax
    history, actual, mean = ax.lines
    assert_array_equal(history.get_ydata(), [1, np.nan, 3])
    assert_array_equal(actual.get_xydata(), [[3, 4], [4, 6]])
    assert_array_equal(mean.get_xydata(), [[3, 4], [4, 5]])
    interval_vertices = {tuple(corner) for corner in ax.collections[0].get_paths()[0].vertices}
    assert interval_vertices == {(3, 3), (3, 5), (4, 3), (4, 7)}


def test_forecast_uses_given_timestamps(ax):
    times = pd.date_range("2024-05-01", periods=3)
    ctrs.plot.forecast(FORECAST, [1], times=times, ax=ax)
    assert_array_equal(ax.lines[-1].get_xdata(), times[1:])
    with pytest.raises(ValueError, match="times must have 2 entries"):
        ctrs.plot.forecast(FORECAST, times=times, ax=ax)


DAYS = pd.date_range("2024-05-01", periods=60)
SHOPS = pd.DataFrame(
    np.random.default_rng(0).normal(size=(60, 2)) + np.array([10, 50]), DAYS, ["a", "b"]
)


def find_line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_forecast_frame_is_plotted_as_fan_chart_on_dates(ax, library):
    long = SHOPS.rename_axis("ds").reset_index().melt("ds", var_name="shop", value_name="y")
    full_data, training_data = (
        library(rows.to_dict("list")) for rows in (long, long[long["ds"] < DAYS[50]])
    )
    result = ctrs.forecast(training_data, 5, id="shop", quantiles=[0.25, 0.5, 0.75])
    ctrs.plot.forecast(result, full_data, id="shop", series="b", ax=ax)
    assert_array_equal(find_line(ax, "history").get_ydata(), SHOPS["b"][:50])
    assert_array_equal(find_line(ax, "actual").get_ydata(), SHOPS["b"][50:55])
    assert find_line(ax, "actual").get_color() != find_line(ax, "history").get_color()
    assert_array_equal(find_line(ax, "forecast").get_xdata(), DAYS[50:55])
    assert_array_equal(find_line(ax, "median").get_ydata(), result["q0.5"][5:])
    assert set(ax.collections[1].get_paths()[0].vertices[:, 1]) == {
        *result["q0.25"][5:],
        *result["q0.75"][5:],
    }
    with pytest.raises(ValueError, match="series= among 'a', 'b'"):
        ctrs.plot.forecast(result, ax=ax)


def test_backtest_plot_has_one_panel_per_series_and_one_line_per_window():
    figure = ctrs.plot.forecast(ctrs.backtest(SHOPS, 5, windows=3), SHOPS).figure
    assert [ax.get_title("left") for ax in figure.axes] == ["a", "b"]
    labels = [line.get_label() for line in figure.axes[1].lines]
    assert labels == ["history", "actual", "forecast", "forecast", "forecast"]
    pyplot.close(figure)


def test_forecast_dates_are_inferred_from_history_index(ax):
    ctrs.plot.forecast(FORECAST, SHOPS["a"][:58], ax=ax)
    assert_array_equal(find_line(ax, "forecast").get_xdata(), DAYS[58:])


def test_partition_segments_approximate_tent_map(ax, tent_series):
    tree = ctrs.ContextTree((0, 1), depth=3)
    tree.run(tent_series)
    assert ctrs.plot.partition(tree, tent_series, ax) is ax
    lines = np.array(ax.collections[-1].get_segments())
    assert len(lines) == len(tree.partition()) > 1
    x, y = lines.mean(axis=1).T
    visited = (x > 0.2) & (x < 0.9)
    assert_allclose(y[visited], 0.9 - 1.7 * np.abs(x[visited] - 0.5), atol=0.05)


@pytest.mark.parametrize("context", [2, 3])
def test_multi_lag_cells_tile_unit_square(ax, tent_series, context):
    tree = ctrs.ContextTree((0, 1), depth=6, context=context)
    tree.run(tent_series)
    ctrs.plot.partition(tree, ax=ax)
    boxes = [path.get_extents() for path in ax.collections[0].get_paths()]
    assert len(boxes) > 1
    assert sum(box.width * box.height for box in boxes) == pytest.approx(1)


def test_partition_plot_requires_context_tree(ax):
    with pytest.raises(TypeError, match="ContextTree"):
        ctrs.plot.partition(ctrs.RLS(), ax=ax)


def test_fan_chart_legend_fits_within_axes():
    y = pd.Series(np.arange(60.0) % 7, pd.date_range("2024", periods=60))
    result = ctrs.forecast(y[:-7], 7, quantiles=[0.1, 0.25, 0.5, 0.75, 0.9])
    ax = ctrs.plot.forecast(result, y)
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().x1 < ax.bbox.x1


def test_contributions_plots_a_column_of_zoned_times_as_local_times():
    times = pd.date_range("2024-03-01", periods=60, freq="h", tz="Europe/Berlin")
    result = ctrs.MultivariateDetector().run(np.zeros((60, 2)))
    expected = ctrs.plot.contributions(result, times=times.tz_localize(None)).get_xlim()
    assert ctrs.plot.contributions(result, times=pd.Series(times)).get_xlim() == expected
