"""Compare speed or accuracy with peers on one thread: `python -m benches speed streams`."""

import argparse
import os
from importlib import import_module

from benches.harness import measure_case, print_table

SUBJECTS = [
    "rust",
    "streams",
    "horizons",
    "fleet",
    "alerts",
    "multivariate_alerts",
    "gp",
    "gp_large",
    "gp_calls",
    "wavelets",
    "study",
    "designs",
    "reliability",
    "tables",
    "retail",
    "command_line",
]

GENERATOR_NAMES = {"speed": "generate_speed_cases", "accuracy": "generate_accuracy_rows"}

parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
parser.add_argument("table", choices=list(GENERATOR_NAMES))
parser.add_argument("subjects", nargs="*", default=SUBJECTS, help=", ".join(SUBJECTS))
parser.add_argument("--only", default="", help="time only the features that contain this text")
arguments = parser.parse_args()

# NumPy and polars read these at import time, so set them before importing the benchmark modules.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"
modules = [import_module(f"benches.{subject}") for subject in arguments.subjects]
generator_name = GENERATOR_NAMES[arguments.table]
results = (row for module in modules for row in getattr(module, generator_name, tuple)())
if arguments.table == "speed":
    print_table(measure_case(case) for case in results if arguments.only in case.feature)
else:
    print_table(results)
