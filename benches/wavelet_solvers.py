"""Solver pairs with shocks. The low-fidelity solver is first order on a coarse grid; the
high-fidelity one is exact, or uses a much finer grid.

A solver takes points of the unit cube, shape (n, 3). Unused inputs are fixed at 0.5.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import qmc

from ctrs._core.validation import Array

type Solver = Callable[[Array], Array]
# Maps a state to its flux and maximum wave speed.
type ConservationLaw = Callable[[Array], tuple[Array, Array]]

SIZES = {"1, few": (1, 100, 20), "1": (1, 100, 50), "2": (2, 400, 60), "3": (3, 600, 100)}


class SolverPair(NamedTuple):
    low_fidelity: Solver
    high_fidelity: Solver
    input_count: int = 3


def sample_solver(solver: Solver, n: int, input_count: int, seed: int) -> tuple[Array, Array]:
    X = qmc.LatinHypercube(input_count, rng=np.random.default_rng([seed, n])).random(n)
    return X, solver(np.pad(X, [(0, 0), (0, 3 - input_count)], constant_values=0.5))


def _compute_cell_centres(cell_count: int) -> Array:
    return (np.arange(cell_count) + 0.5) / cell_count


def _step_rusanov(
    law: ConservationLaw, u: Array, dt: Array | float, pad_mode: str = "edge"
) -> Array:
    """Advance one step of Rusanov's scheme, along the last axis."""
    padded = np.pad(u, [(0, 0)] * (u.ndim - 1) + [(1, 1)], pad_mode)
    flux, speed = law(padded)
    face_fluxes = flux[..., 1:] + flux[..., :-1]
    face_fluxes -= np.maximum(speed[..., 1:], speed[..., :-1]) * np.diff(padded)
    return u - dt * u.shape[-1] / 2 * np.diff(face_fluxes)


def _integrate_conservation_law(
    law: ConservationLaw, u: Array, t: Array, x: Array, pad_mode: str = "edge"
) -> Array:
    """Return each sample's solution at its own `t` and `x`. Axis -2 of `u` indexes samples."""
    steps = int(1.4 * np.max(t * law(u)[1]) * u.shape[-1]) + 1
    for _ in range(steps):
        u = _step_rusanov(law, u, t / steps, pad_mode)
    rows = u.reshape(-1, len(x), u.shape[-1])
    centres = _compute_cell_centres(u.shape[-1])
    return np.array(
        [[np.interp(p, centres, row) for p, row in zip(x, q, strict=True)] for q in rows]
    )


def _solve_and_interpolate(
    advance_state: Callable[[Array, float], Array], u: Array, end: float, steps: int
) -> Solver:
    """Return the first component of one simulation, as a function of (time, position)."""
    frames = [u[0]]
    for _ in range(steps):
        u = advance_state(u, end / steps)
        frames.append(u[0].astype(np.float32))
    axes = np.linspace(0, end, steps + 1), _compute_cell_centres(u.shape[-1])
    return RegularGridInterpolator(axes, np.array(frames), bounds_error=False, fill_value=None)


def _compute_shallow_water_flux(u: Array) -> tuple[Array, Array]:
    depth, discharge = u
    flux = np.array([discharge, discharge**2 / depth + depth**2 / 2])
    return flux, np.abs(discharge / depth) + np.sqrt(depth)


def _solve_dam_break(exact: bool, velocity: bool, X: Array) -> Array:
    """Solve a dam break at (position, downstream depth, time). High fidelity is exact (Stoker)."""
    x, downstream_depth, t = X[:, 0], 0.05 + 0.4 * X[:, 1], 0.2 + 0.2 * X[:, 2]
    if not exact:
        depth = np.where(_compute_cell_centres(80) < 0.5, 1.0, downstream_depth[:, None])
        depth, discharge = _integrate_conservation_law(
            _compute_shallow_water_flux, np.array([depth, 0 * depth]), t[:, None], x
        )
        return discharge / depth if velocity else depth
    middle_depth = (1 + downstream_depth) / 2
    for _ in range(60):
        post_shock_velocity = (middle_depth - downstream_depth) * np.sqrt(
            (middle_depth + downstream_depth) / (2 * middle_depth * downstream_depth)
        )
        middle_depth += 0.2 * (2 - 2 * np.sqrt(middle_depth) - post_shock_velocity)
    similarity = (x - 0.5) / t
    depth = np.clip((2 - similarity) / 3, np.sqrt(middle_depth), 1) ** 2
    is_ahead_of_shock = similarity > middle_depth * post_shock_velocity / (
        middle_depth - downstream_depth
    )
    return (
        np.where(is_ahead_of_shock, 0, 2 - 2 * np.sqrt(depth))
        if velocity
        else np.where(is_ahead_of_shock, downstream_depth, depth)
    )


def _solve_hopf_lax(
    evaluate_initial_condition: Callable[[Array], Array], x: Array, t: Array
) -> Array:
    """Solve Burgers's equation exactly. `evaluate_initial_condition` returns one row per sample."""
    origins = np.linspace(-1, 2, 3001)
    values = evaluate_initial_condition(origins)
    action = (np.cumsum(values, axis=-1) - values / 2) / 1000 + (x - origins) ** 2 / (2 * t)
    best = action.argmin(axis=1)
    before, minimum, after = (action[np.arange(len(x)), best + offset] for offset in (-1, 0, 1))
    origin = origins[best] + (before - after) / (before - 2 * minimum + after) / 2000
    return (x[:, 0] - origin) / t[:, 0]


def _solve_burgers(exact: bool, X: Array) -> Array:
    """Solve Burgers's equation for a sine that forms a shock, at (position, time, mean speed)."""
    t = 0.2 + 0.3 * X[:, 1:2]

    def evaluate_initial_condition(x: Array) -> Array:
        return 0.6 * X[:, 2:] + np.sin(2 * np.pi * x)

    if exact:
        return _solve_hopf_lax(evaluate_initial_condition, X[:, :1], t)
    return _integrate_conservation_law(
        lambda u: (u * u / 2, np.abs(u)),
        evaluate_initial_condition(_compute_cell_centres(40)),
        t,
        X[:, 0],
        "wrap",
    )[0]


def _solve_advection(exact: bool, X: Array) -> Array:
    """Advect a square pulse on a sine. Inputs are position, distance travelled and pulse height."""
    t = 0.1 + 0.3 * X[:, 1:2]

    def evaluate_initial_condition(x: Array) -> Array:
        return 0.3 * np.sin(4 * np.pi * x) + (0.7 + 0.6 * X[:, 2:]) * (np.abs(x - 0.3) < 0.15)

    if exact:
        return evaluate_initial_condition(X[:, :1] - t)[:, 0]
    return _integrate_conservation_law(
        lambda u: (u, 1 + 0 * u),
        evaluate_initial_condition(_compute_cell_centres(100)),
        t,
        X[:, 0],
        "wrap",
    )[0]


@cache
def _simulate_bores(cell_count: int) -> Solver:
    x = _compute_cell_centres(cell_count)
    depth = 0.3 + 0.7 * (x < 0.2) + 0.4 * (x > 0.8)
    return _solve_and_interpolate(
        partial(_step_rusanov, _compute_shallow_water_flux),
        np.array([depth, 0 * x]),
        0.55,
        cell_count,
    )


def _solve_colliding_bores(cell_count: int, X: Array) -> Array:
    """Solve two colliding bores in shallow water, at (position, time)."""
    return _simulate_bores(cell_count)((0.05 + 0.5 * X[:, 1] ** 1.3, X[:, 0]))


def _solve_buckley_leverett(exact: bool, X: Array) -> Array:
    """Solve a water flood at (position, viscosity ratio, time). High fidelity is exact (Welge)."""
    ratio, t = 0.3 + 1.2 * X[:, 1:2], 0.3 + 0.25 * X[:, 2:]

    def compute_flux_slope(s: Array) -> Array:
        return 2 * ratio * s * (1 - s) / (s**2 + ratio * (1 - s) ** 2) ** 2

    if exact:
        s = np.linspace(np.sqrt(ratio / (1 + ratio))[:, 0], 1, 400).T
        profiles = zip(X[:, 0], (t * compute_flux_slope(s))[:, ::-1], s[:, ::-1], strict=True)
        return np.array([np.interp(*profile, right=0) for profile in profiles])
    s = np.zeros((len(X), 40))
    for _ in range(80):
        flow = s**2 / (s**2 + ratio * (1 - s) ** 2)
        s -= t / 2 * np.diff(flow, prepend=1.0)
    return np.array(
        [np.interp(x, _compute_cell_centres(40), row) for x, row in zip(X[:, 0], s, strict=True)]
    )


def _solve_traffic(exact: bool, X: Array) -> Array:
    """Solve the Lighthill-Whitham-Richards model at (position, time, upstream density)."""
    t = 0.1 + 0.2 * X[:, 1:2]

    def evaluate_initial_condition(x: Array) -> Array:
        return np.where(x < 0.4, 0.15 + 0.3 * X[:, 2:], np.where(x < 0.7, 0.9, 0.2))

    if exact:
        return (
            1 - _solve_hopf_lax(lambda x: 1 - 2 * evaluate_initial_condition(x), X[:, :1], t)
        ) / 2
    return _integrate_conservation_law(
        lambda u: (u * (1 - u), np.abs(1 - 2 * u)),
        evaluate_initial_condition(_compute_cell_centres(50)),
        t,
        X[:, 0],
    )[0]


def _compute_euler_flux(u: Array) -> tuple[Array, Array]:
    density, momentum, energy = u
    velocity = momentum / density
    pressure = 0.4 * (energy - momentum * velocity / 2)
    flux = np.array([momentum, momentum * velocity + pressure, (energy + pressure) * velocity])
    return flux, np.abs(velocity) + np.sqrt(1.4 * pressure / density)


@cache
def _simulate_lax(cell_count: int) -> Solver:
    u = np.where(
        _compute_cell_centres(cell_count) < 0.5, [[0.445], [0.311], [8.928]], [[0.5], [0], [1.4275]]
    )
    return _solve_and_interpolate(partial(_step_rusanov, _compute_euler_flux), u, 0.16, cell_count)


def _solve_lax(cell_count: int, X: Array) -> Array:
    """Return the density in Lax's shock tube at (position, time)."""
    return _simulate_lax(cell_count)((0.08 + 0.08 * X[:, 1], X[:, 0]))


@cache
def _simulate_radial_dam_break(cell_count: int) -> Solver:
    radius = _compute_cell_centres(cell_count)

    def advance_state(u: Array, dt: float) -> Array:
        return _step_rusanov(_compute_shallow_water_flux, u, dt) - dt * u * u[1] / u[0] / radius

    return _solve_and_interpolate(
        advance_state, np.array([0.3 + 0.7 * (radius < 0.4), 0 * radius]), 0.35, cell_count
    )


def _solve_radial_dam_break(cell_count: int, X: Array) -> Array:
    """Solve the collapse of a cylinder of water, at two coordinates and a time."""
    return _simulate_radial_dam_break(cell_count)(
        (0.15 + 0.2 * X[:, 2], 0.7 * np.hypot(X[:, 0], X[:, 1]))
    )


def _compute_isothermal_flux(u: Array) -> tuple[Array, Array]:
    return np.array([u[1], u[1] ** 2 / u[0] + u[0]]), np.abs(u[1] / u[0]) + 1


def _compute_elastic_flux(u: Array) -> tuple[Array, Array]:
    """Return the flux and wave speed of (velocity, strain), where stress = strain + strain²."""
    return -np.array([u[1] + u[1] ** 2, u[0]]), np.sqrt(1 + 2 * u[1])


# Conservation law, initial states from left to right, interfaces, end time, maximum wave speed.
_PROBLEMS: dict[str, tuple[ConservationLaw, list[list[float]], list[float], float, float]] = {
    "isothermal gas": (_compute_isothermal_flux, [[3, 0], [1, 0]], [0.45], 0.24, 1.7),
    "elastic rod": (_compute_elastic_flux, [[0, 0.1], [0, 0.9], [0.2, 0.2]], [0.4, 0.6], 0.16, 1.8),
    "chromatography": (
        lambda u: (u / (1 + u), (1 + u) ** -2),
        [[0], [1.5], [0]],
        [0.15, 0.4],
        0.7,
        1,
    ),
    "colliding gas": (_compute_euler_flux, [[1, 1, 3], [0.5, -0.5, 1.25]], [0.4], 0.28, 2.5),
}


@cache
def _simulate_riemann(name: str, cell_count: int) -> Solver:
    law, states, edges, end, speed = _PROBLEMS[name]
    u = np.array(states, dtype=float).T[
        :, np.searchsorted(edges, _compute_cell_centres(cell_count))
    ]
    return _solve_and_interpolate(
        partial(_step_rusanov, law), u, end, int(1.25 * speed * end * cell_count)
    )


def _solve_riemann(name: str, cell_count: int, X: Array) -> Array:
    """Return the first conserved quantity at (position, time, interface offset)."""
    time, position = _PROBLEMS[name][3] * (0.5 + X[:, 1] / 2), 0.9 * X[:, 0] + 0.1 * X[:, 2]
    return _simulate_riemann(name, cell_count)((time, position))


def _create_pair(
    solver: Callable[..., Array], low_fidelity: object, high_fidelity: object, input_count: int = 3
) -> SolverPair:
    return SolverPair(partial(solver, low_fidelity), partial(solver, high_fidelity), input_count)


TUNED_ON = {
    "dam break, depth": SolverPair(
        partial(_solve_dam_break, False, False), partial(_solve_dam_break, True, False)
    ),
    "dam break, velocity": SolverPair(
        partial(_solve_dam_break, False, True), partial(_solve_dam_break, True, True)
    ),
    "Burgers": _create_pair(_solve_burgers, False, True),
    "advection": _create_pair(_solve_advection, False, True),
    "colliding bores": _create_pair(_solve_colliding_bores, 80, 2000, input_count=2),
    "water flood": _create_pair(_solve_buckley_leverett, False, True),
    "traffic jam": _create_pair(_solve_traffic, False, True),
    "Lax's gas problem": _create_pair(_solve_lax, 100, 3000, input_count=2),
    "round dam break": _create_pair(_solve_radial_dam_break, 60, 2000),
}
HELD_OUT = {name: _create_pair(partial(_solve_riemann, name), 80, 4000) for name in _PROBLEMS}
