"""Change points of a blend, derived from its members' jumps and its slope."""

import numpy as np
from scipy.signal import find_peaks, peak_widths

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.blend import interpolate_rows
from ctrs.surrogates.wavelets.expansion import NO_JUMPS, Jumps
from ctrs.surrogates.wavelets.surface import Member, Surface

_EXACT_NOISE_THRESHOLD = 5e-3  # Noise std below which data count as noise-free, in output stds.
_MIN_FRONT_HEIGHT = 0.15  # Minimum height of a steep front, in output stds.
# Maximum slope beside a front, relative to the slope across it. Reversed slopes get 1/3 of this.
_MAX_SIDE_SLOPE = 0.6
_MIN_JUMP_WEIGHT = 0.4  # Minimum total blend weight of the members that have a jump.
# Minimum height of a jump transferred from the lower level, in output stds.
_MIN_TRANSFERRED_HEIGHT = 0.05
# Minimum ratio of jump height to noise std for detection from a few points.
_MIN_HEIGHT_TO_NOISE = 8.0


def merge_member_jumps(surface: Surface) -> Jumps:
    """Merge jumps whose gaps overlap, keeping the gap of the member with the largest weight."""
    if surface.X.shape[1] > 1:
        return NO_JUMPS
    table = np.vstack(
        [_tabulate_member_jumps(surface, index) for index in range(len(surface.members))]
    )
    if not len(table):
        return NO_JUMPS
    starts, ends, heights, weights = table[np.argsort(table[:, 0], kind="stable")].T
    is_disjoint = starts[1:] >= np.maximum.accumulate(ends[:-1])
    merged_gaps, merged_heights = [], []
    for group in np.split(np.arange(len(starts)), np.flatnonzero(is_disjoint) + 1):
        if weights[group].sum() > _MIN_JUMP_WEIGHT:
            best = group[weights[group].argmax()]
            merged_gaps.append([starts[best], ends[best]])
            merged_heights.append(np.average(heights[group], weights=weights[group]))
    return Jumps(np.array(merged_gaps).reshape(-1, 2), np.array(merged_heights))


def find_change_points(surface: Surface) -> Array:
    """Return the midpoints of the members' jumps and the blend's steep fronts, in 1 dimension."""
    if surface.X.shape[1] > 1:
        return np.empty(0)
    gaps = surface.jumps.gaps
    front_midpoints, front_starts, front_ends = _find_steep_fronts(surface).T
    # A smeared jump may have been fitted as several steps, and is reported once.
    overlap = (gaps[:, :1] < front_ends) & (gaps[:, 1:] > front_starts)
    return np.sort(np.append(gaps[~overlap.any(axis=1)].mean(axis=1), front_midpoints))


def _find_steep_fronts(surface: Surface) -> Array:
    """Return a (midpoint, start, end) row per narrow slope peak that has flat sides."""
    x, fronts = np.unique(surface.X), []
    y = surface.predict(x[:, None], False)[0]
    slopes: Array = np.diff(y) / np.diff(x)
    # A first-order solver smears a jump over about √n of its n cells, and has no noise.
    max_width = (
        min(1.7 * np.sqrt(len(x)), len(x) / 8) if surface.noise < _EXACT_NOISE_THRESHOLD else 5
    )
    for signed_slopes in (np.maximum(slopes, 0), np.maximum(-slopes, 0)):
        peaks = find_peaks(signed_slopes, height=_MIN_FRONT_HEIGHT, plateau_size=1)[1]["left_edges"]
        for peak, width, _, left, right in zip(
            peaks, *peak_widths(signed_slopes, peaks), strict=True
        ):
            start, end = int(np.ceil(left - width / 3)), int(right + width / 3) + 1
            side_length = int(width / 2) + 2
            if width > max_width or start < side_length or end + side_length >= len(x):
                continue
            if start + np.abs(slopes[start:end]).argmax() != peak:
                continue
            height = y[end] - y[start]
            window: Array = slopes[start - side_length : end + side_length]
            relative_slopes = window * float(x[end] - x[start]) / float(height or 1)
            has_flat_sides = (
                relative_slopes.min() > -_MAX_SIDE_SLOPE / 3
                and np.append(relative_slopes[:side_length], relative_slopes[-side_length:]).max()
                < _MAX_SIDE_SLOPE
            )
            if has_flat_sides and abs(height) > max(
                _MIN_FRONT_HEIGHT, _MIN_HEIGHT_TO_NOISE * surface.noise
            ):
                fine_grid = np.linspace(x[start], x[end], 201)[1::2]
                height_fractions = (
                    surface.predict(fine_grid[:, None], False)[0] - y[start]
                ) / height
                fronts.append(
                    [
                        x[start] + np.mean(height_fractions < 0.5) * (x[end] - x[start]),
                        x[start],
                        x[end],
                    ]
                )
    return np.reshape(fronts, (-1, 3))


def _tabulate_member_jumps(surface: Surface, index: int) -> Array:
    """Return a (gap start, gap end, height, blend weight) row per jump of member `index`."""
    member = surface.members[index]
    jumps = np.column_stack(member.expansion.jumps)
    if surface.uses_transfer(member):
        jumps = np.vstack([jumps, np.column_stack(_find_transferred_jumps(surface, member))])
    midpoints = jumps[:, :2].mean(axis=1, keepdims=True)
    return np.column_stack(
        [jumps, interpolate_rows(surface.tree, surface.weights, midpoints)[index]]
    )


def _find_transferred_jumps(surface: Surface, member: Member) -> Jumps:
    """Return the lower-level jumps that `member` transfers, if 2 points per side support them."""
    assert surface.lower_level is not None
    gaps, heights = (
        surface.lower_level.largest_jumps.gaps,
        surface.compute_transferred_heights(member),
    )
    next_indices = np.searchsorted(surface.X[:, 0], gaps.mean(axis=1))
    transfer_weight = sum(
        weights
        for weights, fit in zip(surface.weights, surface.members, strict=False)
        if surface.uses_transfer(fit)
    )
    is_supported = (
        np.take(transfer_weight, next_indices[:, None] + np.arange(-2, 2), mode="clip").min(axis=1)
        > 0.5
    )
    is_retained = is_supported & (
        np.abs(heights) > max(_MIN_TRANSFERRED_HEIGHT, _MIN_HEIGHT_TO_NOISE * surface.noise)
    )
    return Jumps(gaps[is_retained], heights[is_retained])
