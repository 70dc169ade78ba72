"""Schema of format version 2. docs/reference/kriging.md describes the fields."""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array


class Member(TypedDict):
    active: list[int]
    link: str
    kernel: str
    form: str
    transferred: bool
    varying_noise: bool
    theta: Array
    weight: float
    degrees_of_freedom: float
    slope_features: Array
    slope_weights: Array


class Stage(TypedDict):
    centre: float
    spread: float
    side: int
    pole: float
    wild: NDArray[np.intp]
    source: int
    offset: float
    roughness: float
    exact: bool
    members: list[Member]


class Basis(TypedDict):
    centres: Array
    scale: Array
    directions: Array
    left_out: Array


class FittedState(TypedDict):
    noises: list[Array | None]
    centre: Array
    width: Array
    floor: Array
    exact_runs: int
    basis: Basis | None
    emulators: list[list[Stage]]
