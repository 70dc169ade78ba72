"""Low- and high-fidelity simulator pairs on the unit cube, for the surrogate benchmarks.

The first five are standard test functions. In the others, neither level nor their difference is a
polynomial.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from ctrs._core.validation import Array

# Maps points of shape (n, inputs) to outputs of shape (n,).
type Simulator = Callable[[Array], Array]


class Problem(NamedTuple):
    input_count: int
    low_fidelity: Simulator
    high_fidelity: Simulator
    noise: float = 0.0  # Noise std at each level, as a fraction of that level's output std.

    def generate_design(
        self, seed: int, sizes: tuple[int, int] | None = None
    ) -> list[tuple[Array, Array]]:
        """Generate two independent Latin hypercubes, by default of 20d + 20 and 5d + 3 samples."""
        rng = np.random.default_rng(seed)
        sizes = sizes or (20 * self.input_count + 20, 5 * self.input_count + 3)
        levels = []
        for simulator, size in zip((self.low_fidelity, self.high_fidelity), sizes, strict=True):
            X = qmc.LatinHypercube(self.input_count, rng=rng).random(size)
            y = simulator(X)
            levels.append((X, y + self.noise * y.std() * rng.standard_normal(size)))
        return levels

    def generate_test_set(self, size: int = 1000) -> tuple[Array, Array]:
        X = np.random.default_rng(2013).random((size, self.input_count))
        return X, self.high_fidelity(X)


def create_problem(
    input_count: int, simulator: Callable[[Array, bool], Array], noise: float = 0.0
) -> Problem:
    return Problem(input_count, lambda X: simulator(X, False), lambda X: simulator(X, True), noise)


def scale_to_bounds(X: Array, low: list[float], high: list[float]) -> Array:
    return (low + X * np.subtract(high, low)).T


def evaluate_forrester(X: Array, is_high_fidelity: bool) -> Array:
    x = X[:, 0]
    y = (6 * x - 2) ** 2 * np.sin(12 * x - 4)
    return y if is_high_fidelity else y / 2 + 10 * (x - 0.5) - 5


def evaluate_currin(X: Array, is_high_fidelity: bool) -> Array:
    if not is_high_fidelity:
        corners = [(a, b) for a in (-0.05, 0.05) for b in (-0.05, 0.05)]
        return np.mean([evaluate_currin(X + corner, True) for corner in corners], axis=0)
    a, b = X[:, 0], np.maximum(X[:, 1], 1e-9)
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return -np.expm1(-0.5 / b) * ratio


def evaluate_park(X: Array, is_high_fidelity: bool) -> Array:
    a, b, c, d = X.T
    y = (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))
    return y if is_high_fidelity else (1 + np.sin(a) / 10) * y - 2 * a + b**2 + c**2 + 0.5


def evaluate_hartmann(X: Array, is_high_fidelity: bool) -> Array:
    exponents = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    amplitudes = [1, 1.2, 3, 3.2] if is_high_fidelity else [0.5, 0.5, 2, 4]
    return -np.exp(-(exponents * (X[:, None] - centres / 1e4) ** 2).sum(axis=2)) @ amplitudes


def evaluate_borehole(X: Array, is_high_fidelity: bool) -> Array:
    well_radius, influence_radius, upper, upper_head, lower, lower_head, length, conductivity = (
        scale_to_bounds(
            X,
            [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
            [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
        )
    )
    log_ratio = np.log(influence_radius / well_radius)
    resistance = 2 * length * upper / (log_ratio * well_radius**2 * conductivity) + upper / lower
    factor, offset = (2 * np.pi, 1) if is_high_fidelity else (5, 1.5)
    return factor * upper * (upper_head - lower_head) / (log_ratio * (offset + resistance))


def simulate_pendulum(X: Array, is_high_fidelity: bool) -> Array:
    """Return a damped pendulum's angle after 3 s, from 9 or 300 leapfrog steps."""
    angle, damping, stiffness = scale_to_bounds(X, [0.3, 0.05, 2], [2.5, 0.8, 6])
    steps = 300 if is_high_fidelity else 9
    speed = np.zeros(len(X))
    for _ in range(steps):
        speed = speed - 3 / steps * (stiffness * np.sin(angle) + damping * speed)
        angle = angle + 3 / steps * speed
    return angle


def simulate_fin(X: Array, is_high_fidelity: bool) -> Array:
    """Return a cooling fin's heat loss. The low-fidelity level is a lumped model."""
    film_coefficient, conductivity, length, thickness = scale_to_bounds(
        X, [10, 20, 0.02, 1e-3], [200, 200, 0.1, 5e-3]
    )
    fin_parameter = length * np.sqrt(2 * film_coefficient / (conductivity * thickness))
    return (
        2
        * film_coefficient
        * length
        * (
            np.tanh(fin_parameter) / fin_parameter
            if is_high_fidelity
            else 1 / (1 + fin_parameter**2 / 2)
        )
    )


def simulate_reactor(X: Array, is_high_fidelity: bool) -> Array:
    """Return the yield of B in A → B → C, in a plug-flow reactor or two stirred tanks."""
    temperature, time, catalyst = scale_to_bounds(X, [300, 0.5, 0.5], [380, 5, 2])
    first_rate = time * catalyst * np.exp(3000 * (1 / 340 - 1 / temperature))
    second_rate = time * 0.15 * np.exp(4000 * (1 / 340 - 1 / temperature))
    if is_high_fidelity:
        return (
            first_rate / (second_rate - first_rate) * (np.exp(-first_rate) - np.exp(-second_rate))
        )
    a, b = 1 / (1 + first_rate / 2), 1 / (1 + second_rate / 2)
    return first_rate / 2 * a * b * (a + b)


def simulate_piston(X: Array, is_high_fidelity: bool) -> Array:
    """Return a piston's cycle time. The low-fidelity level underestimates the gas stiffness."""
    mass, area, volume, spring, pressure, ambient_temperature, gas_temperature = scale_to_bounds(
        X, [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]
    )
    gas = pressure * volume * ambient_temperature / gas_temperature
    force = pressure * area + (19.62 if is_high_fidelity else 12) * mass - spring * volume / area
    swept_volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return (
        2
        * np.pi
        * np.sqrt(
            mass / (spring + (1 if is_high_fidelity else 0.6) * gas * (area / swept_volume) ** 2)
        )
    )


def evaluate_shifted_pair(X: Array, is_high_fidelity: bool) -> Array:
    x = X[:, 0] + (0 if is_high_fidelity else 0.03)
    return np.exp(-2 * x) * np.sin(17 * x) + np.sqrt(x + 0.2)


def evaluate_saturating_pair(X: Array, is_high_fidelity: bool) -> Array:
    y = np.sin(5 * X[:, 0] + 2 * X[:, 1]) + np.cos(6 * X[:, 1]) * X[:, 0]
    return np.tanh(1.5 * y) + 0.2 * np.sin(2 * X[:, 1]) if is_high_fidelity else y


def evaluate_growth(X: Array, is_high_fidelity: bool) -> Array:
    y = np.cos(15 * X[:, 0])
    return X[:, 0] * np.exp(y) - 1 if is_high_fidelity else y


def evaluate_ridge(X: Array, is_high_fidelity: bool) -> Array:
    distance = X[:, 0] - 0.3 - 0.4 * X[:, 1] ** 2
    return np.tanh(distance * (12 if is_high_fidelity else 7)) + np.exp(
        X[:, 1] * (0.6 if is_high_fidelity else 0.4)
    )


def evaluate_kink(X: Array, is_high_fidelity: bool) -> Array:
    y = np.abs(np.sin(3 * X[:, 0]) - X[:, 1])
    return y * np.exp(X[:, 0] / 2) + np.sin(2 * X[:, 1]) if is_high_fidelity else y


def evaluate_friedman(X: Array, is_high_fidelity: bool) -> Array:
    a, b, c, d, e = X.T
    if is_high_fidelity:
        return 10 * np.sin(np.pi * a * b) + 5 * np.cos(4 * c) + 6 * np.exp(d) + 5 * np.sqrt(e + 0.1)
    return 8 * np.sin(np.pi * a * b) + 6 * np.cos(3.5 * c) + 10 * d


def evaluate_uncorrelated_pair(X: Array, is_high_fidelity: bool) -> Array:
    a, b = X.T
    return np.log(1 + a + 2 * b) * np.cos(3 * a) if is_high_fidelity else np.sin(9 * b - 5 * a**2)


PROBLEMS = {
    "forrester": create_problem(1, evaluate_forrester),
    "currin": create_problem(2, evaluate_currin),
    "hartmann": create_problem(3, evaluate_hartmann),
    "park": create_problem(4, evaluate_park),
    "borehole": create_problem(8, evaluate_borehole),
    "shifted": create_problem(1, evaluate_shifted_pair),
    "growth": create_problem(1, evaluate_growth),
    "saturating": create_problem(2, evaluate_saturating_pair),
    "ridge": create_problem(2, evaluate_ridge),
    "kink": create_problem(2, evaluate_kink),
    "unrelated": create_problem(2, evaluate_uncorrelated_pair),
    "pendulum": create_problem(3, simulate_pendulum),
    "reactor": create_problem(3, simulate_reactor),
    "noisy reactor": create_problem(3, simulate_reactor, noise=0.05),
    "fin": create_problem(4, simulate_fin),
    "friedman": create_problem(5, evaluate_friedman),
    "piston": create_problem(7, simulate_piston),
}
