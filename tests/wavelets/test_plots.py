"""Wavelet plots, and the experiments that use them."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ctrs
from ctrs.experiments import signals


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("dimensions", [1, 2])
def test_coefficient_map_has_one_cell_per_atom(ax, dimensions):
    X = pd.DataFrame(np.random.default_rng(0).random((150, dimensions))).add_prefix("$x^$")
    model = ctrs.WaveletRegressor("bell").fit(X, np.sin(9 * X.iloc[:, 0]))
    (cells,) = ctrs.plot.coefficient_map(model, ax=ax).collections
    atoms = model.coefficients()
    assert np.array_equal(cells.get_array(), atoms.value)
    centres = [path.vertices[:4, 0].mean() for path in cells.get_paths()]
    assert centres == pytest.approx(atoms.position[:, 0])
    ax.figure.draw_without_rendering()  # Fails if the names are parsed as mathtext.


def test_each_region_is_shaded(ax):
    x = np.linspace(0, 1, 100)
    y = signals.evaluate_heavisine(x)
    model = ctrs.MultiFidelityWavelet().fit([(x, y + (x > 0.5)), (x[::3], y[::3])])
    patches = ctrs.plot.regions(model, ax=ax).patches
    assert [patch.get_label() for patch in patches] == ["same", "shifted"]
    assert patches[1].get_x() == pytest.approx(0.5, abs=0.01)


def test_plots_reject_invalid_arguments(ax):
    one_level = ctrs.MultiFidelityWavelet().fit([([0, 1, 2], [0, 1, 0])])
    with pytest.raises(ValueError, match="no regions"):
        ctrs.plot.regions(one_level, ax=ax)
    with pytest.raises(ValueError, match="output"):
        ctrs.plot.coefficient_map(one_level, output=1, ax=ax)
    for draw in (ctrs.plot.regions, ctrs.plot.coefficient_map):
        with pytest.raises(TypeError, match="Kriging"):
            draw(ctrs.Kriging(), ax=ax)


def test_haar_experiment_reports_transform_and_inverse():
    report = ctrs.experiments.run("haar")
    assert list(report.table["averages"]) == ["[9 7 3 5]", "[8 4]", "[6]"]
    assert "is [6 2 1 -1]" in report.findings[0]
    assert "inverse is [9 7 3 5]" in report.findings[1]


def test_coarse_to_fine_experiment_reduces_error_with_sparse_basis():
    table = ctrs.experiments.run("coarse-to-fine").table
    assert table["RMSE"].iloc[-1] < 0.02 < table["RMSE"].iloc[0] / 5
    assert table["atoms"].iloc[-1] < 2 ** table["finest level"].iloc[-1]


def test_thirds_experiment_finds_three_regions():
    table = ctrs.experiments.run("thirds").table
    assert list(table["kind"]) == ["same", "different", "shifted"]
    assert list(table["end"]) == pytest.approx([1 / 3, 2 / 3, 1], abs=0.02)
