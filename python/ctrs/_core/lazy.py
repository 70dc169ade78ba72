"""Lazy package exports, which keep `import ctrs` fast."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def create_lazy_exports(
    package: str, export_modules: Mapping[str, str], submodules: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for `package`, given each export's submodule."""
    namespace = vars(sys.modules[package])

    def import_attribute(name: str) -> Any:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in export_modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(f"{package}.{export_modules[name]}"), name)
        return namespace[name]

    return import_attribute, lambda: sorted({*namespace, *export_modules, *submodules})
