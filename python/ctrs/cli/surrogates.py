"""`ctrs surrogate`: fit a surrogate, and write predictions, Sobol indices or scores."""

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd

import ctrs
from ctrs._core.formatting import format_count, quote_text
from ctrs.cli import output
from ctrs.io.messages import emit_note
from ctrs.io.runs import Runs

type SurrogateKind = Literal["kriging", "wavelets"]

_MAX_REPORTED_LINES = 10


def run_surrogate(
    runs: Runs,
    *,
    model: SurrogateKind,
    level: float | None,
    validate: bool,
    keep_inputs: bool,
    keep_outliers: bool,
    out: str | None,
    plot: str | None,
) -> None:
    """Cross-validate, predict at `runs.points`, or else compute sensitivity indices."""
    models = {target: _fit_surrogate(runs, target, model, keep_outliers) for target in runs.outputs}
    if validate:
        table = _compute_validation_scores(models, level or 0.95, plot)
    elif runs.points is None:
        table = _compute_sensitivity(models, level or 0.95, plot)
    else:
        _report_extrapolation(runs, runs.points)
        if plot:
            _plot_slices(models[runs.outputs[0]], runs, plot)
        results = [
            _build_prediction_table(fitted, runs.points, level) for fitted in models.values()
        ]
        if len(results) > 1:
            results = [
                result.add_prefix(f"{name}_") for name, result in zip(models, results, strict=True)
            ]
        table = pd.concat([runs.points] * keep_inputs + results, axis=1)
    output.write_table(table, out)


def _fit_surrogate(runs: Runs, target: str, kind: SurrogateKind, keep_outliers: bool) -> Any:
    rows = [np.flatnonzero(y[target].notna()) for _, y in runs.levels]
    for table, valid_rows in zip(runs.tables, rows, strict=True):
        if not len(valid_rows):
            raise ValueError(
                f"{table.source.name} has no sample with a value of {quote_text(target)}"
            )
        if failed_count := table.row_count - len(valid_rows):
            emit_note(
                f"{table.source.name}: skipped {format_count(failed_count, 'sample')} "
                f"with no {quote_text(target)}"
            )
    levels = [
        (X.iloc[valid_rows], y[target].iloc[valid_rows])
        for (X, y), valid_rows in zip(runs.levels, rows, strict=True)
    ]

    model_class: Any
    if kind == "wavelets":
        model_class = ctrs.MultiFidelityWavelet if len(levels) > 1 else ctrs.WaveletRegressor
    else:
        model_class = ctrs.Cokriging if len(levels) > 1 else ctrs.Kriging
    model = model_class(outliers="keep" if keep_outliers else "auto")
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "y has outliers"
        )  # The note below reports their line numbers.
        model.fit(levels) if len(levels) > 1 else model.fit(*levels[0])
    for table, valid_rows, outliers in zip(
        runs.tables, rows, getattr(model, "outliers_", ()), strict=False
    ):
        if len(outliers):
            lines = ", ".join(
                str(table.source.get_row_number(row))
                for row in valid_rows[outliers[:_MAX_REPORTED_LINES]]
            )
            suffix = (
                f" and {len(outliers) - _MAX_REPORTED_LINES} more"
                if len(outliers) > _MAX_REPORTED_LINES
                else ""
            )
            emit_note(
                f"{table.source.name}: excluded the outlier {quote_text(target)} in "
                f"line{'s' * (len(outliers) > 1)} {lines}{suffix} "
                "(--keep-outliers fits every sample)"
            )
    return model


def _build_prediction_table(model: Any, points: pd.DataFrame, level: float | None) -> pd.DataFrame:
    mean, std = model.predict(points, return_std=True)
    table = pd.DataFrame({"mean": mean, "std": std})
    if level:
        table[["lower", "upper"]] = model.quantiles(points, [(1 - level) / 2, (1 + level) / 2])
    return table


def _compute_validation_scores(
    models: dict[str, Any], level: float, plot: str | None
) -> pd.DataFrame:
    reports = {name: ctrs.cross_validate(model, confidence=level) for name, model in models.items()}
    if plot:
        figure, axes = output.create_panels(len(reports), "targets")
        for report, ax in zip(reports.values(), axes, strict=False):
            ctrs.plot.cross_validation(report, ax=ax)
        output.write_figure(figure, plot)
    return pd.DataFrame(
        [
            (name, report.is_scored.sum(), report.rmse, report.r2, report.coverage)
            for name, report in reports.items()
        ],
        columns=["target", "samples", "rmse", "r2", "coverage"],
    )


def _compute_sensitivity(models: dict[str, Any], level: float, plot: str | None) -> pd.DataFrame:
    results = {name: ctrs.sensitivity(model, confidence=level) for name, model in models.items()}
    tables = []
    for target, result in results.items():
        table = pd.DataFrame({"target": target, "input": result.names})
        for name in ("first_order", "total"):
            table[name] = getattr(result, name)
            table[[f"{name}_lower", f"{name}_upper"]] = getattr(result, f"{name}_interval")
        tables.append(table if len(results) > 1 else table.drop(columns="target"))
    if plot:
        first = next(iter(results.values()))
        figure, (ax,) = output.create_panels(1, "targets")
        figure.set_figheight(max(4, 0.35 * min(len(first.names), 25)))
        ctrs.plot.sensitivity(first, ax=ax)
        output.write_figure(figure, plot)
    return pd.concat(tables)


def _report_extrapolation(runs: Runs, points: pd.DataFrame) -> None:
    numbers = points.select_dtypes(float)
    samples = pd.concat([X for X, _ in runs.levels])[numbers.columns]
    margin = 0.1 * (samples.max() - samples.min())
    is_outside = (numbers < samples.min() - margin) | (numbers > samples.max() + margin)
    if outside_count := int(is_outside.any(axis=1).sum()):
        emit_note(
            f"{outside_count:,} of the {len(points):,} points are well outside the sampled range"
        )


def _plot_slices(model: Any, runs: Runs, path: str) -> None:
    figure, axes = output.create_panels(len(runs.inputs), "inputs")
    for name, ax in zip(runs.inputs, axes, strict=False):
        ctrs.plot.surrogate_slice(model, name, ax=ax)
    output.write_figure(figure, path)
