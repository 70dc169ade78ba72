"""`ctrs suggest`: propose the next trials of a study."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

import ctrs
from ctrs._core.formatting import format_count, format_names, quote_text
from ctrs.cli import output
from ctrs.cli.input_constraints import find_constant_sums, parse_input_constraint
from ctrs.io.layout import normalize_name
from ctrs.io.messages import emit_note
from ctrs.io.numbers import is_number
from ctrs.io.runs import Runs, read_runs
from ctrs.io.table import Dialect
from ctrs.study.goal import Objective
from ctrs.study.variables import Choice

type Limits = tuple[float, float]

_CONSTRAINT = re.compile(r"(.+?)\s*([<>])=?\s*([^<>]+)")


def run_suggest(
    files: Sequence[str],
    dialect: Dialect,
    *,
    targets: Sequence[str],
    goals: Sequence[str],
    contours: Sequence[float],
    constraints: Sequence[str],
    inputs: Sequence[str],
    integers: Sequence[str],
    bounds: Sequence[str],
    model: Literal["kriging", "wavelets"],
    costs: str | None,
    count: int,
    budget: float,
    seed: int,
    out: str | None,
    plot: str | None,
) -> None:
    bound_texts = _parse_bounds(bounds)
    categories = {
        name: [option.strip() for option in bound_text.split(",")]
        for name, bound_text in bound_texts.items()
        if ":" not in bound_text and not all(map(is_number, bound_text.split(",")))
    }
    limited_names = _find_limited_names(constraints, [*inputs, *integers, *bound_texts])
    # A name with an operator is an output only if a column has it, and otherwise an expression.
    ambiguous_names = [name for name in limited_names.values() if re.search("[-+*]", name)]
    plain_names = [name for name in limited_names.values() if name not in ambiguous_names]
    designs = read_runs(
        files,
        dialect,
        [*targets, *plain_names],
        inputs,
        categories=categories,
        optional_outputs=ambiguous_names,
    )
    columns = {text: designs.tables[-1].find_name(name) for text, name in limited_names.items()}
    output_columns = {text: name for text, name in columns.items() if name in designs.outputs}
    if not inputs:
        _check_limited_outputs(designs, designs.outputs[len(targets) :])
    limits = _parse_limits(output_columns)
    objectives = _resolve_goals(goals, contours, len(targets), bool(limits))
    space = ctrs.Space(
        _build_variables(designs, bound_texts, categories, integers),
        _build_constraints(designs, [text for text in constraints if text not in output_columns]),
    )
    study = ctrs.Study(
        space,
        _parse_costs(costs, len(files)),
        budget,
        ctrs.MultiFidelityWavelet() if model == "wavelets" else None,
        dict(zip(designs.outputs, objectives, strict=False)),
        seed=seed,
        runs=[_filter_known_categories(X, y, space) for X, y in designs.levels],
        constraints=limits,
    )
    trials = [trial for _, trial in zip(range(count), iter(study.ask, None), strict=False)]
    if len(trials) < count:
        emit_note(f"only {format_count(len(trials), 'trial')} fit the --budget and the bounds")
    table = pd.DataFrame([trial.params for trial in trials], columns=designs.inputs)
    levels = pd.Series([trial.level for trial in trials], dtype=int)
    if plot:
        _plot_suggestions(designs, table, levels, plot)
    table.insert(
        0, "fidelity level" if "level" in map(normalize_name, designs.inputs) else "level", levels
    )
    output.write_table(table, out)


def _resolve_goals(
    goals: Sequence[str], contours: Sequence[float], target_count: int, constrained: bool
) -> Sequence[Objective]:
    if contours:
        if goals or constrained:
            raise ValueError("--contour excludes --goal, and a --constraint on an output")
        if len(contours) != target_count:
            raise ValueError("specify one --contour for each --target")
        return list(map(ctrs.Contour, contours))
    goals = goals or ["explore"]
    if len(goals) not in (1, target_count):
        raise ValueError("specify one --goal for all targets, or one for each --target")
    if "explore" in goals and (constrained or target_count > 1):
        raise ValueError(
            "a --constraint on an output, or several targets, need --goal minimize or maximize"
        )
    return list(goals) * (target_count // len(goals))


def _find_limited_names(constraints: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
    """Return NAME by the text of each 'NAME<=HIGH' or 'NAME>=LOW', unless it is in `inputs`."""
    input_keys = set(map(normalize_name, inputs))
    return {
        text: match[1]
        for text in constraints
        if (match := _CONSTRAINT.fullmatch(text))
        and not re.search("[<>]", match[1])
        and not math.isnan(_parse_number(match[3]))
        and normalize_name(match[1]) not in input_keys
    }


def _check_limited_outputs(designs: Runs, names: Sequence[str]) -> None:
    """Raise `ValueError` if one of the constrained outputs `names` is a component of a mixture."""
    if not names:
        return
    columns = pd.concat([X.join(y) for X, y in designs.levels]).select_dtypes(float)
    columns = columns.filter([*designs.inputs, *names]).dropna()
    for constraint in find_constant_sums(columns):
        if components := [name for name in names if name in constraint.coefficients]:
            raise ValueError(
                f"--constraint: {quote_text(components[0])} may be an input, because "
                f"{quote_text(' + '.join(constraint.coefficients))} is constant; "
                "set its range with --bounds, or select the inputs with --input"
            )


def _parse_limits(output_columns: Mapping[str, str]) -> dict[str, Limits]:
    """Intersect the limits of each output. `output_columns` maps a constraint to its output."""
    limits: dict[str, Limits] = {}
    for text, name in output_columns.items():
        ((_, operator, number),) = _CONSTRAINT.findall(text)
        (low, high), limit = limits.get(name, (-math.inf, math.inf)), float(number)
        limits[name] = (low, min(high, limit)) if operator == "<" else (max(low, limit), high)
    return limits


def _build_constraints(designs: Runs, texts: Sequence[str]) -> list[ctrs.LinearConstraint]:
    """Parse `texts`, and add each sum that all rows share, unless `texts` constrain that sum."""
    names = [name for name in designs.inputs if name not in designs.categorical_inputs]
    constraints = [parse_input_constraint(text, names) for text in texts]
    declared_groups = [set(constraint.coefficients) for constraint in constraints]
    for constraint in find_constant_sums(pd.concat([X[names] for X, _ in designs.levels])):
        if set(constraint.coefficients) not in declared_groups:
            expression = " + ".join(constraint.coefficients)
            emit_note(
                f"keeping {quote_text(expression)} at {constraint.upper:g}, as in every row "
                "(a --constraint on this sum overrides it)"
            )
            constraints.append(constraint)
    return constraints


def _parse_bounds(bounds: Sequence[str]) -> dict[str, str]:
    bound_texts = {}
    for text in bounds:
        name, _, bound_text = text.rpartition("=")
        endpoints = list(map(_parse_number, bound_text.split(":")))
        if (
            not name
            or not bound_text
            or (":" in bound_text and (len(endpoints) > 2 or math.isnan(sum(endpoints))))
        ):
            raise ValueError(f"--bounds takes NAME=LOW:HIGH or NAME=A,B,C; got {quote_text(text)}")
        bound_texts[name] = bound_text
    return bound_texts


def _build_variables(
    designs: Runs,
    bound_texts: dict[str, str],
    categories: dict[str, list[str]],
    integers: Sequence[str],
) -> dict[str, Any]:
    bound_keys = {_resolve_input(name, "--bounds", designs): name for name in bound_texts}
    explicit_integers = [_resolve_input(name, "--integer", designs) for name in integers]
    variables: dict[str, Any] = {}
    for name in designs.inputs:
        observed = [value for X, _ in designs.levels for value in X[name].tolist()]
        bound_text = bound_texts[bound_keys[name]] if name in bound_keys else None
        if name in designs.categorical_inputs:
            if bound_text and bound_keys[name] not in categories:
                raise ValueError(
                    f"input {quote_text(name)} is categorical: list its categories as NAME=A,B"
                )
            variables[name] = categories.get(bound_keys.get(name, ""), sorted(set(observed)))
        elif bound_text and ":" not in bound_text:
            variables[name] = [
                int(x) if x % 1 == 0 else x for x in map(float, bound_text.split(","))
            ]
        else:
            # Samples at only 0 and 1 do not imply that an input with bounds 0:1 is an integer.
            is_real = bound_text is not None and (
                bound_text == "0:1" or re.search("[.eE]", bound_text)
            )
            is_integer = name in explicit_integers or (
                name in designs.integer_inputs and not is_real
            )
            variables[name] = _build_range(
                name,
                list(map(float, bound_text.split(":"))) if bound_text else observed,
                is_integer,
                bound_text,
            )
    if inferred_integers := [
        name
        for name, variable in variables.items()
        if isinstance(variable, range) and name not in explicit_integers
    ]:
        emit_note(
            f"treating {format_names(inferred_integers)} as integer "
            "(use bounds such as 1.0:9.0 to allow real values)"
        )
    return variables


def _filter_known_categories(
    X: pd.DataFrame, y: pd.DataFrame, space: ctrs.Space
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Drop the rows whose categories --bounds excludes."""
    is_known = pd.Series(True, X.index)
    for name, variable in zip(space.names, space.variables, strict=True):
        if isinstance(variable, Choice):
            is_known &= X[name].isin(variable.options)
    return X[is_known], y[is_known]


def _build_range(
    name: str, values: list[float], is_integer: bool, bound_text: str | None
) -> range | tuple[float, float]:
    low, high = values if bound_text else (min(values, default=0), max(values, default=0))
    if not low < high:
        raise ValueError(
            f"input {quote_text(name)} has no range: set one with --bounds NAME=LOW:HIGH, "
            "or select the other inputs with --input"
        )
    return range(math.ceil(low), math.floor(high) + 1) if is_integer else (low, high)


def _resolve_input(name: str, option: str, designs: Runs) -> str:
    matches = [
        candidate
        for candidate in designs.inputs
        if normalize_name(candidate) == normalize_name(name)
    ]
    if not matches:
        raise ValueError(
            f"{option}: unknown input {quote_text(name)}; "
            f"expected one of {format_names(designs.inputs)}"
        )
    return name if name in matches else matches[0]


def _parse_number(text: str) -> float:
    """Parse `text` as a finite number, or return NaN."""
    try:
        return float(text) if math.isfinite(float(text)) else math.nan
    except ValueError:
        return math.nan


def _parse_costs(text: str | None, level_count: int) -> list[float]:
    costs = list(map(_parse_number, (text or "1").split(",")))
    if len(costs) != level_count or math.isnan(sum(costs)):
        raise ValueError(
            "--costs requires a number for each of the "
            f"{format_count(level_count, 'file')}, as in 1,20"
        )
    return costs


def _plot_suggestions(
    designs: Runs, table: pd.DataFrame, levels: pd.Series[int], path: str
) -> None:
    """Plot the first target against each input, with a vertical line at each suggested trial."""
    from ctrs.plot.style import BLUE, GREEN, ORANGE, PURPLE, escape_label

    figure, axes = output.create_panels(len(designs.inputs), "inputs")
    target = designs.outputs[0]
    for name, ax in zip(designs.inputs, axes, strict=False):
        to_axis_value = escape_label if name in designs.categorical_inputs else float
        for level, (X, y) in enumerate(designs.levels):
            colour = (BLUE, ORANGE, GREEN, PURPLE)[(len(designs.levels) - 1 - level) % 4]
            if target in y and len(y):
                ax.scatter(
                    X[name].map(to_axis_value), y[target], 18, color=colour, label=f"level {level}"
                )
            if (levels == level).any():
                ax.vlines(
                    table[name][levels == level].map(to_axis_value).tolist(),
                    *(0, 1),
                    transform=ax.get_xaxis_transform(),
                    colors=colour,
                    linestyles="dashed",
                    label=f"next, at level {level}",
                )
        ax.set(xlabel=escape_label(name), ylabel=escape_label(target))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    output.write_figure(figure, path)
