"""Held-out solver pairs, not used to tune the models. Inputs are on the unit cube."""

import numpy as np
from scipy.special import gammaln, logsumexp

from benches.problems import create_problem, scale_to_bounds
from ctrs._core.validation import Array


def simulate_projectile(X: Array, is_high_fidelity: bool) -> Array:
    """Return the range of a projectile with drag, from 10 or 2,000 Euler steps."""
    speed, angle, drag, wind = scale_to_bounds(X, [15, 0.3, 0.002, -8], [60, 1.2, 0.03, 8])
    steps = 2000 if is_high_fidelity else 10
    step = 2.4 * speed * np.sin(angle) / 9.81 / steps
    x, height, u, v = 0 * speed, 0 * speed, speed * np.cos(angle), speed * np.sin(angle)
    for _ in range(steps):
        airborne_fraction = np.clip(height / np.maximum(-step * v, 1e-12), 0, 1) * (v < 0) + (
            v >= 0
        )
        x, height = x + airborne_fraction * step * u, height + airborne_fraction * step * v
        damping = 1 + step * drag * np.hypot(u - wind, v)
        u, v = wind + (u - wind) / damping, (v - 9.81 * step) / damping
    return x


def simulate_epidemic(X: Array, is_high_fidelity: bool) -> Array:
    """Return the peak infectious fraction of an SEIR model, or at low fidelity an SIR model."""
    reproduction, infectious, latent = scale_to_bounds(X, [1.2, 3, 1], [4, 10, 7])
    step = 0.1 if is_high_fidelity else 2.0
    susceptible, exposed, infected, peak = np.array([0.999, 0, 0.001, 0])[:, None] * np.ones(len(X))
    for _ in range(int(500 / step)):
        new_infections = susceptible * -np.expm1(-step * reproduction / infectious * infected)
        onset = exposed * step / latent if is_high_fidelity else new_infections
        susceptible, exposed = susceptible - new_infections, exposed + new_infections - onset
        infected = infected * (1 - step / infectious) + onset
        peak = np.maximum(peak, infected)
    return peak


def price_option(X: Array, is_high_fidelity: bool) -> Array:
    """Price an American put on a binomial tree. With few steps the price is not smooth."""
    spot, volatility, years, rate = scale_to_bounds(X, [80, 0.15, 0.25, 0], [120, 0.5, 2, 0.08])
    steps = 150 if is_high_fidelity else 4
    up, growth = np.exp(volatility * np.sqrt(years / steps)), np.exp(rate * years / steps)
    up_probability = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)[:, None]
    value = np.maximum(100 - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        value = np.maximum(
            (up_probability * value[1:] + (1 - up_probability) * value[:-1]) / growth, 100 - prices
        )
    return value[0]


def simulate_queue(X: Array, is_high_fidelity: bool) -> Array:
    """Return the mean wait in an M/M/c queue, by Erlang's formula or Sakasegawa's approximation."""
    load, servers, service = scale_to_bounds(X, [0.3, 1, 1], [0.92, 12.99, 10])
    servers = np.floor(servers)
    if not is_high_fidelity:
        return service * load ** (np.sqrt(2 * servers + 2) - 1) / (servers * (1 - load))
    busy = np.arange(13)[:, None]
    terms = busy * np.log(load * servers) - gammaln(busy + 1) - (busy == servers) * np.log1p(-load)
    wait_probability = np.exp(
        np.sum(terms * (busy == servers), 0) - logsumexp(terms, 0, busy <= servers)
    )
    return service * wait_probability / (servers * (1 - load))


def simulate_ignition(X: Array, is_high_fidelity: bool) -> Array:
    """Return a fuel's half-conversion time, by quadrature or Semenov's asymptotic formula."""
    temperature, activation, release = scale_to_bounds(X, [700, 8e3, 300], [1300, 16e3, 1500])
    if not is_high_fidelity:
        return 1e-6 * np.exp(activation / temperature) * temperature**2 / (activation * release)
    conversion = (np.arange(2000)[:, None] + 0.5) / 4000
    return (
        1e-6
        * np.sum(np.exp(activation / (temperature + release * conversion)) / (1 - conversion), 0)
        / 4000
    )


def simulate_buckling(X: Array, is_high_fidelity: bool) -> Array:
    """Return the buckling load of a tapered, notched column, by finite differences."""
    taper, depth, position = scale_to_bounds(X, [0.4, 0, 0.15], [1, 0.5, 0.85])
    nodes = 60 if is_high_fidelity else 5
    s = np.arange(1, nodes + 1) / (nodes + 1)
    notch = depth[:, None] * np.exp(-(((s - position[:, None]) / 0.12) ** 2))
    root = ((1 - (1 - taper[:, None]) * s) * (1 - notch)) ** 1.5
    bending = (2 * np.eye(nodes) - np.eye(nodes, k=1) - np.eye(nodes, k=-1)) * (nodes + 1) ** 2
    return np.linalg.eigvalsh(root[:, :, None] * bending * root[:, None, :])[:, 0]


def simulate_predator_prey(X: Array, is_high_fidelity: bool) -> Array:
    """Return the Lotka-Volterra prey population. Coarse steps give a phase error."""
    growth, death = scale_to_bounds(X, [0.6, 0.6], [1.4, 1.4])
    steps = 600 if is_high_fidelity else 12
    prey, predator_density = np.full((2, len(X)), [[2.0], [0.7]])
    for _ in range(steps):
        prey = prey * np.exp(7 / steps * (growth - predator_density))
        predator_density = predator_density * np.exp(7 / steps * (prey - death))
    return prey


SOLVERS = {
    "predators": create_problem(2, simulate_predator_prey),
    "epidemic": create_problem(3, simulate_epidemic),
    "noisy epidemic": create_problem(3, simulate_epidemic, noise=0.05),
    "queue": create_problem(3, simulate_queue),
    "ignition": create_problem(3, simulate_ignition),
    "column": create_problem(3, simulate_buckling),
    "projectile": create_problem(4, simulate_projectile),
    "option": create_problem(4, price_option),
}
