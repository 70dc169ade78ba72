"""Package structure: imports are acyclic and layered, and private names stay in their package."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "python"
BASE = {"_core", "_native", "io"}
MODELS = BASE | {"streams", "timeseries", "surrogates", "study"}
ALLOWED_IMPORTS = {
    "_core": {"_native"},
    "io": BASE,
    "streams": BASE,
    "river": BASE | {"streams"},
    "timeseries": BASE | {"streams"},
    "sktime": BASE | {"streams", "timeseries"},
    "surrogates": BASE,
    "wavelets": BASE | {"surrogates"},
    "study": BASE | {"surrogates"},
    "plot": MODELS,
    "experiments": MODELS | {"plot"},
    "cli": MODELS | {"plot", "experiments", "ctrs"},
}
# Every model implements these methods for `ctrs._core.storage`.
STORAGE_PROTOCOL = {"_to_state", "_from_state", "_upgrade"}


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {get_module_name(path): path for path in SOURCE.glob("ctrs/**/*.py")}


def find_imports(module):
    """Return the ctrs modules that `module` imports, including local and typing-only imports."""
    imported = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            imported |= {
                name if name in {*MODULES, "ctrs._native"} else node.module for name in names
            }
    return {name for name in imported if name.partition(".")[0] == "ctrs"}


def get_layer(module):
    return module.removeprefix("ctrs.").partition(".")[0]


PACKAGES = sorted(set(map(get_layer, MODULES)))


def test_import_graph_is_acyclic():
    TopologicalSorter({module: find_imports(module) for module in MODULES}).prepare()


@pytest.mark.parametrize("name", [name for name in PACKAGES if name != "ctrs"])
def test_layer_imports_only_lower_layers(name):
    violations = [
        (module, dependency)
        for module in MODULES
        if get_layer(module) == name
        for dependency in find_imports(module)
        if get_layer(dependency) not in ALLOWED_IMPORTS[name] | {name}
    ]
    assert violations == []


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def get_package(module):
    """Return the layer of `module`. The native module is the implementation of `streams`."""
    return "streams" if module == "ctrs._native" else get_layer(module)


def walk_package(package):
    """Yield `(module, node)` for every syntax node in `package`."""
    for module, path in (MODULES | {"ctrs._native": SOURCE / "ctrs/_native.pyi"}).items():
        if get_package(module) == package:
            yield from ((module, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


@cache
def find_private_definitions(package):
    names = set()
    for _, node in walk_package(package):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(attr=name, value=ast.Name(id="self" | "cls"), ctx=ast.Store())
            ):
                names.add(name)
    return set(filter(is_private, names))


@pytest.mark.parametrize("package", PACKAGES)
def test_package_uses_no_private_names_of_other_packages(package):
    # Attributes are matched by name, so one that `package` also defines is assumed to be local.
    foreign_names = set().union(*map(find_private_definitions, PACKAGES))
    foreign_names -= find_private_definitions(package) | STORAGE_PROTOCOL
    violations = []
    for module, node in walk_package(package):
        match node:
            case ast.ImportFrom(module=str(source), names=aliases) if source.startswith("ctrs."):
                is_foreign = get_package(source) != package
                names = [alias.name for alias in aliases if is_foreign and is_private(alias.name)]
            case (
                ast.Attribute(attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                    args=[_, ast.Constant(value=name), *_],
                )
            ):
                names = [name] if name in foreign_names else []
            case _:
                continue
        violations += [f"{module}:{node.lineno}: {name}" for name in names]
    assert not violations, "\n".join(violations)
