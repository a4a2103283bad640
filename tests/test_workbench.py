"The workbench's history and routes, without a browser."

import io
import json
import shutil
from copy import copy
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from synthetic_workbench import AWKWARD, colours, path_of, same_model
from test_commands import hicem

from hicem import HiCEMClassifier, load
from hicem.project.folder import attach_examples
from hicem.workbench import open_workbench
from hicem.workbench.app import Bench, create_app
from hicem.workbench.exhibits import UPLOAD_BYTES
from hicem.workbench.history import History
from hicem.workbench.session import Session

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "synthetic_a3e7893"
OWN = {"Origin": "http://localhost"}


class Client:
    def __init__(self, folder, image_folder=None):
        self.session = Session(folder)
        places = {"models": None, "cache": True, "device": "cpu", "image_folder": image_folder}
        self.http = create_app(Bench(self.session, places)).test_client()

    def get(self, route, status=200, **query):
        answer = self.http.get(route, query_string=query)
        assert answer.status_code == status, answer.text
        return answer.json if answer.is_json else answer.data

    def post(self, route, status=200, **body):
        answer = self.http.post(route, json=body, headers=OWN)
        assert answer.status_code == status, answer.text
        return answer.json

    def edit(self, action, status=200, **details):
        return self.post(
            "/api/edits", status, action=action, **{"revision": self.session.now.revision} | details
        )

    def export(self, name):
        self.post(f"/api/exports/{name}")
        return io.BytesIO(self.get(f"/api/exports/{name}"))


@pytest.fixture
def client(swatch_model):
    return Client(swatch_model)


def same_labels(first, second):
    return first.training_concepts_.equals(second.training_concepts_) and first.answers_.equals(
        second.answers_
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_edits_does_what_python_does_and_survives_reopening(client, swatch_model, seed):
    rng, features = np.random.default_rng(seed), client.session.examples.features
    line, position = [load(swatch_model)], 0  # the oracle: plain models, edited in Python
    warm = np.flatnonzero(np.array(line[0].source_["classes"]) == "warm")
    for turn in range(25):
        model, rows = copy(line[position]), rng.choice(warm, 3, replace=False).tolist()
        groups = [str(path) for path in rng.permutation(model.sub_concepts_.query("support > 9").index)]
        action, name = (
            rng.choice(["rename", "split", "merge", "drop", "move", "answer", "undo", "redo"]),
            f"n{turn}",
        )
        if action in ("undo", "redo"):
            is_possible = 0 <= (wanted := position + (1 if action == "redo" else -1)) < len(line)
            client.edit(action, 200 if is_possible else 400)
            position = wanted if is_possible else position
            continue
        if action == "split" or len(groups) < 2:
            client.edit("split", path="warm", n=(n := len(groups) + 2))
            model.split(features, "warm", n)
        elif action == "rename":
            client.edit(action, path=groups[0], name=name)
            model.rename({groups[0]: name})
        elif action == "merge":
            client.edit(action, paths=groups[:2], name=name)
            model.merge(groups[:2], name)
        elif action == "drop":
            client.edit(action, paths=groups[:1])
            model.drop(groups[0])
        elif action == "move":
            client.edit(action, rows=rows, to=groups[0])
            model.move(rows, groups[0])
        else:
            client.edit(action, rows=rows, to="warm", name=name)
            model.answer(features, dict.fromkeys(rows, f"warm/{name}"))
        if not same_labels(model, line[position]):
            line, position = [*line[: position + 1], model], position + 1
        assert same_labels(client.session.now.model, line[position])

    reopened = Session(swatch_model)
    assert (reopened.now.position, len(reopened.now.summaries)) == (position, len(line))
    for earlier in reversed(line[:position]):
        reopened.go(-1)
        assert same_labels(reopened.now.model, earlier)
    assert same_model(load(swatch_model), line[0], features)


def test_a_refit_serves_names_given_meanwhile_but_not_other_labels(client, swatch_model):
    session, red = client.session, path_of(client.session.now.model, "red")
    client.edit("merge", paths=[red, path_of(session.now.model, "green")], name="both")
    refitted = copy(session.now.model).refit(session.examples.features, session.examples.source["classes"])
    client.edit("rename", path="warm/both", name="apples")
    client.edit("split", path="warm/apples", n=2)
    session.adopt(refitted)
    assert session.now.behind == 1 and "warm/apples" in load(swatch_model).hierarchy_.paths
    assert "has not learnt" in hicem("predict", swatch_model, swatch_model.parent / "photos").stderr
    client.edit("undo")
    assert not session.now.behind
    result = hicem("predict", swatch_model, swatch_model.parent / "photos")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert "has not learnt" not in result.stderr
    assert set(colours(table.query("fine == 'warm/apples'").iloc[:, 0])) == {"red", "green"}
    (move,) = session.now.report["moved"]
    assert len(move["examples"]) == 43 and session.now.report["after"]["corrected"] == 1

    client.edit("restore")
    client.edit("drop", paths=[red])
    for _ in range(4):
        client.edit("undo")
    client.edit("drop", paths=[red])
    with pytest.raises(ValueError, match="since been undone"):
        session.adopt(refitted)


def test_commands_and_python_join_the_same_history(swatch_model):
    first = load(swatch_model)
    hicem("merge", swatch_model, "warm/1", "warm/2", "--name", "both")
    Client(swatch_model).edit("split", path="cold", n=2)  # and not retrained
    hicem("rename", swatch_model, "both=two")
    assert {"warm/two", "cold/2"} <= set(load(swatch_model).hierarchy_.paths)
    load(swatch_model).rename({"warm/two": "mine"}).save(swatch_model)

    session = Session(swatch_model)
    assert session.now.summaries[1:] == [
        "hicem merge",
        "Split cold into 2",
        "hicem rename",
        "A change made elsewhere",
    ]
    assert session.now.model.source_["held_back"]["concepts"] is None
    session.restore()
    assert same_model(restored := load(swatch_model), first, session.examples.features)
    assert restored.source_ == first.source_


def test_a_served_folder_is_left_alone_and_a_new_fit_starts_a_new_history(swatch_model):
    refit = "fit", swatch_model.parent / "photos", "--backbone", "pixels", "--max-epochs", 1, "--no-names"
    with open_workbench(swatch_model):
        for words in (("drop", swatch_model, "warm/1"), (*refit, "--out", swatch_model, "--overwrite")):
            assert "is open in a workbench" in hicem(*words, status=1).output
    hicem("drop", swatch_model, "warm/1")
    assert hicem(*refit, "--out", swatch_model, "--overwrite").stdout.endswith(
        f"hicem workbench {swatch_model}\n"
    )
    assert Session(swatch_model).now.summaries == ["As first fitted"]


def test_a_stale_edit_is_refused_with_the_reason(client):
    seen = client.get("/api/state")["revision"]
    client.edit("rename", path="warm/1", name="first")
    for action, details in {"rename": {"path": "warm/1", "name": "x"}, "undo": {}, "restore": {}}.items():
        assert "to first" in client.edit(action, 409, revision=seen, **details)["error"]
    assert len(client.session.now.summaries) == 2


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"action": "rename", "path": "warm/1", "name": " \t"}, "Give a name"),
        ({"action": "rename", "path": "warm/1", "name": "2"}, "or merge the two"),
        ({"action": "rename", "path": "warm", "name": "hot"}, "classes come from your data"),
        ({"action": "drop", "paths": ["cold"]}, "classes come from your data"),
        ({"action": "split", "path": "warm/1", "n": 10**9}, "too few different examples"),
        ({"action": "split", "path": "warm/1", "n": "2"}, "needs 'n'"),
        ({"action": "merge", "paths": ["warm/1"], "name": "x"}, "two or more"),
        ({"action": "move", "rows": [160], "to": "warm/1"}, "no training row 160"),
        ({"action": "move", "rows": [0], "to": "warm/1"}, "train/cold/blue0.png cannot be"),
        ({"action": "save"}, "no edit called"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(client, details, message):
    assert message in client.edit(status=400, **details)["error"]
    assert client.session.now.summaries == ["As first fitted"]


def test_an_edit_that_cannot_be_written_is_not_acknowledged(client, monkeypatch):
    def full_disk(*_):
        raise OSError("No room.")

    monkeypatch.setattr("hicem.workbench.history.save_arrays", full_disk)
    assert client.edit("drop", 500, paths=["warm/1"])["error"] == "No room."
    assert "warm/1" in client.session.now.model.hierarchy_.paths


def test_a_broken_or_foreign_history_is_named(client, swatch_model):
    client.edit("drop", paths=["warm/1"])
    client.edit("undo")
    (entry := swatch_model / "history/000001.safetensors").rename(aside := swatch_model / "aside")
    with pytest.raises(ValueError, match=r"000001\.safetensors is missing"):
        Session(swatch_model)
    aside.rename(entry)
    features = np.random.default_rng(0).normal(size=(30, 2))
    HiCEMClassifier(max_epochs=1, depth=0).fit(features, np.arange(30) % 2).save(swatch_model)
    with pytest.raises(ValueError, match="a model with other examples"):
        open_workbench(swatch_model, features)


def test_version_1_of_the_history_opens(tmp_path):
    history = History(shutil.copytree(FIXTURES / "synthetic_history_v1", tmp_path / "model"))
    then = json.loads((FIXTURES / "synthetic_history_v1/expected.json").read_bytes())
    states = [history.state(position) for position in range(len(history.steps))]
    assert (history.position, [step.summary for step in history.steps]) == (
        then["position"],
        then["summaries"],
    )
    assert [[*state.tree.hierarchy.paths] for state in states] == then["paths"]
    assert [(state.tree.labels == 1).sum(0).tolist() for state in states] == then["supports"]
    assert [state.network is not None for state in states] == then["trained"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.invalid:8765", "Origin": "http://rebound.invalid:8765"},
        {"Host": "localhost.rebound.invalid"},
        {"Origin": "http://localhost:8888"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_edit(client, headers):
    for route in ("/api/state", "/pictures/small/0", "/api/exports/labels.csv"):
        assert client.http.get(route, headers=headers).status_code == 403
    body = {"action": "drop", "paths": ["warm/1"], "revision": client.session.now.revision}
    assert client.http.post("/api/edits", json=body, headers=OWN | headers).status_code == 403
    assert client.http.post("/api/edits", json=body, headers=OWN).status_code == 200


def test_only_the_models_pictures_are_served(client):
    keys = pd.Series([card["title"] for card in client.post("/api/cards", ids=[*range(172)], columns=[])])
    for number in keys.index[keys.str.contains("red1.png|red41.png")]:  # one was held back
        assert Image.open(io.BytesIO(client.get(f"/pictures/large/{number}"))).getpixel((5, 5))[0] > 190
    for route in (
        "/pictures/small/172",
        "/pictures/small/-1",
        "/static/..%2Fapp.py",
        "/api/exports/model.json",
    ):
        client.get(route, 404)


def test_uploads_are_read_or_refused_with_a_reason(client, swatch_model):
    def upload(data):
        return client.http.post("/api/uploads", data=data, headers=OWN)

    number = upload((swatch_model.parent / "photos/test/cold/blue41.png").read_bytes()).json["id"]
    found = client.post("/api/explanations", id=number, corrections={})
    assert found["classes"][0][0] == "cold" and found["truth"] is None
    assert "Cannot read that picture" in upload(b"words").json["error"]
    assert "limit of 25 MB" in upload(bytes(UPLOAD_BYTES + 1)).json["error"]
    assert (
        "exclude"
        in client.post("/api/explanations", 400, id=0, corrections={"warm": True, "cold": True})["error"]
    )


def test_names_stay_text_in_exports(client, swatch_model):
    for colour, name in {"red": AWKWARD, "green": "A?", "yellow": "a*"}.items():
        client.edit("rename", path=path_of(client.session.now.model, colour), name=name)
    table = pd.read_csv(client.export("labels.csv"))
    assert table.equals(pd.read_csv(swatch_model / "labels.csv")) and len(table) == 172
    with ZipFile(client.export("folders.zip")) as archive:
        files = pd.Series(archive.namelist()[1:])
        assert (
            archive.read("cold/blue3.png")
            == (swatch_model.parent / "photos/train/cold/blue3.png").read_bytes()
        )
    folders = files.str.rpartition("/")[0]
    assert pd.crosstab(folders.str.lower(), colours(files)).max().tolist() == [43] * 4
    assert folders.str.lower().nunique() == 4 and folders.str.fullmatch(r"cold|warm/[^./<>?*][^/<>?*]*").all()
    hicem("review", swatch_model)
    assert "\\/" not in (swatch_model / "review.html").read_text("utf-8")


def test_the_exported_model_waits_for_a_retraining_and_stands_alone(client, tmp_path):
    client.edit("merge", paths=["warm/1", "warm/2"], name="both")
    assert "Retrain it first" in client.post("/api/exports/model.zip", 400)["error"]
    assert pd.read_csv(client.export("labels.csv"))["fine"].isna().sum() == 12  # those held back
    client.session.retrain()
    ZipFile(client.export("model.zip")).extractall(tmp_path / "theirs")
    theirs = Session(tmp_path / "theirs/model")
    assert same_model(theirs.now.model, client.session.now.model, theirs.examples.features)


def test_photographs_that_have_moved(swatch_model):
    moved = (swatch_model.parent / "photos").rename(swatch_model.parent / "elsewhere")
    lost = Client(swatch_model)
    assert lost.get("/api/state")["missing"] == 172 and lost.get("/pictures/small/0", 404)
    assert "--image-folder" in lost.post("/api/exports/folders.zip", 400)["error"]
    lost.edit("split", path="cold", n=2)
    found = Client(swatch_model, moved)
    assert found.get("/api/state")["missing"] == 0 and found.get("/pictures/small/171")


def test_a_model_of_numbers_with_concepts_from_python(tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(240) % 4
    features = pd.DataFrame(rng.normal(size=(240, 4)) + 9 * np.eye(4)[kinds], columns=[*"abcd"])
    concepts = pd.DataFrame({"=low": kinds < 2, "never": kinds > 9})
    HiCEMClassifier(sides="both", max_epochs=15, random_state=0).fit(features, kinds, concepts=concepts).save(
        tmp_path
    )
    with pytest.raises(ValueError, match="lacks its training features"):
        open_workbench(tmp_path)
    with pytest.raises(ValueError, match="Give the 240"):
        open_workbench(tmp_path, features[:9])
    attach_examples(tmp_path, features, None, None, None)
    client = Client(tmp_path)
    nodes = client.get("/api/state")["nodes"]
    assert any(not node["positive"] for node in nodes)
    for node in nodes:
        shown = {
            order: client.get(f"/api/examples/{order}", path=node["path"])
            for order in ("all", "borderline", "typical")
        }
        assert len(shown["all"]["ids"]) == node["size"] and {*shown["borderline"]["ids"]} <= {
            *shown["all"]["ids"]
        }
    assert client.get("/api/map", path="never") == [] and len(client.get("/api/map", path="=low/~1")) == 120
    (card,) = client.post("/api/cards", ids=[5], columns=[1])
    assert card["cells"] == [["b", features["b"][5]]]
    client.edit("move", rows=[2], to="=low", positive=False, name="odd")
    client.session.retrain()
    assert len(client.get("/api/predictions")) == 240 and client.post(
        "/api/explanations", id=2, corrections={"=low": True}
    )
    assert pd.read_csv(client.export("labels.csv"))["'=low"][2] == "'=low/~odd"
    rows = ZipFile(client.export("folders.zip")).read("=low/~odd/rows.csv")
    assert pd.read_csv(io.BytesIO(rows))["row"].tolist() == [2]


def test_a_model_saved_from_python_is_never_overwritten(client, swatch_model):
    first = load(swatch_model)
    client.edit("rename", path="warm/1", name="x")
    client.edit("drop", paths=["warm/2"])
    first.save(swatch_model)  # while it is open, and equal to an earlier step
    assert "change made elsewhere" in client.edit("rename", 409, path="warm/3", name="y")["error"]
    assert "Undo restores" in client.session.notes[0]
    assert Session(swatch_model).now.model.hierarchy_ == load(swatch_model).hierarchy_ == first.hierarchy_


def test_a_group_that_a_person_made_can_be_split(client):
    colour = colours(client.session.examples.source["images"])
    client.edit(
        "move", rows=np.flatnonzero(np.isin(colour, ["red", "green"])).tolist(), to="warm", name="two"
    )
    client.edit("split", path="warm/two", n=2)
    assert (
        pd.crosstab(client.session.now.model.fine_labels_["class"], colour).max(axis=1).tolist() == [40] * 4
    )


def test_a_chosen_name_is_no_guess_even_if_it_is_a_number(client, swatch_model):
    client.edit("rename", path="warm/1", name="2019")
    client.edit("rename", path="warm/2", name="2")
    nodes = Client(swatch_model).get("/api/state")["nodes"]
    assert [node["path"] for node in nodes if node["provisional"]] == ["warm/3"]


def test_only_the_changed_cells_of_an_export_are_answers(client, swatch_model):
    client.edit("merge", paths=["warm/1", "warm/2"], name="old")
    table = pd.read_csv(client.export("labels.csv"), index_col="image")
    client.edit("rename", path="warm/old", name="new")
    table.loc["train/cold/blue0.png", "fine"] = "cold/odd"
    table.to_csv(answers := swatch_model.parent / "answers.csv")
    hicem("answer", swatch_model, answers)
    assert load(swatch_model).answers_.tolist() == ["cold/odd"]


def test_a_locked_table_does_not_hold_the_model_back(client, swatch_model, monkeypatch):
    def locked(*_):
        raise PermissionError

    monkeypatch.setattr("hicem.workbench.session.save_labels", locked)
    assert "Close it" in client.edit("rename", path="warm/1", name="x")["notes"][0]
    assert "warm/x" in load(swatch_model).hierarchy_.paths


def test_a_heat_map_is_refused_for_a_number_that_now_means_another_group(client):
    rows = client.get("/api/examples/all", path="warm/2")["ids"]
    others = client.get("/api/examples/all", path="warm/3")["ids"]
    client.edit("move", rows=others[1:], to="warm/2")
    client.edit("move", rows=rows, to="warm/3")
    assert "not learnt" in client.get("/pictures/heat/0", 400, path="warm/2")["error"]


def test_models_of_the_first_release(tmp_path):
    numbers, pixels = (
        shutil.copytree(RELEASED / name, tmp_path / name) for name in ("fit_numbers", "fit_pixels")
    )
    (numbers / "labels.csv").write_text("my own")
    hicem("rename", numbers, "warm/1=red")
    assert (numbers / "labels.csv").read_text() == "my own"
    with open_workbench(pixels, image_folder=RELEASED / "swatches"):
        assert "is open in a workbench" in hicem("rename", pixels, "warm/1=red", status=1).output


def test_a_selection_that_brings_the_alike_along_leaves_its_group_standing(client):
    colour = colours(client.session.examples.source["images"])
    client.edit("split", path="warm", n=1)
    client.edit(
        "answer", rows=np.flatnonzero(colour == "red")[:15].tolist(), to="warm", name="red", keep=True
    )
    assert ((client.session.now.model.fine_labels_["class"] == "warm/red") == (colour == "red")).all()
