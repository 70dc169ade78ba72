"""Learning from imperfect observations: noisy streams and multi-fidelity simulations."""

from typing import TYPE_CHECKING

from ctrs._core import lazy

if TYPE_CHECKING:
    from ctrs import experiments as experiments
    from ctrs import plot as plot
    from ctrs import river as river
    from ctrs import sktime as sktime
    from ctrs import wavelets as wavelets
    from ctrs._core.storage import load, save
    from ctrs.streams import (
        RLS,
        ContextTree,
        Detection,
        Detector,
        Forecast,
        Forecaster,
        MultivariateDetection,
        MultivariateDetector,
    )
    from ctrs.streams.fleet import Fleet
    from ctrs.streams.many import run_many
    from ctrs.study import Command, Contour, LinearConstraint, Log, Space, Study, Trial
    from ctrs.surrogates.cross_validation import CrossValidation, cross_validate
    from ctrs.surrogates.gp import Cokriging, Kriging
    from ctrs.surrogates.propagation import Propagation, propagate
    from ctrs.surrogates.sobol import sensitivity
    from ctrs.surrogates.wavelets import MultiFidelityWavelet, Region, WaveletRegressor
    from ctrs.timeseries.backtesting import Backtest, backtest
    from ctrs.timeseries.detection import detect
    from ctrs.timeseries.forecasting import forecast
else:
    __getattr__, __dir__ = lazy.create_lazy_exports(
        __name__,
        {
            "Backtest": "timeseries.backtesting",
            "Cokriging": "surrogates.gp",
            "Command": "study",
            "ContextTree": "streams",
            "Contour": "study",
            "CrossValidation": "surrogates.cross_validation",
            "Detection": "streams",
            "Detector": "streams",
            "Fleet": "streams.fleet",
            "Forecast": "streams",
            "Forecaster": "streams",
            "Kriging": "surrogates.gp",
            "LinearConstraint": "study",
            "Log": "study",
            "MultiFidelityWavelet": "surrogates.wavelets",
            "MultivariateDetection": "streams",
            "MultivariateDetector": "streams",
            "Propagation": "surrogates.propagation",
            "RLS": "streams",
            "Region": "surrogates.wavelets",
            "Space": "study",
            "Study": "study",
            "Trial": "study",
            "WaveletRegressor": "surrogates.wavelets",
            "__version__": "_native",
            "backtest": "timeseries.backtesting",
            "cross_validate": "surrogates.cross_validation",
            "detect": "timeseries.detection",
            "forecast": "timeseries.forecasting",
            "load": "_core.storage",
            "propagate": "surrogates.propagation",
            "run_many": "streams.many",
            "save": "_core.storage",
            "sensitivity": "surrogates.sobol",
        },
        submodules=("experiments", "plot", "river", "sktime", "wavelets"),
    )

__all__ = [
    "RLS",
    "Backtest",
    "Cokriging",
    "Command",
    "ContextTree",
    "Contour",
    "CrossValidation",
    "Detection",
    "Detector",
    "Fleet",
    "Forecast",
    "Forecaster",
    "Kriging",
    "LinearConstraint",
    "Log",
    "MultiFidelityWavelet",
    "MultivariateDetection",
    "MultivariateDetector",
    "Propagation",
    "Region",
    "Space",
    "Study",
    "Trial",
    "WaveletRegressor",
    "backtest",
    "cross_validate",
    "detect",
    "forecast",
    "load",
    "propagate",
    "run_many",
    "save",
    "sensitivity",
]
