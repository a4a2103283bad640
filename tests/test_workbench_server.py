"The workbench as a process: killed at the worst moments, and started again."

import json
import os
import shutil
import socket
import time
from urllib.request import Request, urlopen

import pandas as pd
import psutil
import pytest
from synthetic_workbench import same_model, served
from test_commands import hicem

from hicem import load
from hicem.workbench import open_workbench
from hicem.workbench.session import Session


def call(address, route, **body):
    headers = {"Origin": address.rstrip("/"), "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    with urlopen(Request(f"{address}api/{route}", data, headers)) as answer:
        return json.load(answer)


def edit(address, action, **details):
    return call(address, "edits", action=action, revision=call(address, "state")["revision"], **details)


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.1)
    raise TimeoutError


def killed_copies(folder, copies, monkeypatch):
    "Before each file is put in place, copy the folder: what a kill at that moment would leave."
    replace = os.replace

    def copy_first(source, target):
        if str(target).startswith(str(folder)):
            copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}")))
        replace(source, target)

    monkeypatch.setattr(os, "replace", copy_first)


def test_a_crash_before_any_write_leaves_the_old_state_or_the_new(swatch_model, monkeypatch):
    session, copies, moments = Session(swatch_model), [], []

    def edited(change):
        with session.editing("An edit") as model:
            change(model)

    actions = [
        lambda: edited(lambda model: model.rename({"warm/1": "one"})),
        lambda: edited(lambda model: model.merge(["warm/one", "warm/2"])),
        session.retrain,
        lambda: session.go(-1),
    ]
    with monkeypatch.context() as patch:
        killed_copies(swatch_model, copies, patch)
        for action in actions:
            before, first = session.now, len(copies)
            action()
            moments += [(copy, before, session.now) for copy in copies[first:]]
    assert len(moments) > 12
    for copy, before, after in moments:
        load(copy)
        now = Session(copy).now
        (expected,) = [own for own in (before, after) if own.version == now.version]
        assert now.model.training_concepts_.equals(expected.model.training_concepts_)
        assert same_model(load(copy), expected.trained, session.examples.features)
        assert set(pd.read_csv(copy / "labels.csv")["fine"]) == set(expected.trained.fine_labels_["class"])
        assert not [*copy.glob("labels-edited*"), *copy.glob("history/.*")]


DIE_IN_THE_THIRD_ENTRY = """
import os
replace = os.replace
os.replace = lambda a, b: os._exit(9) if str(b).endswith("000003.safetensors") else replace(a, b)
"""


def test_a_server_killed_in_an_edit_and_in_a_retraining_keeps_what_it_acknowledged(swatch_model):
    first = load(swatch_model)
    with served(swatch_model, prelude=DIE_IN_THE_THIRD_ENTRY) as (server, address):
        listening = [
            own.laddr.ip for own in psutil.Process(server.pid).net_connections() if own.status == "LISTEN"
        ]
        assert set(listening) == {"127.0.0.1"}
        edit(address, "rename", path="warm/1", name="one")
        acknowledged = edit(address, "merge", paths=["warm/2", "warm/3"], name="rest")
        with pytest.raises(OSError):
            edit(address, "drop", paths=["warm/one"])
        assert server.wait() == 9

    with served(swatch_model) as (server, address):
        assert call(address, "state")["nodes"] == acknowledged["nodes"]
        call(address, "retraining/start", now=True)
        (worker,) = wait_for(psutil.Process(server.pid).children)
        acknowledged = edit(address, "rename", path="warm/rest", name="others")
        wait_for(lambda: call(address, "status")["progress"]["round"])
        server.kill()
        wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert "warm/one" in load(swatch_model).hierarchy_.paths

    with open_workbench(swatch_model) as workbench:
        assert call(workbench.address, "state")["nodes"] == acknowledged["nodes"]
        call(workbench.address, "retraining/start", now=True)
        wait_for(lambda: not call(workbench.address, "status")["progress"])
        assert call(workbench.address, "status")["failure"] is None
    features = Session(swatch_model).examples.features
    first.rename({"warm/1": "one"}).merge(["warm/2", "warm/3"], "others").refit(
        features, first.source_["classes"]
    )
    assert same_model(load(swatch_model), first, features)
    assert not [*swatch_model.glob("history/.*")]


def test_a_retraining_can_be_cancelled_and_a_failure_is_told(swatch_model, monkeypatch):
    monkeypatch.setattr("hicem.workbench.retraining._PROGRAM", "while True: print([1, 2], flush=True)")
    with open_workbench(swatch_model) as workbench:
        address = workbench.address
        edit(address, "drop", paths=["warm/1"])
        assert call(address, "retraining/start", now=True)["progress"]
        state = call(address, "retraining/cancel", now=True)
        assert (state["progress"], state["failure"], state["behind"]) == (None, None, 1)
        monkeypatch.setattr("hicem.workbench.retraining._PROGRAM", "raise MemoryError('Out of memory.')")
        call(address, "retraining/start", now=True)
        assert wait_for(lambda: call(address, "status")["failure"]).endswith("Out of memory.")


def test_a_taken_port_or_a_folder_without_a_model_is_named(swatch_model, tmp_path):
    assert "holds no model.json" in hicem("workbench", tmp_path / "photos", status=1).output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Cannot listen on port {port}"
            in hicem("workbench", swatch_model, "--port", port, status=1).output
        )
    first = open_workbench(swatch_model)
    with open_workbench(
        swatch_model, port=int(first.address.split(":")[2][:-1])
    ) as again:  # a cell run twice
        assert again.address == first.address and call(again.address, "state")["position"] == 0
