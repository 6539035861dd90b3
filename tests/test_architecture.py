"""The layout that docs/architecture.md describes, and what users can learn from the public names alone."""

import ast
import dataclasses
import inspect
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import agentnet_wm as wm
from tests.processes import python
from tests.synthetic import ROOT

SOURCES = {
    path.relative_to(ROOT / "agentnet_wm").as_posix(): path.read_text("utf-8")
    for path in ROOT.glob("agentnet_wm/**/*.py")
    if not path.name.startswith("__")
}
PUBLIC = {name: getattr(wm, name) for name in wm.__all__ if callable(getattr(wm, name))}
# Users get these from a function, so their constructors need no help.
MADE_BY_THE_PACKAGE = "Audit Evaluation Loader Pairs Rollouts Siblings Snapshot Stream Windows"


def package_of(path):
    return re.match(r"\w+", path)[0]


def packages_that_mention(pattern):
    return {package_of(path) for path, text in SOURCES.items() if re.search(pattern, text)}


def test_imports_point_down_the_table_in_the_manual():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Packages")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w+)", line.split("|")[1]) for line in table.splitlines() if line.startswith("| `")]
    depth = {package: number for number, row in enumerate(rows) for package in row}
    assert depth.keys() == set(map(package_of, SOURCES))
    imports = {
        (package_of(path), other)
        for path, text in SOURCES.items()
        for other in re.findall(r"(?:from|import) agentnet_wm\.(\w+)", text)
    }
    assert ("publishing", "stores") in imports
    assert {(one, other) for one, other in imports if one != other and depth[one] >= depth[other]} == set()


def test_no_modules_import_each_other_in_a_circle_even_for_types():
    imports = {
        f"agentnet_wm.{path.removesuffix('.py').replace('/', '.')}": {
            module
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.ImportFrom)
            for module in (node.module, *(f"{node.module}.{each.name}" for each in node.names))
        }
        for path, text in SOURCES.items()
    }
    assert "agentnet_wm.trees.macos" in imports["agentnet_wm.trees.nodes"]
    TopologicalSorter(imports).prepare()  # it raises, naming the circle


def test_only_what_writes_or_checks_files_knows_of_logs_parts_and_row_groups():
    storage = r"""stores\.(log|store|hub|tree|folder|objects)\b|pyarrow\.parquet|row_group|row_in_group|"part"\]"""
    assert packages_that_mention(storage) == {"core", "stores", "dataset", "publishing", "verify"}


def test_only_screens_knows_how_a_screen_is_encoded():
    assert packages_that_mention(r"screens\.(banded_png|tiled_tiff)\b|Image\.open|(?i:image\w*|\))\.save\(") == {
        "screens"
    }


def test_a_name_has_one_meaning():
    classes = (
        node.name for text in SOURCES.values() for node in ast.parse(text).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, times in Counter(classes).items() if times > 1 and not name.startswith("_")] == []
    assert [path for path, text in SOURCES.items() if re.search(rf"(?m)^({'|'.join(PUBLIC)}) = ", text)] == []


def test_importing_is_light_and_no_subpackage_hides_a_function():
    program = """
import inspect, sys, agentnet_wm as wm
print(sorted({"datasets", "numpy", "pyarrow", "ray", "s3fs", "torch", "trl"} & sys.modules.keys()))
import agentnet_wm.audit.report as r, agentnet_wm.verify.row_checks as c, agentnet_wm.collect.environments.vm as v
from agentnet_wm import audit
print([inspect.isfunction(each) for each in (audit, wm.collect, wm.verify)], audit is r.audit)
print([each.__name__.rpartition(".")[2] for each in (r, c, v)])
"""
    assert python("-c", program).stdout == "[]\n[True, True, True] True\n['report', 'row_checks', 'vm']\n"


@pytest.mark.slow
def test_a_function_that_uses_the_package_can_be_pickled_for_a_worker_or_a_cache():
    """From a checkout, `datasets` pickles the package itself, with all that its modules hold."""
    program = """
import importlib, pkgutil, cloudpickle, datasets, agentnet_wm as wm
for module in pkgutil.walk_packages(wm.__path__, "agentnet_wm."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
def rows():
    yield {"split": wm.split_of("recording-0")}
print(next(cloudpickle.loads(cloudpickle.dumps(rows))()), datasets.Dataset.from_generator(rows)[0])
"""
    assert python("-c", program).stdout == "{'split': 'test'} {'split': 'test'}\n"


def test_every_public_name_is_in_the_manual():
    manual = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    assert [name for name in wm.__all__ if f"wm.{name}" not in manual] == ["__version__"]


def own_members(kind):
    names = {name for base in kind.__mro__ if base.__module__.startswith("agentnet_wm") for name in vars(base)}
    members = (inspect.getattr_static(kind, name) for name in names if not name.startswith("_"))
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    return list(filter(inspect.isfunction, functions))


@pytest.mark.parametrize("name", PUBLIC)
def test_help_explains_every_argument_and_field_and_nothing_returns_any(name):
    value = PUBLIC[name]
    for each in [value, *own_members(value)] if inspect.isclass(value) else [value]:
        assert each.__doc__, each
        if dataclasses.is_dataclass(each):
            assert not each.__doc__.startswith(f"{name}(")  # which is what a dataclass gets by itself
            names = [field.name for field in dataclasses.fields(each)]
        elif inspect.isclass(each) and (name in MADE_BY_THE_PACKAGE.split() or issubclass(each, Exception)):
            names = []
        else:
            names = set(inspect.signature(each).parameters) - {"self"}
        assert [word for word in names if not re.search(rf"\b{word}\b", each.__doc__) and word[0] != "_"] == [], each
        if inspect.isfunction(each):
            assert not re.fullmatch(r"(typing\.)?Any", str(each.__annotations__["return"])), each
