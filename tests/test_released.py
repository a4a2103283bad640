"""A program written against a release still finds every name, argument and option that it used."""

import inspect
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest

from hicem._released import aliases
from hicem.cli.main import main

RELEASES = [json.loads(path.read_bytes()) for path in Path(__file__).parent.glob("fixtures/released-*.json")]
MODULES = [pytest.param(*entry, id=entry[0]) for release in RELEASES for entry in release["modules"].items()]
COMMANDS = [entry for release in RELEASES for entry in release["commands"].items()]


def argument_faults(function, released):
    "A released name that starts with * was not positional."
    parameters = inspect.signature(getattr(function, "py_func", function)).parameters
    positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names, in_order = [name.lstrip("*") for name in released], [name for name in released if name[0] != "*"]
    faults = [f"lost {name}" for name in names if name not in parameters]
    if positional[: len(in_order)] != in_order:
        faults.append(f"takes {positional}, not {in_order}")
    new = [p for p in parameters.values() if p.name not in names and p.default is p.empty]
    return faults + [f"now needs {p.name}" for p in new if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def faults_of(found, released):
    if released.get("arguments"):
        yield from argument_faults(found, released["arguments"])
    for member, arguments in released.get("members", {}).items():
        if not hasattr(found, member):
            yield f"lost {member}"
        elif arguments is not None:
            yield from (f"{member} {fault}" for fault in argument_faults(getattr(found, member), arguments))


@pytest.mark.parametrize(("module", "names"), MODULES)
def test_every_released_name_is_there_with_its_arguments(module, names):
    today = import_module(module)
    faults = {name: list(faults_of(getattr(today, name), released)) for name, released in names.items()}
    assert {name: found for name, found in faults.items() if found} == {}
    assert set(names) <= set(today.__all__)  # for `import *`


@pytest.mark.parametrize(
    "today", [lambda a: 0, lambda b, a, c: 0, lambda a, b, c, d: 0, lambda a, *, b, c: 0, lambda a, b, e=0: 0]
)
def test_a_broken_signature_is_noticed(today):
    assert argument_faults(today, ["a", "b", "*c"])
    assert not argument_faults(lambda a, b, d=0, *, c: 0, ["a", "b", "*c"])


@pytest.mark.parametrize(("words", "options"), COMMANDS)
def test_every_released_command_keeps_its_options(words, options):
    command = main
    for word in words.split()[1:]:
        command = command.get_command(click.Context(command), word)
    assert set(options) <= {option for parameter in command.params for option in parameter.opts}


def test_the_table_holds_only_what_was_released_and_has_moved():
    released = {
        (aliases.MODULES.get(name := module.removeprefix("hicem."), name), member)
        for release in RELEASES
        for module, members in release["modules"].items()
        for member in members
    }
    assert set(aliases.MODULES.values()) <= {module for module, _ in released}
    assert {(module, name) for module, names in aliases.NAMES.items() for name in names} <= released


@pytest.mark.parametrize(
    "program",
    [
        "import hicem.storage; assert hicem.storage is hicem.support.storage",
        "from hicem import cluster; cluster.connect",
        "from hicem.paper import plan; plan.make_plan",
        "from hicem.paper.tables import *; all_results, comparison, results_table",
    ],
)
def test_each_way_of_importing_works_as_a_programs_first_line(program):
    subprocess.run([sys.executable, "-W", "error::ImportWarning", "-c", program], check=True)


def test_a_moved_script_runs_under_its_released_name(tmp_path):
    command = [sys.executable, "-m", "hicem.paper.publish", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "holds no finished run" in result.stderr
