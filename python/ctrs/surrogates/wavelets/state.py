"""Serialization of surfaces. docs/reference/wavelets.md lists the fields.

Only fitted parameters are stored. Covariances are recomputed by one solve on first use.
"""

from typing import Any, TypedDict

import numpy as np
from scipy.spatial import KDTree

from ctrs._core.limits import MAX_LEVELS
from ctrs._core.validation import Array
from ctrs.surrogates.serialization import State, ensure_valid_field, read_array, read_number
from ctrs.surrogates.wavelets.bases import BASIS_NAMES, BasisName, create_basis
from ctrs.surrogates.wavelets.borders import Border, evaluate_polynomials
from ctrs.surrogates.wavelets.change_points import merge_member_jumps
from ctrs.surrogates.wavelets.dictionary import Dictionary
from ctrs.surrogates.wavelets.expansion import Expansion
from ctrs.surrogates.wavelets.fronts import MAX_FRONTS, MAX_POINTS, Front
from ctrs.surrogates.wavelets.grid import Grid, IntArray, Mask
from ctrs.surrogates.wavelets.growth import compute_max_atoms
from ctrs.surrogates.wavelets.noise import NOISE_FLOOR
from ctrs.surrogates.wavelets.piecewise import MAX_PATCHES, MAX_SAMPLES, Piecewise
from ctrs.surrogates.wavelets.solver import (
    LinearSystem,
    compute_spatial_order,
    select_evenly_spaced_indices,
)
from ctrs.surrogates.wavelets.surface import Member, Surface

_MAX_EXPANSIONS = 6
_MAX_MAGNITUDE = 1e30


class ExpansionV2(TypedDict):
    fitted: Mask
    transfers: bool
    basis: BasisName
    stretch: float
    shift: float
    levels: IntArray
    cells: IntArray
    gaps: Array
    prior: Array
    mean: Array | None
    noise: float


class SurfaceV2(TypedDict):
    fronts: list[State]
    expansions: list[ExpansionV2]
    piecewise: State | None
    kriging: Any
    weights: Array
    own_error: Array
    noise: float
    min_variance: float
    rejections: int


def upgrade_version_2(model: State) -> State:
    """Migrate a model's state to version 3, which adds outliers and the output transform."""
    if model["runs"] is None:
        return model
    no_outliers = [[np.zeros(0, np.intp)] * len(level) for level in model["learnt"]["surfaces"]]
    return model | {"learnt": model["learnt"] | {"outliers": no_outliers, "log": False}}


def serialize_surface(surface: Surface) -> SurfaceV2:
    return {
        "fronts": [front._asdict() for front in surface.fronts],
        "expansions": [_serialize_member(surface, member) for member in surface.members],
        "piecewise": _serialize_piecewise(surface.piecewise) if surface.piecewise else None,
        "kriging": surface.kriging,
        "weights": surface.weights,
        "own_error": surface.single_level_error,
        "noise": surface.noise,
        "min_variance": surface.min_variance,
        "rejections": surface.rejections,
    }


def deserialize_surface(state: State, X: Array, y: Array, lower_level: Surface | None) -> Surface:
    """Restore a surface. Raises `ValueError` if `state` is invalid for `X` and `y`."""
    surface = Surface.create_unfitted_surface(X, y, lower_level)
    n, dimensions = X.shape
    ensure_valid_field(len(state["fronts"]) <= MAX_FRONTS * (dimensions > 1), "fronts")
    surface.fronts = [_deserialize_front(front, dimensions) for front in state["fronts"]]

    ensure_valid_field(1 <= len(state["expansions"]) <= _MAX_EXPANSIONS, "expansions")
    covariates = surface.compute_covariates(surface.X).columns
    surface.members = [
        _deserialize_member(member, surface, covariates) for member in state["expansions"]
    ]
    ensure_valid_field(not surface.uses_transfer(surface.members[0]), "transfers")

    if state["piecewise"] is not None:
        surface.piecewise = _deserialize_piecewise(state["piecewise"], surface)
    surface.kriging = kriging = state["kriging"]
    if kriging is not None:
        ensure_valid_field(type(kriging).__name__ == "Cokriging", "kriging")
        ensure_valid_field(
            kriging.n_features_in_ == dimensions and kriging.levels_[-1].y.ndim == 1, "kriging"
        )
    fit_count = len(surface.members) + (kriging is not None) + (surface.piecewise is not None)
    surface.weights = read_array(state, "weights", (fit_count, n), 0, 1 + 1e-9)
    ensure_valid_field(np.allclose(surface.weights.sum(axis=0), 1), "weights")
    surface.single_level_error = read_array(
        state, "own_error", (n,), NOISE_FLOOR**2 / 2, _MAX_MAGNITUDE
    )
    surface.noise = read_number(state, "noise", NOISE_FLOOR, _MAX_MAGNITUDE)
    surface.min_variance = read_number(state, "min_variance", 0, _MAX_MAGNITUDE)
    surface.rejections = int(read_number(state, "rejections", 0))
    surface.jumps = merge_member_jumps(surface)
    return surface


def _serialize_member(surface: Surface, member: Member) -> ExpansionV2:
    dictionary = member.expansion.dictionary
    return {
        "fitted": np.isin(np.arange(len(surface.y)), member.rows),
        "transfers": surface.uses_transfer(member),
        "basis": dictionary.grid.basis.name,
        "stretch": dictionary.grid.stretch,
        "shift": dictionary.grid.shift,
        "levels": dictionary.levels,
        "cells": dictionary.grid.get_cells(dictionary.keys),
        "gaps": dictionary.gaps,
        "prior": member.expansion.prior,
        "mean": member.expansion.mean,
        "noise": member.expansion.noise,
    }


def _deserialize_member(state: State, surface: Surface, covariates: Array) -> Member:
    n, dimensions = surface.X.shape
    rows = np.flatnonzero(read_array(state, "fitted", (n,), 0, 1))
    ensure_valid_field(len(rows) > 0, "fitted")
    if len(rows) < n:
        rows = rows[compute_spatial_order(surface.X[rows], surface.y[rows])]

    ensure_valid_field(state["basis"] in BASIS_NAMES, "basis")
    stretch, shift = read_array(state, "stretch", (), 1, 2), read_array(state, "shift", (), 0, 1)
    grid = Grid(create_basis(state["basis"], dimensions), dimensions, float(stretch), float(shift))
    atom_count = len(state["levels"])
    ensure_valid_field(0 < atom_count <= compute_max_atoms(len(rows), grid), "levels")
    levels = read_array(state, "levels", (atom_count,), 0, grid.finest_level).astype(np.int64)
    cells = read_array(state, "cells", (atom_count, dimensions), -16, 2 ** (grid.finest_level + 2))
    keys = grid.encode_keys(levels, cells.astype(np.int64))
    ensure_valid_field((np.diff(keys) > 0).all() and grid.touches_cube(keys).all(), "cells")

    gaps = read_array(state, "gaps", (len(state["gaps"]), 2), -1, 2)
    ensure_valid_field(len(gaps) <= len(rows) * (dimensions == 1), "gaps")
    ensure_valid_field(
        (np.diff(gaps, axis=1) > 0).all() and (np.diff(gaps, axis=0) >= 0).all(), "gaps"
    )

    points = (
        covariates[rows] if state["transfers"] else covariates[rows, : surface.n_base_covariates]
    )
    dictionary = Dictionary(grid, keys, gaps, points.shape[1])
    prior = read_array(state, "prior", (dictionary.size,), 1 / _MAX_MAGNITUDE, 1e3)
    noise = read_number(state, "noise", NOISE_FLOOR, _MAX_MAGNITUDE)
    mean = (
        None
        if state["mean"] is None
        else read_array(state, "mean", prior.shape, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    )
    return Member(
        rows, Expansion(LinearSystem(dictionary, points, surface.y[rows]), prior, noise, mean)
    )


def _serialize_piecewise(model: Piecewise) -> State:
    return {
        "labels": model.labels,
        "patch": model.patch,
        "kernels": np.array([piece.kernel for piece in model.pieces]),
        "borders": [border._asdict() for border in model.borders],
        "misfit": model.misfit,
    }


def _deserialize_piecewise(state: State, surface: Surface) -> Piecewise:
    ensure_valid_field(len(surface.y) <= MAX_SAMPLES, "piecewise")
    labels, patch = (
        read_array(state, field, surface.y.shape, 0, MAX_PATCHES - 1).astype(np.int64)
        for field in ("labels", "patch")
    )
    ensure_valid_field(np.bincount(labels).all() and np.bincount(patch).all(), "labels")
    kernels = read_array(
        state, "kernels", (int(labels.max()) + 1, surface.X.shape[1] + 1), 1e-9, 100
    )
    model = Piecewise(surface.X, surface.y, labels, patch, kernels)
    ensure_valid_field(len(state["borders"]) == len(model.pairs), "borders")
    feature_count = evaluate_polynomials(surface.X[:1]).size + 1
    for border in state["borders"]:
        weights = read_array(border, "weights", (min(len(border["weights"]), 16),), 0, 1)
        means = read_array(
            border, "means", (len(weights), feature_count), -_MAX_MAGNITUDE, _MAX_MAGNITUDE
        )
        covariances = read_array(
            border, "covariances", (*means.shape, feature_count), -_MAX_MAGNITUDE, _MAX_MAGNITUDE
        )
        limits = read_array(border, "limits", (2,), 0, 1)
        ensure_valid_field(limits[0] < limits[1], "limits")
        model.borders.append(Border(weights, means, covariances, limits))
    if len(state["misfit"]):
        ensure_valid_field(surface.lower_level is not None, "misfit")
        assert surface.lower_level is not None
        X_low = surface.lower_level.X[
            select_evenly_spaced_indices(len(surface.lower_level.y), len(state["misfit"]))
        ]
        model.low_fidelity_tree = KDTree(X_low)
        model.misfit = read_array(state, "misfit", (len(X_low),), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    return model


def _deserialize_front(state: State, dimensions: int) -> Front:
    centre_count = len(state["weights"])
    ensure_valid_field(0 < centre_count <= MAX_LEVELS * MAX_POINTS, "fronts")
    return Front(
        read_array(state, "centres", (centre_count, dimensions), 0, 1),
        read_array(state, "weights", (centre_count,), -_MAX_MAGNITUDE, _MAX_MAGNITUDE),
        read_number(state, "gamma", 0, _MAX_MAGNITUDE),
        read_number(state, "offset", -_MAX_MAGNITUDE, _MAX_MAGNITUDE),
    )
