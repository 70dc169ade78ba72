"""Online models that predict the next values of a stream. They import only NumPy."""

from ctrs._native import (
    MAX_CHANNELS,
    MAX_HORIZON,
    MAX_INPUTS,
    RLS,
    ContextTree,
    Detection,
    Detector,
    Forecaster,
    MultivariateDetector,
    StreamModel,
    _register_python_objects,
)
from ctrs.streams import arrays, channels, indexes
from ctrs.streams.results import Cell, Forecast, MultivariateDetection

# The native module looks up these converters and result classes by `__name__`.
_register_python_objects(
    arrays.convert_value,
    arrays.convert_series,
    arrays.convert_input_row,
    arrays.convert_input_table,
    indexes.align_inputs,
    channels.convert_channels,
    Cell,
    Forecast,
    MultivariateDetection,
)

__all__ = [
    "MAX_CHANNELS",
    "MAX_HORIZON",
    "MAX_INPUTS",
    "RLS",
    "Cell",
    "ContextTree",
    "Detection",
    "Detector",
    "Forecast",
    "Forecaster",
    "MultivariateDetection",
    "MultivariateDetector",
    "StreamModel",
]
