"""The slides' diffusion problem (2): the peak pressure in a square with inflow at its top side.

a² ∇²p = ∂p/∂t with a² = k / (γ (n C_f + C_s)), a unit normal gradient on the top side, zero on the
others, and p = 1 at t = 0. The slides specify no grids, ranges or constants. With those below, the
diffusion length ranges from below to above the coarse grid spacing, so the link is non-linear.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.stats import qmc
from tqdm import tqdm

from ctrs import plot
from ctrs._core.validation import Array
from ctrs.experiments import Report, comparison
from ctrs.experiments.comparison import (
    ERROR,
    Levels,
    create_cokriging_method,
    predict_high_fidelity_only,
)
from ctrs.plot.style import BLUE, GREY, ORANGE
from ctrs.surrogates.gp import Cokriging

# Bounds of the parameters k, γ and C_f.
LOWER_BOUNDS, UPPER_BOUNDS = (0.005, 1.0, 1.0), (0.06, 3.0, 4.0)
POROSITY, SOLID_COMPRESSIBILITY = 0.3, 0.1
TIME_STEPS = 40  # Number of implicit Euler steps from t = 0 to t = 1.
COARSE_CELLS, FINE_CELLS = 2, 40  # Cells per side of the unit square.
LOW_FIDELITY_SAMPLES, HIGH_FIDELITY_SAMPLES, TEST_SAMPLES, DESIGN_COUNT = 100, 10, 100, 5
LINEAR, LOCAL_POLYNOMIAL = "linear link", "local-polynomial link"
METHODS = {
    "high-fidelity baseline": predict_high_fidelity_only,
    LINEAR: create_cokriging_method("linear"),
    LOCAL_POLYNOMIAL: create_cokriging_method("local_polynomial"),
    "automatic link": create_cokriging_method("auto"),
}


def compute_diffusivity(X: Array) -> Array:
    """Compute a² from the logarithms of k, γ and C_f, which are the models' inputs."""
    permeability, weight, fluid_compressibility = np.exp(X.T)
    return permeability / (weight * (POROSITY * fluid_compressibility + SOLID_COMPRESSIBILITY))


def solve_peak_pressure(diffusivities: Array, cells: int, time_steps: int = TIME_STEPS) -> Array:
    """Return the peak final pressure for each a², by finite differences and implicit Euler."""
    nodes = cells + 1
    second_difference = sparse.diags_array(
        [1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(nodes, nodes)
    ).tolil()
    # Ghost nodes impose the Neumann boundary conditions.
    second_difference[0, 1] = second_difference[-1, -2] = 2
    laplacian = sparse.kronsum(second_difference, second_difference, format="csc") * cells**2
    inflow = np.repeat([2.0 * cells, 0.0], [nodes, cells * nodes])
    peaks = []
    for step in diffusivities / time_steps:
        system = splu(sparse.eye_array(nodes**2, format="csc") - step * laplacian)
        pressure = np.ones(nodes**2)
        for _ in range(time_steps):
            pressure = system.solve(pressure + step * inflow)
        peaks.append(pressure.max())
    return np.array(peaks)


def compute_analytic_pressure(diffusivities: Array) -> Array:
    """Return the exact pressure on the top side at t = 1, from its Fourier series."""
    eigenvalues = (np.pi * np.arange(1, 400)) ** 2
    return (
        4 / 3
        + diffusivities
        - 2 * np.exp(-np.outer(diffusivities, eigenvalues)) @ (1 / eigenvalues)
    )


def generate_samples(count: int, cells: int, rng: np.random.Generator) -> tuple[Array, Array]:
    X = qmc.scale(
        qmc.LatinHypercube(3, rng=rng).random(count), np.log(LOWER_BOUNDS), np.log(UPPER_BOUNDS)
    )
    return X, solve_peak_pressure(compute_diffusivity(X), cells)


def run(*, progress: bool = False) -> Report:
    rng = np.random.default_rng(0)
    X, fine = generate_samples(TEST_SAMPLES, FINE_CELLS, rng)
    coarse, exact = (
        solve_peak_pressure(compute_diffusivity(X), COARSE_CELLS),
        compute_analytic_pressure(compute_diffusivity(X)),
    )
    designs: list[Levels] = [
        [
            generate_samples(LOW_FIDELITY_SAMPLES, COARSE_CELLS, rng),
            generate_samples(HIGH_FIDELITY_SAMPLES, FINE_CELLS, rng),
        ]
        for _ in range(DESIGN_COUNT)
    ]
    table = comparison.compare_methods(
        METHODS, tqdm(designs, "designs", disable=not progress), X, fine
    )

    figure = Figure(figsize=(13, 4.2), layout="constrained")
    grid_ax, link_ax, error_ax = figure.subplots(1, 3)
    order = np.argsort(exact)
    grid_ax.semilogx(
        compute_diffusivity(X)[order], exact[order], color=GREY, lw=1, label="analytic"
    )
    for cells, values, colour in ((COARSE_CELLS, coarse, ORANGE), (FINE_CELLS, fine, BLUE)):
        grid_ax.plot(
            compute_diffusivity(X), values, ".", color=colour, label=f"{cells} × {cells} cells"
        )
    grid_ax.set(title="the two grids", xlabel="a²", ylabel="greatest pressure")
    grid_ax.set_xticks([0.003, 0.01, 0.03, 0.1], ["0.003", "0.01", "0.03", "0.1"])
    grid_ax.minorticks_off()
    grid_ax.legend()
    link_ax.plot(coarse, fine, ".", color=ORANGE, label="test samples on both grids")
    plot.link(Cokriging("local_polynomial").fit(designs[0]), ax=link_ax).set_title(
        "Y_h against Y_l"
    )
    for name, colour in ((LINEAR, ORANGE), (LOCAL_POLYNOMIAL, BLUE)):
        residuals = METHODS[name](designs[0], X).mean - fine
        error_ax.plot(fine, residuals, ".", color=colour, label=name)
    error_ax.set(title="errors on the first design", xlabel="Y_h", ylabel="prediction − Y_h")
    error_ax.legend()

    fine_error, coarse_error = (np.abs((p - exact) / (exact - 1)).max() for p in (fine, coarse))
    slopes = np.diff(fine[order]) / np.diff(coarse[order])
    findings = [
        f"The rise in pressure is within {fine_error:.1%} of the analytic one on the fine grid, "
        f"and within {coarse_error:.0%} on the coarse grid.",
        f"The slope of Y_h against Y_l ranges from {slopes.max():.2g} to {slopes.min():.2g}.",
        f"With {LOW_FIDELITY_SAMPLES} low-fidelity and {HIGH_FIDELITY_SAMPLES} high-fidelity "
        f"samples, the {LOCAL_POLYNOMIAL} has "
        f"{table[ERROR][LOCAL_POLYNOMIAL] / table[ERROR][LINEAR]:.2f} times the error "
        f"of the {LINEAR} "
        f"(median of {DESIGN_COUNT} designs).",
    ]
    return Report(table.reset_index(), figure, findings)
