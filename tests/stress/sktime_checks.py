"""All of sktime's estimator checks: `python tests/stress/sktime_checks.py`."""

from sktime.utils.estimator_checks import check_estimator

from ctrs.sktime import Forecaster

if __name__ == "__main__":
    passed = check_estimator(Forecaster, raise_exceptions=True, verbose=False)
    print(f"sktime: {len(passed):,} checks passed")
