"""Rules that hold for the project as a whole."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path

import nbformat
import pytest
from check_exports import export_faults, read_modules
from conftest import QUICK
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = [path for path in sorted(ROOT.glob("nbs/**/*.ipynb")) if ".ipynb_checkpoints" not in path.parts]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("hicem/**/*.py"))
    if path.name != "_modidx.py"
}

# From the bottom up. A package may import from those below, and from its own layer if that makes no cycle.
LAYERS = [
    {"support"},
    {"hierarchy", "metrics", "_kernels"},
    {"backbones", "datasets", "kitchens", "models", "splitting"},
    {"evaluation", "explain", "naming", "training"},
    {"estimator", "paper"},
    {"inputs", "paper.run"},
    {"project"},
    {"hicem"},  # the names at the top, which it imports when they are asked for
    {"paper.show", "study", "workbench"},
    {"cli", "website"},
]
LAYER_OF = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def imported_names(source, package="hicem"):
    "The full dotted name of everything that `source` imports, by the name it is bound to."
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names)


def imported_modules(module):
    path = MODULES[module]
    names = imported_names(path.read_text("utf-8"), ".".join(path.parent.relative_to(ROOT).parts))
    return {name if name in MODULES else name.rpartition(".")[0] for _, name in names} & MODULES.keys()


def package_of(module):
    "The entry of `LAYERS` that holds `module`."
    parts = module.split(".")[1:3] or ["hicem"]
    package = ".".join(parts) if ".".join(parts) in LAYER_OF else parts[0]
    assert package in LAYER_OF, f"Give hicem.{package} a place in LAYERS."
    return package


@pytest.fixture(scope="module")
def imports():
    "Each module with each that it imports, inside functions too."
    pairs = {(user, used) for user in MODULES for used in imported_modules(user)}
    assert ("hicem.models.hicem", "hicem.hierarchy") in pairs
    return pairs


def test_imports_run_downward(imports):
    height = {module: LAYER_OF[package_of(module)] for module in MODULES}
    assert {(user, used) for user, used in imports if height[used] > height[user]} == set()


@pytest.mark.parametrize("unit", [str, package_of], ids=["modules", "packages"])
def test_no_two_import_each_other_even_through_a_third(imports, unit):
    graph = TopologicalSorter()
    for user, used in imports:
        if unit(user) != unit(used):
            graph.add(unit(user), unit(used))
    graph.prepare()  # its error names the cycle


def test_the_three_doors_share_nothing_but_that_a_command_opens_each(imports):
    doors = {"cli", "study", "workbench"}
    crossings = {(user, package_of(used)) for user, used in imports if package_of(user) in doors}
    crossings = {(user, door) for user, door in crossings if door in doors - {package_of(user)}}
    assert crossings == {("hicem.cli.study", "study"), ("hicem.cli.workbench", "workbench")}


def test_importing_the_package_loads_nothing_more_and_adds_no_finder():
    probe = (
        "import sys; finders = list(sys.meta_path); import hicem\n"
        "print(sys.meta_path == finders, *(n for n in sys.modules if n.startswith(('hicem', 'torch'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["True", "hicem"]


@pytest.mark.parametrize("package", sorted(LAYER_OF))
def test_the_quick_tier_has_a_test_of_each_package(package):
    entries = [entry.partition("::") for entry in QUICK[package]]
    files = [(path, start) for name, _, start in entries for path in ROOT.glob(f"tests/test_{name}.py")]
    assert any(f"\ndef {start or 'test'}" in path.read_text("utf-8") for path, start in files)


def test_the_pages_read_records_and_run_nothing():
    shown = [module for module in MODULES if module.startswith("hicem.paper.show.")]
    used = {name for module in shown for name in imported_modules(module)}
    assert "hicem.paper.records" in used and not any(name.startswith("hicem.paper.run") for name in used)


# Libraries are imported first, so that only hicem's own doings are measured.
IMPORT_PROBE = """
import importlib, json, logging, os, random, sys, threading, warnings
import matplotlib, numpy, torch

def state():
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "path": (list(sys.path), list(sys.meta_path)),
        "threads": (threading.active_count(), torch.get_num_threads()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "warnings": list(warnings.filters),
        "matplotlib": {key: value for key, value in dict.items(matplotlib.rcParams) if key != "backend"},
        "random": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.cuda.is_initialized()),
        "determinism": torch.are_deterministic_algorithms_enabled(),
    }

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"Importing used the network: {arguments}")

sys.addaudithook(refuse_network)
libraries, modules = json.loads(sys.argv[1])
for name in libraries:
    exec(name)
before = state()
for name in modules:
    importlib.import_module(name)
    if changed := [key for key, value in state().items() if value != before[key]]:
        raise SystemExit(f"Importing {name} changed: {changed}")
"""


def test_importing_has_no_side_effects(tmp_path):
    libraries = {
        ast.unparse(node)
        for path in MODULES.values()
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.Import | ast.ImportFrom)
        and not re.match(r"\w+ (\.|hicem\b)", ast.unparse(node))
    }
    command = [sys.executable, "-c", IMPORT_PROBE, json.dumps([sorted(libraries), list(MODULES)])]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "" and list(tmp_path.iterdir()) == []


MACHINE_PATH = re.compile(
    r"(?<![\w./])/(?:home|Users|root|work|tmp|mnt|private|var/folders)/\S*|\b[A-Z]:\\Users\\\S*|site-packages"
)


def readable_text(notebook):
    for cell in nbformat.read(notebook, 4).cells:
        yield cell.source
        for output in cell.get("outputs", []):
            yield output.get("text", "")
            yield from output.get("traceback", [])
            yield from (text for kind, text in output.get("data", {}).items() if kind.startswith("text/"))


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_notebooks_name_no_machine_path(notebook):
    assert MACHINE_PATH.findall("\n".join(readable_text(notebook))) == []


UNPICKLER = re.compile(
    r"(_?pickle|cloudpickle|dill|shelve)(\..*)?|(joblib|torch|torch\.jit)\.load|.*\.read_pickle"
)


def unpickling(source, package="hicem"):
    "The imports and calls in `source` that could run code from a file."
    imports = list(imported_names(source, package))
    found = [name for _, name in imports if UNPICKLER.fullmatch(name)]
    for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
        first, dot, rest = ast.unparse(call.func).partition(".")
        allows_pickle = any(
            k.arg == "allow_pickle" and ast.unparse(k.value) != "False" for k in call.keywords
        )
        if allows_pickle or UNPICKLER.fullmatch(dict(imports).get(first, first) + dot + rest):
            found.append(ast.unparse(call))
    return found


def test_nothing_unpickles():
    found = {
        module: unpickling(path.read_text("utf-8"), ".".join(path.parent.relative_to(ROOT).parts))
        for module, path in MODULES.items()
    }
    assert {module: uses for module, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import pickle",
        "from torch import load",
        "import torch as t; t.load(f)",
        "np.load(f, allow_pickle=True)",
    ],
)
def test_unpickling_is_noticed(source):
    assert unpickling(source)


def test_export_check_names_each_fault_and_changes_nothing(tmp_path):
    shutil.copy(ROOT / "settings.ini", tmp_path)
    (tmp_path / "nbs").mkdir()
    for name in ("edited", "intact", "lost"):
        cells = [nbformat.v4.new_code_cell(text) for text in (f"#| default_exp {name}", "#| export\nx = 1")]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"nbs/{name}.ipynb")
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    (tmp_path / "hicem/lost.py").rename(tmp_path / "hicem/orphan.py")
    (tmp_path / "hicem/edited.py").write_text("x = 2")
    before = read_modules(tmp_path)
    faults = [" ".join(fault.split()[:2]) for fault in export_faults(tmp_path)]
    assert faults == ["hicem/edited.py differs", "hicem/lost.py is", "hicem/orphan.py comes"]
    assert read_modules(tmp_path) == before


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    "Runs the Makefile in an empty project, with none of the caller's options."
    for name in ("Makefile", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    environment = {"PATH": os.environ["PATH"]}
    return lambda *words: subprocess.run(
        ["make", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def synthetic_papermill(make, tmp_path):
    "An installed environment whose papermill prints its arguments, one to a line."
    write_script(tmp_path / ".venv/bin/python", r'printf "%s\n" "$@"')
    (tmp_path / ".venv/.runnable").touch()


def test_make_passes_options_to_the_notebook_as_text(make, synthetic_papermill):
    folder = 'Ann\'s "data"; `ls`'
    result = make(
        "reproduce", "PROFILE=full", "SEEDS=0", f"DATA_DIR={folder}", "DOWNLOAD=no", "ALLOW_PARTIAL=1"
    )
    assert result.stdout.split("nbs/05_tables.ipynb\n")[1].splitlines() == [
        "runs/full/05_tables.ipynb",
        *("-p", "profile", "full"),
        *("-r", "seeds", "0"),
        *("-r", "data_dir", folder),
        *("-p", "download", "False"),
        *("-p", "allow_partial", "True"),
    ]


@pytest.mark.parametrize(("option", "message"), [("SEED=0", "no option SEED"), ("DOWNLOAD=ye", "yes or no")])
def test_make_refuses_a_mistyped_option(make, synthetic_papermill, option, message):
    result = make("reproduce", option)
    assert result.returncode != 0 and message in result.stderr and result.stdout == ""


def test_make_says_which_python_it_needs(make, tmp_path):
    result = make("test", "PYTHON=no-such-python")
    assert result.returncode != 0 and "Python 3.11" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_every_pin_installs_on_the_earliest_python_3_11():
    pins = set((ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines())
    needs = {f"{d.name}=={d.version}": d.metadata.get("Requires-Python", "") for d in distributions()}
    pinned = {pin: python for pin, python in needs.items() if pin.lower().replace("_", "-") in pins}
    assert pinned and not [pin for pin, python in pinned.items() if "3.11.0" not in SpecifierSet(python)]


def test_an_interrupted_install_starts_again(make, tmp_path):
    write_script(
        tmp_path / "synthetic-python",
        'case "$2" in\n'
        '  venv) mkdir .venv/bin && cp "$0" .venv/bin/python;;\n'
        "  pip) echo pip >> calls; [ -e online ] || { touch .venv/half-written; kill -9 $$; };;\n"
        "esac",
    )
    assert make("install", "PYTHON=./synthetic-python", "TORCH=cuda").returncode != 0
    assert (tmp_path / ".venv/half-written").exists()
    (tmp_path / "online").touch()
    for _ in range(2):
        assert make("install", "PYTHON=./synthetic-python", "TORCH=cuda").returncode == 0
    assert not (tmp_path / ".venv/half-written").exists()
    assert (tmp_path / "calls").read_text().split() == ["pip"] * 4  # killed, the packages, the tools, Blender


@pytest.mark.parametrize(("build", "index_answers"), [("cpu", True), ("cpu", False), ("cuda", True)])
def test_reproduce_installs_the_lightest_torch_and_no_tools(make, tmp_path, build, index_answers):
    write_script(
        tmp_path / "synthetic-python",
        'case "$*" in\n  *venv*) mkdir .venv/bin && cp "$0" .venv/bin/python;;\n'
        f"  *whl/cpu*) echo cpu-torch >> calls; exit {int(not index_answers)};;\n"
        '  *"pip install"*) for last; do :; done; echo "$last" >> calls;;\nesac',
    )
    result = make("reproduce", "PYTHON=./synthetic-python", f"TORCH={build}")
    assert result.returncode == 0 and ("Taking the usual one" in result.stderr) != index_answers
    assert (tmp_path / "calls").read_text().split() == ["cpu-torch"] * (build == "cpu") + [".[reproduce]"]


def test_the_library_and_its_commands_import_nothing_of_the_paper_the_study_or_dask():
    probe = "import sys, hicem.cli.fit, hicem.cli.predict; from hicem import load; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout.split()
    late = {
        "dask",
        "matplotlib",
        "numba",
        "open_clip",
        "OpenEXR",
        "seaborn",
        "timm",
    }
    assert "torch" in loaded and not (late | {"transformers"}) & set(loaded)


def test_failing_to_add_the_tools_leaves_the_environment_for_reproducing(make, tmp_path):
    script = 'case "$*" in\n  *venv*) mkdir .venv/bin && cp "$0" .venv/bin/python;;\n  *dev]) exit 1;;\nesac'
    write_script(tmp_path / "synthetic-python", script)
    assert make("install", "PYTHON=./synthetic-python").returncode != 0
    result = make("reproduce", "PYTHON=no-such-python")
    assert result.returncode == 0 and "Installing" not in result.stderr


def test_the_install_succeeds_where_blender_does_not_exist(make, tmp_path):
    script = 'case "$*" in\n  *venv*) mkdir .venv/bin && cp "$0" .venv/bin/python;;\n  *bpy) exit 1;;\nesac'
    write_script(tmp_path / "synthetic-python", script)
    result = make("install", "PYTHON=./synthetic-python")
    assert result.returncode == 0 and "Blender did not install" in result.stderr
