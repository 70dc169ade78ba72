"""The models that a study accepts, and the selection of their acquisition functions."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.base import clone

from ctrs._core import limits
from ctrs._core.validation import Sample
from ctrs.study.acquisition.base import Acquisition
from ctrs.study.acquisition.gp import KrigingAcquisition
from ctrs.study.acquisition.wavelets import WaveletAcquisition
from ctrs.study.config import StudyConfig
from ctrs.study.goal import Goal
from ctrs.study.records import Run
from ctrs.surrogates.gp import Cokriging, Kriging
from ctrs.surrogates.wavelets import MultiFidelityWavelet, WaveletRegressor

type Surrogate = Cokriging | Kriging | MultiFidelityWavelet | WaveletRegressor

_MODEL_CLASSES: dict[str, Any] = {
    model_class.__name__: model_class
    for model_class in (Cokriging, Kriging, MultiFidelityWavelet, WaveletRegressor)
}


@runtime_checkable
class CustomModel(Protocol):
    """A scikit-learn estimator that supplies its own acquisition function."""

    def create_acquisition(self) -> Acquisition: ...


def clone_model(model: Any) -> Any:
    """Return an unfitted clone of `model`, so that the study never mutates the original."""
    is_supported = isinstance(model, (*_MODEL_CLASSES.values(), CustomModel))
    if isinstance(model, type) or not is_supported:
        raise TypeError(
            "model must be a surrogate, such as ctrs.Cokriging(), or an estimator with a "
            f"create_acquisition() method; got {model!r}"
        )
    return clone(model)


def create_acquisition(model: Any, config: StudyConfig, goal: Goal) -> Acquisition:
    """Return the acquisition function for `model`, validated against `config` and `goal`."""
    space, acquisition = config.space, _select_acquisition(model)
    if not isinstance(acquisition, KrigingAcquisition) and (
        goal.constraints or len(goal.names) > 1
    ):
        raise ValueError("constraints and several objectives need ctrs.Cokriging or ctrs.Kriging")
    if isinstance(acquisition, WaveletAcquisition) and goal.thresholds:
        raise ValueError("a Contour goal needs a kriging model; wavelets can only explore")
    if isinstance(acquisition, WaveletAcquisition) and space.categorical_mask.any():
        raise ValueError("wavelet models do not support categorical variables: use ctrs.Cokriging")
    input_count = space.compute_features(np.full((1, len(space.names)), 0.5)).shape[1]
    if isinstance(acquisition, KrigingAcquisition) and input_count > limits.KRIGING_MAX_INPUTS:
        raise ValueError(
            f"the variables give {input_count:,} inputs after one-hot encoding; "
            f"the limit is {limits.KRIGING_MAX_INPUTS}"
        )
    acquisition.check(
        "explore" if goal.exploring else "minimize", len(space.names), config.highest_level + 1
    )
    return acquisition


def _select_acquisition(model: Any) -> Acquisition:
    if isinstance(model, CustomModel):
        return model.create_acquisition()
    if isinstance(model, MultiFidelityWavelet | WaveletRegressor):
        return WaveletAcquisition(model)
    return KrigingAcquisition(model)


def check_model_capacity(model: Any, goal: Goal, trial_count: int) -> None:
    """Raise `ValueError` if `model_` cannot be fitted to `trial_count` highest-fidelity trials."""
    if isinstance(model, Cokriging | Kriging | None) and not isinstance(model, CustomModel):
        max_count = int(limits.KRIGING_MAX_LINKED_SAMPLES / len(goal.names) ** 0.5)
        label = "high-fidelity trials, imported or within the budget"
        limits.check_sizes("kriging", (label, trial_count, max_count))


def build_samples(runs: list[Run], config: StudyConfig, goal: Goal) -> list[Sample]:
    """Return the training data of each level, with the user's input and output names."""
    from pandas import DataFrame, Series

    space, levels = config.space, []
    for level in range(len(config.costs)):
        level_runs = [run for run in runs if run.level == level]
        X: Any = np.reshape([run.x for run in level_runs], (-1, len(space.names)))
        if config.form != "list":
            X = DataFrame(X, columns=list(space.names))
            for index in np.flatnonzero(space.categorical_mask):
                X[space.names[index]] = [str(run.values[index]) for run in level_runs]
            X = X.iloc[:, space.modelled_indices]
        Y = np.reshape([goal.to_row(run.outputs) for run in level_runs], (-1, len(goal.names)))
        y: Any = DataFrame(Y, columns=list(goal.names)) if len(goal.names) > 1 else Y[:, 0]
        if goal.named and y.ndim == 1:
            y = Series(y, name=goal.names[0])
        levels.append(Sample(X, y))
    return levels


def serialize_model(model: Any) -> dict[str, Any] | None:
    """Return the class name and parameters. The study refits, so fitted state is omitted."""
    if model is None:
        return None
    kind = type(model).__name__
    if type(model) is not _MODEL_CLASSES.get(kind):
        raise TypeError(f"only a study of {', '.join(_MODEL_CLASSES)} can be saved; got {kind}")
    return {"kind": kind, "settings": model.get_params()}


def deserialize_model(description: dict[str, Any] | None) -> Any:
    if description is None:
        return None
    if description["kind"] not in _MODEL_CLASSES:
        raise ValueError(f"the study has an unknown model kind {description['kind']!r}")
    return _MODEL_CLASSES[description["kind"]](**description["settings"])
