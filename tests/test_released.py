"""Every name, argument, member, command and option that the released user docs showed is still there."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import pytest

from hicem import HiCEM, HiCEMClassifier, Hierarchy, ObedientHiCEM
from hicem.cli.main import main

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "released-b078a78.json").read_bytes())
NAMES = [(module, name) for module, names in RELEASED["modules"].items() for name in names]


def argument_faults(function, released):
    "A released name that starts with * was not positional."
    parameters = inspect.signature(function).parameters
    positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names, in_order = [name.lstrip("*") for name in released], [name for name in released if name[0] != "*"]
    faults = [f"lost {name}" for name in names if name not in parameters]
    if positional[: len(in_order)] != in_order:
        faults.append(f"takes {positional}, not {in_order}")
    new = [p for p in parameters.values() if p.name not in names and p.default is p.empty]
    return faults + [f"now needs {p.name}" for p in new if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def has_member(owner, member):
    "On the class or one of its bases, or else on an instance."
    if hasattr(owner, member) or owner not in (HiCEM, ObedientHiCEM, HiCEMClassifier):
        return hasattr(owner, member)
    if owner is HiCEMClassifier:
        return hasattr(owner(max_epochs=1).fit(np.eye(40), np.arange(40) % 2), member)
    return hasattr(owner(Hierarchy(["a"]), 2, 2), member)


def faults_of(found, released):
    faults = argument_faults(found, released["arguments"]) if "arguments" in released else []
    for member, arguments in released.get("members", {}).items():
        if not has_member(found, member):
            faults.append(f"lost {member}")
        elif arguments is not None:
            faults += [f"{member} {fault}" for fault in argument_faults(getattr(found, member), arguments)]
    return faults


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_released_name_keeps_its_arguments_and_members(module, name):
    assert faults_of(getattr(import_module(module), name), RELEASED["modules"][module][name]) == []


@pytest.mark.parametrize(
    "today", [lambda a: 0, lambda b, a, c: 0, lambda a, b, c, d: 0, lambda a, *, b, c: 0, lambda a, b, e=0: 0]
)
def test_a_broken_signature_is_noticed(today):
    assert argument_faults(today, ["a", "b", "*c"])
    assert not argument_faults(lambda a, b, d=0, *, c: 0, ["a", "b", "*c"])


def test_a_lost_or_changed_member_is_noticed():
    members = {"swap_share": None, "gone": None, "forward": ["self", "features", "*gone"]}
    assert faults_of(ObedientHiCEM, {"members": members}) == ["lost gone", "forward lost gone"]


@pytest.mark.parametrize("words", RELEASED["commands"])
def test_a_released_command_keeps_its_options(words):
    command = main
    for word in words.split()[1:]:
        command = command.get_command(click.Context(command), word)
    options = {option for p in command.params for option in (*p.opts, *p.secondary_opts)}
    assert set(RELEASED["commands"][words]) - options == set()
