"""Run every doctest, including those of the native classes."""

import doctest
import pkgutil
from importlib import import_module
from importlib.util import find_spec

import pytest
from matplotlib import pyplot

import ctrs

MODULES = [module.name for module in pkgutil.walk_packages(ctrs.__path__, "ctrs.")]
# sktime caps NumPy and pandas below their latest releases, so it has a separate environment.
EXCLUDED_MODULES = set() if find_spec("sktime") else {"ctrs.sktime"}
EXAMPLES = {
    test.name: test
    for name in MODULES
    if not name.endswith("__main__") and name not in EXCLUDED_MODULES
    for test in doctest.DocTestFinder().find(import_module(name))
    if test.examples
}


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_doctest_passes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed = runner.run(EXAMPLES[name], out=report.append).failed
    pyplot.close("all")
    assert not failed, "".join(report)
