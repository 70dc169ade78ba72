"""One calling convention for all stream models, so that they share the contract tests."""

import numpy as np

import ctrs


def select_arguments(model, y, X=None):
    """Return the arguments of `run`. A `MultivariateDetector` monitors `X`, or else `y`."""
    if not isinstance(model, ctrs.MultivariateDetector):
        return y, X
    return (np.reshape(y, (-1, 1)) if X is None else X,)


def stack_fields(result):
    """Return a `MultivariateDetection` as an array whose last axis has the fields."""
    flags = np.stack([result.score, result.alert, result.is_anomalous], axis=-1)
    return np.concatenate([flags, result.contributions], axis=-1)


def run_model(model, y, X=None):
    """Return the outputs of a batch, one row per step. The first is the mean or the score."""
    if isinstance(model, ctrs.MultivariateDetector):
        return stack_fields(model.run(*select_arguments(model, y, X)))
    return np.column_stack(model.run_intervals(y, X))


def query_model(model, value, x=None):
    """Return the first output of `run_model` for one step, without an update."""
    if isinstance(model, ctrs.MultivariateDetector):
        return model.score([value] if x is None else x)
    return model.predict(x)


def update_model(model, value, x=None):
    if isinstance(model, ctrs.MultivariateDetector):
        return model.update([value] if x is None else x)
    return model.update(value, x)
