import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ctrs
from ctrs.experiments import euler, pressure, sine
from ctrs.experiments.comparison import ERROR


def test_eulers_method_converges():
    exact = solve_ivp(lambda x, y: np.sin(x**4 * y**2), (0, 1.5), [euler.INITIAL_VALUE], rtol=1e-10)
    errors = [
        abs(euler.integrate_euler(1.5, steps)[1][-1] - exact.y[0, -1]) for steps in (200, 400)
    ]
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.1)


def test_pressure_converges_to_the_analytic_solution():
    diffusivities = np.array([0.01, 0.1, 1.0])
    exact = pressure.compute_analytic_pressure(diffusivities)
    # The expected pressure is the analytic solution for a half-space.
    assert exact[0] == pytest.approx(1 + 2 * np.sqrt(0.01 / np.pi))
    coarse, fine = (
        pressure.solve_peak_pressure(diffusivities, n, n * n // 2) - exact for n in (16, 32)
    )
    assert np.abs(fine).max() < 1e-3
    assert coarse / fine == pytest.approx(4, rel=0.1)


def test_local_linear_regression_reproduces_linear_function():
    f, points = np.array([0.0, 1, 3, 4]), np.array([0.5, 3.5])
    value, slope = sine.fit_local_linear(f, 2 * f - 1, points, bandwidth=1)
    assert value == pytest.approx(2 * points - 1)
    assert slope == pytest.approx(2)


def test_joint_fit_has_lowest_error_in_sine_experiment(monkeypatch):
    monkeypatch.setattr(sine, "DESIGN_COUNT", 3)
    report = ctrs.experiments.run("sine")
    assert report.table.set_index("model")[ERROR].idxmin() == sine.JOINT
    assert "joint fit has the least" in report.findings[0]
    assert len(report.figure.axes) == 4


def test_nonlinear_link_has_lower_error_in_pressure_experiment(monkeypatch):
    monkeypatch.setattr(pressure, "DESIGN_COUNT", 2)
    monkeypatch.setattr(pressure, "TEST_SAMPLES", 30)
    errors = ctrs.experiments.run("pressure").table.set_index("model")[ERROR]
    assert errors[pressure.LOCAL_POLYNOMIAL] < errors[pressure.LINEAR]


def test_chaotic_low_fidelity_level_preserves_accuracy_in_euler_experiment():
    table = ctrs.experiments.run("euler").table.set_index(["interval", "model"])
    assert table[ERROR]["[0, 100]", euler.AUTO] < 1.1 * table[ERROR]["[0, 100]", euler.BASELINE]
    assert table[ERROR]["[0, 2]", euler.AUTO] < table[ERROR]["[0, 2]", euler.BASELINE]
