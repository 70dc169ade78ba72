"""Plots of a study."""

import numpy as np
from matplotlib.axes import Axes

from ctrs.plot.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, escape_label, get_or_create_axes
from ctrs.study import Study
from ctrs.study.records import FAILED

# Colour of each level, highest fidelity first.
_LEVEL_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, GREY)


def study_progress(study: Study, ax: Axes | None = None) -> Axes:
    """Plot each result against cumulative cost; when optimising, also the best high-fidelity one.

    Infeasible trials are hollow, and failed trials are crosses along the bottom. Imported trials
    have zero cost.

    Parameters
    ----------
    study : Study
        With several objectives, the first is drawn.
    ax : Axes, optional
        The target axes. Defaults to a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> study = Study([(0, 1)], [1], 5, goal="minimize").run(lambda x: x[0] ** 2)
    >>> study_progress(study).get_xlabel()
    'cost spent'
    """
    trials, goal, highest_level = (
        _check_study(study).get_trial_arrays(),
        study.goal_spec,
        len(study.costs) - 1,
    )
    ax = get_or_create_axes(ax)
    spent, y = np.cumsum([trial.cost for trial in trials.runs]), trials.Y[:, 0]
    low, high = goal.limits.T
    is_infeasible = ((low > trials.Y) | (high < trials.Y)).any(axis=1)
    for level in np.unique(trials.level[~np.isnan(y)]):
        rows = (trials.level == level) & ~np.isnan(y)
        colour = _LEVEL_COLOURS[(highest_level - level) % len(_LEVEL_COLOURS)]
        size, feasible_rows = 30 if level == highest_level else 10, rows & ~is_infeasible
        ax.scatter(
            spent[feasible_rows], y[feasible_rows], size, color=colour, label=f"level {level}"
        )
        if (rows := rows & is_infeasible).any():
            label = f"level {level}, infeasible"
            ax.scatter(spent[rows], y[rows], size, facecolor="none", edgecolor=colour, label=label)
    eligible = (trials.level == highest_level) & trials.in_bounds & goal.is_feasible(trials.Y)
    if not goal.exploring and eligible.any():
        best = goal.signs[0] * np.minimum.accumulate(goal.signs[0] * y[eligible])
        steps = [*spent[eligible], study.spent_]
        ax.step(steps, [*best, best[-1]], where="post", color=BLUE, label="best so far")
    if goal.thresholds:
        ax.axhline(goal.thresholds[goal.names[0]], color=GREY, ls="--", lw=1, label="threshold")
    if failed := [trial.id for trial in trials.runs if trial.status == FAILED]:
        bottom, transform = [0.03] * len(failed), ax.get_xaxis_transform()
        ax.plot(spent[failed], bottom, "x", color=RED, transform=transform, label="failed")
    ax.set(xlabel="cost spent", ylabel=escape_label(goal.names[0]) if goal.named else "result")
    if ax.has_data():
        ax.legend()
    return ax


def front(study: Study, ax: Axes | None = None) -> Axes:
    """Plot the Pareto front of a study, with the other highest-fidelity trials.

    Parameters
    ----------
    study : Study
        With two or three objectives. A third sets the colour of the trials on the front.
    ax : Axes, optional
        The target axes. Defaults to a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> study = Study([(0, 1)], [1], 5, goal={"price": "minimize", "life": "maximize"})
    >>> front(study.run(lambda x: {"price": x[0] ** 2, "life": x[0]})).get_ylabel()
    'life'
    """
    trials, goal = _check_study(study).get_trial_arrays(), study.goal_spec
    names = list(goal.objectives)
    if len(names) < 2:
        raise ValueError("front needs at least 2 objectives; study has 1: use study_progress")
    ax, ids = get_or_create_axes(ax), [trial.id for trial in study.front_]
    is_off_front = (trials.level == len(study.costs) - 1) & ~np.isnan(trials.Y).any(axis=1)
    is_off_front[ids] = False
    feasible, front_values = goal.is_feasible(trials.Y), trials.Y[ids].T
    for rows, face_colour, label in (
        (feasible, GREY, "other trials"),
        (~feasible, "none", "infeasible"),
    ):
        if (rows := rows & is_off_front).any():
            x, y = trials.Y[rows, :2].T
            ax.scatter(x, y, 18, facecolor=face_colour, edgecolor=GREY, label=label)
    if len(names) == 2:
        ax.step(*front_values[:2], "o-", where="post", color=BLUE, label="front")
    else:
        points = ax.scatter(
            front_values[0], front_values[1], 45, front_values[2], cmap="viridis", label="front"
        )
        ax.figure.colorbar(points, ax=ax, label=escape_label(names[2]))
    ax.set(xlabel=escape_label(names[0]), ylabel=escape_label(names[1]))
    ax.legend()
    return ax


def _check_study(study: Study) -> Study:
    if not isinstance(study, Study):
        raise TypeError(f"study must be a Study; got {type(study).__name__}")
    return study
