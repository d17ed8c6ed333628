"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re

import pytest

from tests.toys import ROOT, python

pytestmark = pytest.mark.quick

# Lowest first. A folder or loose module may import only from itself and from those before it.
ORDER = [
    "tfrl.version",
    "tfrl.errors",
    "tfrl.settings",
    "tfrl.ops",
    "tfrl.runtime",
    "tfrl.spaces",
    "tfrl.batches",
    "tfrl.envs",
    "tfrl.datasets",
    "tfrl.replay",
    "tfrl.networks",
    "tfrl.serving",
    "tfrl.dynamics",
    "tfrl.training",
    "tfrl.agent",
    "tfrl.estimation",
    "tfrl.forecasting",
    "tfrl.algorithms",
    "tfrl.runs",
    "tfrl.sweeps",
    "tfrl",
    "apps",
]
# Its modules read the older formats of many folders. Each counts as a part of whatever imports it.
MIGRATIONS = "tfrl.migrations"


def imports_of(source, package, modules):
    """Which of `modules` the source of a module in `package` imports, by any means, anywhere."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                inside = (f"{base}.{alias.name}" for alias in node.names)
                names = [name if name in modules else base for name in inside]
            case ast.Call() if re.search("import|require$|run_module", ast.unparse(node.func)):
                arguments = [*node.args, *(keyword.value for keyword in node.keywords)][:1]
                texts = [getattr(argument, "value", None) for argument in arguments]
                names = [
                    importlib.util.resolve_name(text, package)
                    for text in texts
                    if isinstance(text, str)
                ]
            case _:
                names = []
        yield from (name for name in names if name in modules)


def import_graph(root):
    """Each module of tfrl and apps, with those of them that it imports."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("tfrl", "apps")
        for path in sorted((root / package).rglob("*.py"))
    }
    return {
        name: set(imports_of(path.read_text(), ".".join(path.relative_to(root).parts[:-1]), paths))
        for name, path in paths.items()
    }


def layer_of(module):
    return "apps" if module.split(".")[0] == "apps" else ".".join(module.split(".")[:2])


def through_migrations(graph, module):
    """What `module` imports, with each migration replaced by what that imports in turn."""
    seen, waiting = set(), set(graph[module])
    while waiting:
        seen.add(imported := waiting.pop())
        if layer_of(imported) == MIGRATIONS:
            waiting |= graph[imported] - seen
        else:
            yield imported


def upward_imports(graph):
    return sorted(
        f"{module} imports {imported}"
        for module in graph
        if layer_of(module) != MIGRATIONS
        for imported in through_migrations(graph, module)
        if ORDER.index(layer_of(imported)) > ORDER.index(layer_of(module))
    )


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.fixture(scope="module")
def graph():
    return import_graph(ROOT)


def test_every_folder_and_loose_module_has_a_place(graph):
    assert set(map(layer_of, graph)) == {*ORDER, MIGRATIONS}


def test_no_module_imports_from_above(graph):
    assert upward_imports(graph) == []


def test_no_modules_import_each_other_in_a_circle(graph):
    assert circle_in(graph) == []


def test_the_architecture_page_lists_the_folders_in_this_order():
    page = (ROOT / "docs/architecture.md").read_text()
    listed = re.findall(r"^\| `(tfrl/\w+|apps)` \|", page, re.M)
    folders = [name.replace(".", "/") for name in ORDER if name != "tfrl"]
    assert listed == [*(each for each in folders if (ROOT / each).is_dir()), "tfrl/migrations"]


@pytest.mark.parametrize(
    "source",
    [
        "import tfrl.runs.plan",
        "import os, tfrl.runs.plan as plan",
        "from tfrl.runs import plan",
        "from tfrl.runs.plan import Plan",
        "from ...runs import plan",
        "from ...runs.plan import Plan",
        "def late():\n    from tfrl.runs import plan",
        "if TYPE_CHECKING:\n    from tfrl.runs.plan import Plan",
        "importlib.import_module('tfrl.runs.plan')",
        "importlib.import_module(name='...runs.plan', package=__package__)",
        "__import__('tfrl.runs.plan')",
        "extras.require('tfrl.runs.plan', 'extra', 'A feature')",
    ],
)
def test_every_form_of_import_is_seen_in_a_subfolder(source, tmp_path):
    files = {"tfrl/envs/python/low.py": source, "tfrl/runs/plan.py": "import tfrl.envs.python.low"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    graph = import_graph(tmp_path)
    assert upward_imports(graph) == ["tfrl.envs.python.low imports tfrl.runs.plan"]
    assert set(circle_in(graph)) == {"tfrl.envs.python.low", "tfrl.runs.plan"}


def test_a_migration_is_no_way_around_the_order():
    graph = {
        "tfrl.envs.task": {"tfrl.migrations.first"},
        "tfrl.migrations.first": {"tfrl.migrations.second", "tfrl.errors"},
        "tfrl.migrations.second": {"tfrl.runs.plan"},
    }
    assert upward_imports(graph) == ["tfrl.envs.task imports tfrl.runs.plan"]


def test_importing_tfrl_loads_no_library_for_serving_or_sweeps():
    optional = ["onnx", "optuna", "ray", "starlette", "tensorflow_serving", "uvicorn"]
    done = python("-c", f"import sys, tfrl; print(sorted(sys.modules.keys() & {optional}))")
    assert done.stdout == "[]\n", done.stderr
