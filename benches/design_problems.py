"""Design problems with two fidelity levels. `Study` was not tuned on them."""

from collections.abc import Callable
from math import exp, pi, sqrt, tanh
from typing import Any, NamedTuple

import numpy as np

type Params = dict[str, Any]
type Outputs = dict[str, float]

COSTS = (1, 10)


class Design(NamedTuple):
    """A variable is a (low, high) pair, ("log", low, high), a range or a list of options."""

    simulate: Callable[[Params, bool], Outputs]  # The flag selects the high-fidelity model.
    variables: dict[str, Any]
    goal: dict[str, str]
    constraints: dict[str, tuple[float | None, float | None]]

    @property
    def high_fidelity_budget(self) -> int:
        """Return the budget as a number of high-fidelity evaluations."""
        return 15 + 2 * len(self.variables)

    def compute_losses(self, outputs: Outputs | None) -> list[float] | None:
        """Return the objectives in minimization form, or None if the trial is infeasible."""
        if outputs is None or any(
            (low is not None and outputs[name] < low) or (high is not None and outputs[name] > high)
            for name, (low, high) in self.constraints.items()
        ):
            return None
        return [
            outputs[name] * (-1) ** (direction == "maximize")
            for name, direction in self.goal.items()
        ]


def simulate_tank(params: Params, is_high_fidelity: bool) -> Outputs:
    """Simulate a gas tank at 12 MPa, in mm. Low fidelity omits corrosion and joint stress."""
    radius, length = params["radius"], params["length"]
    shell, head = params["shell"] - 1.5 * is_high_fidelity, params["head"] - 1.5 * is_high_fidelity
    stress_concentration = 1 + is_high_fidelity * 0.25 * abs(shell - head) / shell
    return {
        "mass": 7.85e-6
        * pi
        * radius
        * (2 * length * params["shell"] + 5.2 * radius * params["head"]),
        "hoop": 12 * (radius + 0.6 * is_high_fidelity * shell) / shell,
        "crown": 6 * stress_concentration * (radius + 0.2 * is_high_fidelity * head) / head,
        "litres": 1e-6 * pi * radius**2 * (length + 4 / 3 * radius),
    }


def simulate_heat_sink(params: Params, is_high_fidelity: bool) -> Outputs:
    """Simulate plate fins at 60 W. Low fidelity assumes ideal fins and constant air temperature."""
    conductivity, density, price = {
        "aluminium": (200, 2700, 3),
        "copper": (390, 8900, 9),
        "zinc": (110, 7100, 2),
    }[params["metal"]]
    fins, height, thickness = params["fins"], params["height"] / 1e3, params["thickness"] / 1e3
    gap = (0.08 - fins * thickness) / (fins - 1)
    speed = params["speed"] * 0.08 / (gap * (fins - 1))
    film_coefficient = 4.2 * sqrt(speed / 0.08)
    fin_parameter = height * sqrt(2 * film_coefficient / (conductivity * thickness))
    conductance = (
        film_coefficient
        * 0.16
        * fins
        * height
        * (tanh(fin_parameter) / fin_parameter if is_high_fidelity else 1)
    )
    if is_high_fidelity:
        flow = 1200 * params["speed"] * 0.08 * height
        conductance = flow * (1 - exp(-conductance / flow))
    mass = density * 0.08 * (fins * height * thickness + 2e-4)
    return {
        "price": price * mass + 0.06 * params["speed"] ** 2,
        "rise": 60 / conductance,
        "drop": 1.8e-5 * speed / gap**2 + is_high_fidelity * 0.4 * speed**2,
    }


def simulate_wing(params: Params, is_high_fidelity: bool) -> Outputs:
    """Simulate an aircraft in cruise. Low fidelity assumes elliptic loading and no spar weight."""
    aspect, area, speed, thickness = (
        params["aspect"],
        params["area"],
        params["speed"],
        params["thickness"],
    )
    weight = 5000 + 75 * area
    for _ in range(8 * is_high_fidelity):
        spar = 2.8e-5 * aspect**1.5 * sqrt(5000 * weight * area) * (1 + params["taper"]) / thickness
        weight = 5000 + 45 * area + spar
    pressure = 0.61 * speed**2
    lift = weight / (pressure * area)
    friction = 0.074 / (7e4 * speed * sqrt(area / aspect)) ** 0.2
    profile = 2.05 * friction * (1 + 2 * thickness + 60 * thickness**4) + 0.03 / area
    efficiency = 1 / (1 + is_high_fidelity * 0.06 * aspect * (params["taper"] - 0.38) ** 2)
    max_lift = 1.6 - is_high_fidelity * (
        40 * (thickness - 0.14) ** 2 + 0.3 * (1 - params["taper"]) ** 2
    )
    return {
        "drag": pressure * area * (profile + lift**2 / (pi * aspect * efficiency)),
        "stall": sqrt(weight / (0.61 * area * max_lift)),
        "span": sqrt(aspect * area),
    }


def simulate_controller(params: Params, is_high_fidelity: bool) -> Outputs:
    """Simulate PID control of two lags and a delay. Low fidelity has coarse steps, less delay."""
    step, delay = (0.05, 12) if is_high_fidelity else (0.15, 2)
    first_state = second_state = integral = error_sum = peak = slope = 0.0
    control_signals = [0.0] * delay
    for _ in range(round(18 / step)):
        integral += step * (1 - second_state)
        control_signals.append(
            params["gain"]
            * (1 - second_state + integral / params["reset"] - params["rate"] * slope)
        )
        first_state += step * (control_signals[-delay - 1] - first_state) / 2
        slope = (first_state - second_state) / 0.7
        second_state += step * slope
        error_sum, peak = error_sum + step * abs(1 - second_state), max(peak, second_state)
        if abs(second_state) > 4:
            raise ArithmeticError("the loop is unstable")
    return {"error": error_sum, "peak": peak, "drive": max(control_signals)}


def simulate_suspension(params: Params, is_high_fidelity: bool) -> Outputs:
    """Simulate a quarter car on a rough road. Low fidelity uses 16 frequencies, a rigid mount."""
    w = 2 * pi * np.geomspace(0.3, 30, 300 if is_high_fidelity else 16)
    damper = 1j * w * params["damper"]
    strut = params["spring"] + (
        damper / (1 + damper / params["mount"]) if is_high_fidelity else damper
    )
    ratio = strut / (strut - 300 * w**2)
    wheel = params["tyre"] / (params["tyre"] - 40 * w**2 + strut * (1 - ratio))
    responses = {
        "shake": w**2 * ratio * wheel,
        "grip": params["tyre"] * (1 - wheel) / 3335,
        "travel": 1e3 * wheel * (1 - ratio),
    }
    return {
        name: sqrt(np.trapezoid(np.abs(response) ** 2 * 1e-4 / w**2, w))
        for name, response in responses.items()
    }


DESIGNS = {
    "tank": Design(
        simulate_tank,
        {"radius": (200, 600), "length": (500, 4000), "shell": range(8, 46), "head": range(6, 36)},
        {"mass": "minimize"},
        {"hoop": (None, 200), "crown": (None, 200), "litres": (1000, None)},
    ),
    "heat sink": Design(
        simulate_heat_sink,
        {
            "metal": ["aluminium", "copper", "zinc"],
            "fins": range(6, 33),
            "height": (10, 60),
            "thickness": ("log", 0.3, 2),
            "speed": (0.5, 5),
        },
        {"price": "minimize"},
        {"rise": (None, 22), "drop": (None, 25)},
    ),
    "wing": Design(
        simulate_wing,
        {
            "aspect": (4, 16),
            "area": (10, 30),
            "speed": (30, 70),
            "thickness": (0.08, 0.2),
            "taper": (0.2, 1),
        },
        {"drag": "minimize"},
        {"stall": (None, 22), "span": (None, 13)},
    ),
    "controller": Design(
        simulate_controller,
        {"gain": ("log", 0.3, 10), "reset": ("log", 0.5, 15), "rate": (0, 1.5)},
        {"error": "minimize"},
        {"peak": (None, 1.05), "drive": (None, 3.5)},
    ),
    "suspension": Design(
        simulate_suspension,
        {
            "spring": ("log", 8e3, 8e4),
            "damper": ("log", 300, 6000),
            "mount": ("log", 5e4, 1e6),
            "tyre": (1.5e5, 3e5),
        },
        {"shake": "minimize", "grip": "minimize"},
        {"travel": (None, 7)},
    ),
}
