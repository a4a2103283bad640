"The workbench as a process: killed at the worst moments, and started again."

import json
import socket
import time
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import psutil
import pytest
from bs4 import BeautifulSoup
from synthetic_workbench import same_model, served
from test_commands import hicem

from hicem import load
from hicem.project.project import Project
from hicem.workbench import open_workbench


def call(address, route, **body):
    headers = {"Origin": address.rsplit("/", 2)[0], "Content-Type": "application/json"}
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


DIE_IN_THE_THIRD_ENTRY = """
import os
replace = os.replace
os.replace = lambda a, b: os._exit(9) if "000003-" in str(b) else replace(a, b)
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
    features = Project(swatch_model).holdings.features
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
    port = urlsplit(open_workbench(swatch_model).address).port
    with open_workbench(swatch_model, port=port) as again:  # a cell run twice
        assert urlsplit(again.address).port == port and call(again.address, "state")["position"] == 0


def test_jupyters_proxy_is_used_and_let_in_only_where_it_is_installed(swatch_model, monkeypatch):
    def status(workbench, **changes):
        "Of an edit, with the headers that jupyter-server-proxy passes on."
        headers = {"Host": "hub.invalid", "Origin": "https://hub.invalid", "X-ProxyContextPath": "/proxy/1"}
        try:
            with urlopen(
                Request(f"{workbench.address}api/retraining/cancel", b"", headers | changes)
            ) as answer:
                return answer.status
        except HTTPError as refusal:
            return refusal.code

    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ann/")
    for is_installed in (False, True):
        monkeypatch.setattr("hicem.workbench.server.find_spec", lambda _, found=is_installed: found)
        with open_workbench(swatch_model) as workbench:
            shown, own = BeautifulSoup(workbench._repr_html_(), "html.parser"), urlsplit(workbench.address)
            proxied = f"/user/ann/proxy/{own.port}{own.path}"
            assert shown.iframe["src"] == (proxied if is_installed else workbench.address)
            assert ("jupyter-server-proxy" in shown.text) != is_installed
            assert status(workbench) == (200 if is_installed else 403)
            assert status(workbench, Origin="https://other.invalid") == 403
