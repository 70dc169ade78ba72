import multiprocessing
import os

# Small matrices are faster on one thread, and the test processes already use all cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

from hypothesis import settings
from hypothesis.internal.conjecture import providers

# Hypothesis also samples constants from the imported local modules, which would make the
# examples depend on the order of the tests and on where the package is installed.
providers._get_local_constants = providers.Constants

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.register_profile("stress", deadline=None, max_examples=1000, print_blob=True)
settings.load_profile("seeded")

# The first test that starts a process starts the shared forkserver, so this is set before any test.
multiprocessing.set_forkserver_preload(["ctrs.study", "ctrs.surrogates.gp", "tqdm.auto"])
