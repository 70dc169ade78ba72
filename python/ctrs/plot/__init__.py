"""Plots of models and results. Each function draws on `ax`, or new axes, and returns the axes."""

from typing import TYPE_CHECKING

from ctrs._core import lazy

if TYPE_CHECKING:
    from ctrs.plot.alerts import contributions, events
    from ctrs.plot.decomposition import components
    from ctrs.plot.forecasts import forecast
    from ctrs.plot.streams import partition
    from ctrs.plot.study import front, study_progress
    from ctrs.plot.surrogates import (
        cross_validation,
        leave_one_out,
        link,
        sensitivity,
        surrogate_slice,
    )
    from ctrs.plot.wavelets import coefficient_map, regions
else:
    __getattr__, __dir__ = lazy.create_lazy_exports(
        __name__,
        {
            "coefficient_map": "wavelets",
            "components": "decomposition",
            "contributions": "alerts",
            "cross_validation": "surrogates",
            "events": "alerts",
            "forecast": "forecasts",
            "front": "study",
            "leave_one_out": "surrogates",
            "link": "surrogates",
            "partition": "streams",
            "regions": "wavelets",
            "sensitivity": "surrogates",
            "study_progress": "study",
            "surrogate_slice": "surrogates",
        },
    )

__all__ = [
    "coefficient_map",
    "components",
    "contributions",
    "cross_validation",
    "events",
    "forecast",
    "front",
    "leave_one_out",
    "link",
    "partition",
    "regions",
    "sensitivity",
    "study_progress",
    "surrogate_slice",
]
