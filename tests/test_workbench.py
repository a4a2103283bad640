"The workbench's history and routes, without a browser."

import io
import shutil
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from synthetic_workbench import AWKWARD, colours, path_of, same_model
from test_commands import hicem

from hicem import HiCEMClassifier, load
from hicem.estimator.editing import Naming
from hicem.project.attaching import attach_examples
from hicem.project.holdings import Places
from hicem.project.project import Project
from hicem.workbench import open_workbench
from hicem.workbench.app import Bench, create_app
from hicem.workbench.exhibits import UPLOAD_BYTES

OWN = {"Origin": "http://localhost"}


class Client:
    def __init__(self, folder, image_folder=None, models=None):
        self.project = Project(folder, Places(models, device="cpu", image_folder=image_folder))
        bench = Bench(self.project, folder.with_name(f"{folder.name} downloads"))
        self.app, self.root = create_app(bench).test_client(), f"/{bench.token}"

    @property
    def summaries(self):
        return self.get("/api/state")["summaries"]

    @property
    def colours(self):
        return colours(self.project.holdings.keys[:160])

    def send(self, method, route, **options):
        return self.app.open(self.root + route, method=method, **options)

    def get(self, route, status=200, **query):
        answer = self.send("GET", route, query_string=query)
        assert answer.status_code == status, answer.text
        return answer.json if answer.is_json else answer.data

    def post(self, route, status=200, **body):
        answer = self.send("POST", route, json=body, headers=OWN)
        assert answer.status_code == status, answer.text
        return answer.json

    def edit(self, action, status=200, **details):
        return self.post(
            "/api/edits", status, action=action, **{"revision": self.get("/api/state")["revision"]} | details
        )

    def export(self, name):
        self.post(f"/api/exports/{name}")
        return io.BytesIO(self.get(f"/api/exports/{name}"))


@pytest.fixture
def client(swatch_model):
    return Client(swatch_model)


def test_a_refit_serves_names_given_meanwhile_but_not_other_labels(client, swatch_model):
    project, red = client.project, path_of(swatch_model, "red")
    client.edit("merge", paths=[red, path_of(swatch_model, "green")], name="both")
    refitted = (model := load(swatch_model)).refit(project.holdings.features, model.source_["classes"])
    client.edit("rename", path="warm/both", name="apples")
    client.edit("split", path="warm/apples", n=2)
    project.adopt(refitted)
    assert client.get("/api/state")["behind"] == 1
    state = client.edit("undo")
    table = pd.read_csv(io.StringIO(hicem("predict", swatch_model, swatch_model.parent / "photos").stdout))
    assert not state["behind"] and client.get("/api/state")["revision"] == state["revision"]
    assert set(colours(table.query("fine == 'warm/apples'").iloc[:, 0])) == {"red", "green"}
    (move,) = state["report"]["moved"]
    assert len(move["examples"]) == 43 and state["report"]["after"]["corrected"] == 1

    client.edit("restore")
    client.edit("drop", paths=[red])
    for _ in range(4):
        client.edit("undo")
    client.edit("drop", paths=[red])
    with pytest.raises(ValueError, match="since been undone"):
        project.adopt(refitted)


def test_commands_and_python_join_the_history_of_an_open_workbench(client, swatch_model):
    first = load(swatch_model)
    hicem("merge", swatch_model, "warm/1", "warm/2", "--name", "both")
    client.edit("split", path="cold", n=2)  # and not retrained
    hicem("rename", swatch_model, "both=two")
    assert {"warm/two", "cold/2"} <= set(load(swatch_model).hierarchy_.paths)
    load(swatch_model).rename({"warm/two": "mine"}).save(swatch_model)

    assert client.summaries[1:] == ["hicem merge", "Split cold into 2", "hicem rename", "Saved from Python"]
    assert load(swatch_model).source_["held_back"]["concepts"] is None
    client.edit("restore")
    assert same_model(restored := load(swatch_model), first, client.project.holdings.features)
    assert restored.source_ == first.source_


def test_a_new_fit_starts_a_new_history_and_an_open_workbench_says_so(client, swatch_model):
    refit = "fit", swatch_model.parent / "photos", "--backbone", "pixels", "--max-epochs", 1, "--no-names"
    seen = client.edit("drop", paths=["warm/1"])["revision"]
    printed = hicem(*refit, "--out", swatch_model, "--overwrite", "--discard-edits").stdout
    assert printed.endswith(f"hicem workbench {swatch_model}\n")
    assert "Open it again" in client.post("/api/edits", 400, action="undo", revision=seen)["error"]
    assert Client(swatch_model).summaries == ["As first fitted"]


def test_a_stale_edit_is_refused_with_the_reason(client):
    seen = client.get("/api/state")["revision"]
    client.edit("rename", path="warm/1", name="first")
    for action, details in {"rename": {"path": "warm/1", "name": "x"}, "undo": {}, "restore": {}}.items():
        assert "to first" in client.edit(action, 409, revision=seen, **details)["error"]
    assert len(client.summaries) == 2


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
        ({"action": "move", "rows": [*range(40)], "to": "warm/1"}, "Image train/cold/blue0.png would leave"),
        ({"action": "move", "rows": [50], "to": "warm", "name": "2"}, "There is already"),
        ({"action": "save"}, "no edit called"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(client, details, message):
    assert message in client.edit(status=400, **details)["error"]
    assert client.summaries == ["As first fitted"]


def test_a_broken_history_is_named(client, swatch_model):
    client.edit("drop", paths=["warm/1"])
    client.edit("undo")
    next(swatch_model.glob("history/000001*")).unlink()
    with pytest.raises(ValueError, match=r"000001 of .*history is missing"):
        open_workbench(swatch_model)


def test_nothing_answers_without_the_token(client, swatch_model):
    body = {"action": "drop", "paths": ["warm/1"], "revision": client.get("/api/state")["revision"]}
    for root in ("", Client(swatch_model).root, client.root[:-1], "/%C3%A9"):
        for route in ("/", "/api/state", "/pictures/small/0", "/static/main.js"):
            answer = client.app.get(root + route, follow_redirects=True)
            assert answer.status_code == 403 and client.root[1:] not in answer.text
        assert client.app.post(f"{root}/api/edits", json=body, headers=OWN).status_code == 403
    assert client.summaries == ["As first fitted"]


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
        assert client.send("GET", route, headers=headers).status_code == 403
    body = {"action": "drop", "paths": ["warm/1"], "revision": client.get("/api/state")["revision"]}
    assert client.send("POST", "/api/edits", json=body, headers=OWN | headers).status_code == 403
    assert client.send("POST", "/api/edits", json=body, headers=OWN).status_code == 200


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
        return client.send("POST", "/api/uploads", data=data, headers=OWN)

    number = upload((swatch_model.parent / "photos/test/cold/blue41.png").read_bytes()).json["id"]
    found = client.post("/api/explanations", id=number, corrections={})
    assert found["label"] == "cold" and found["truth"] is None
    assert client.colours[[own["id"] for own in found["similar"]]].tolist() == ["blue"] * 4
    assert "Cannot read that picture" in upload(b"words").json["error"]
    assert "limit of 25 MB" in upload(bytes(UPLOAD_BYTES + 1)).json["error"]
    assert (
        "exclude"
        in client.post("/api/explanations", 400, id=0, corrections={"warm": True, "cold": True})["error"]
    )


def test_names_stay_text_in_exports(client, swatch_model):
    for colour, name in {"red": AWKWARD, "green": "A?", "yellow": "a*"}.items():
        client.edit("rename", path=path_of(swatch_model, colour), name=name)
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


def test_the_exported_model_waits_for_a_retraining_and_stands_alone(client, swatch_model, tmp_path):
    client.edit("merge", paths=["warm/1", "warm/2"], name="both")
    assert "Retrain it first" in client.post("/api/exports/model.zip", 400)["error"]
    client.project.retrain()
    for name in ("model", "project"):
        ZipFile(client.export(f"{name}.zip")).extractall(tmp_path / "theirs" / name)
    shutil.rmtree(tmp_path / "photos")
    for name in ("model", "project"):
        theirs = load(tmp_path / "theirs" / name / "model")
        assert same_model(theirs, load(swatch_model), client.project.holdings.features)
    hicem("review", tmp_path / "theirs/model/model")
    assert (tmp_path / "theirs/model/model/review.html").read_text("utf-8").count("data:image/jpeg") == 36
    assert "warm/1" in {
        node["path"] for node in Client(tmp_path / "theirs/project/model").edit("undo")["nodes"]
    }


def test_an_exported_model_holds_no_text_but_its_prototypes(tmp_path):
    kinds, texts = np.arange(120) % 3, [f"secret {n}." for n in range(120)]
    features = np.random.default_rng(0).normal(size=(120, 3)) + 9 * np.eye(3)[kinds]
    classes = pd.Series(kinds // 2, [f"patient {n}" for n in range(120)])
    model = HiCEMClassifier(max_epochs=2, random_state=0).fit(features, classes)
    model.source_ = {"note": "private"}
    model.save(tmp_path / "model")
    for order in (-1, 1):  # a slip can be put right
        attach_examples(Project(tmp_path / "model"), features, texts=texts[::order])
    assert Project(tmp_path / "model").holdings.examples.texts == texts
    with ZipFile(Client(tmp_path / "model").export("model.zip")) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
        assert b"the texts of 36 prototypes" in archive.read("model/README.txt")
        archive.extractall(tmp_path / "theirs")
    assert b"patient" not in everything and b"private" not in everything
    assert features[5].tobytes() not in everything
    hicem("review", tmp_path / "theirs/model")
    page = (tmp_path / "theirs/model/review.html").read_text("utf-8")
    shown = [text for text in texts if text in page]
    assert len(shown) == 36 and [text for text in texts if text.encode() in everything] == shown


def test_swapped_pictures_keep_their_labels_and_a_replaced_one_is_named(client, swatch_model):
    client.edit("rename", path=path_of(swatch_model, "red"), name="red")
    warm = swatch_model.parent / "photos/train/warm"
    for number in range(10):
        red, green = (warm / f"{colour}{number}.png" for colour in ("red", "green"))
        contents = red.read_bytes()
        red.write_bytes(green.read_bytes())
        green.write_bytes(contents)
    with ZipFile(client.export("folders.zip")) as archive:
        names = [name for name in archive.namelist() if name.startswith("warm/red/")]
        assert [np.argmax(Image.open(archive.open(name)).getpixel((0, 0))) for name in names] == [0] * 43
    assert "20 files no longer hold" in hicem("rename", swatch_model, "red=scarlet").stderr
    labels = pd.read_csv(swatch_model / "labels.csv", index_col="image")["fine"]
    assert labels["train/warm/green3.png"] == "warm/scarlet" != labels["train/warm/red3.png"]

    Image.open(warm / "red20.png").save(warm / "red20.png", dpi=(300, 300))  # only a tag has changed
    client.export("folders.zip")
    Image.new("RGB", (12, 12)).save(warm / "red20.png")
    assert "red20.png has changed" in client.post("/api/exports/folders.zip", 400)["error"]
    assert "red20.png has changed" in hicem("review", swatch_model, status=1).stderr


def test_photographs_that_have_moved(swatch_model):
    moved = (swatch_model.parent / "photos").rename(swatch_model.parent / "elsewhere")
    lost = Client(swatch_model)
    assert lost.get("/api/state")["missing"] == 172 and lost.get("/pictures/small/0", 404)
    assert "have moved" in lost.post("/api/exports/folders.zip", 400)["error"]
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
    attach_examples(Project(tmp_path), features)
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
    client.project.retrain()
    assert len(client.get("/api/predictions")) == 240 and client.post(
        "/api/explanations", id=2, corrections={"=low": True}
    )
    assert pd.read_csv(client.export("labels.csv"))["'=low"][2] == "'=low/~odd"
    rows = ZipFile(client.export("folders.zip")).read("=low/~odd/rows.csv")
    assert pd.read_csv(io.BytesIO(rows))["row"].tolist() == [2]


@pytest.mark.parametrize(("path", "n"), [("warm", 1), ("warm", 5), ("warm/1", 2)])
def test_a_cut_shows_what_the_split_then_makes_and_changes_nothing(client, path, n):
    before = client.get("/api/state")
    shown = {node["path"]: node["size"] for node in client.get("/api/cut", path=path, n=n)}
    assert client.get("/api/state") == before and len(shown) == n
    made = {node["path"]: node["size"] for node in client.edit("split", path=path, n=n)["nodes"]}
    assert shown.items() <= made.items()
    assert sum(shown.values()) == next(node["size"] for node in before["nodes"] if node["path"] == path)


def test_a_group_that_a_person_made_can_be_split(client):
    colour = client.colours
    client.edit(
        "move", rows=np.flatnonzero(np.isin(colour, ["red", "green"])).tolist(), to="warm", name="two"
    )
    client.edit("split", path="warm/two", n=2)
    assert (
        pd.crosstab(client.project.now.model.fine_labels_["class"], colour).max(axis=1).tolist() == [40] * 4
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


def test_a_heat_map_is_refused_for_a_number_that_now_means_another_group(client):
    rows = client.get("/api/examples/all", path="warm/2")["ids"]
    others = client.get("/api/examples/all", path="warm/3")["ids"]
    client.edit("move", rows=others[1:], to="warm/2")
    client.edit("move", rows=rows, to="warm/3")
    assert "not learnt" in client.get("/pictures/heat/0", 400, path="warm/2")["error"]


def test_a_selection_that_brings_the_alike_along_leaves_its_group_standing(client):
    colour = client.colours
    client.edit("split", path="warm", n=1)
    client.edit(
        "answer", rows=np.flatnonzero(colour == "red")[:15].tolist(), to="warm", name="red", keep=True
    )
    assert ((client.project.now.model.fine_labels_["class"] == "warm/red") == (colour == "red")).all()


def test_only_classes_with_a_choice_are_asked_about(client):
    assert "blue" not in client.colours[client.get("/api/questions", n=60)]
    client.edit("split", path="warm", n=1)
    assert "blue" in client.colours[client.get("/api/questions", n=60)]


def test_a_prediction_says_what_it_differs_from_and_a_sure_one_asks_for_no_check(client):
    sure = client.post("/api/explanations", id=0, corrections={})
    assert "cold (100%)" in sure["sentence"] and sure["checkNext"] is None
    rows = client.get("/api/examples/all", path="warm/1")["ids"][:1]
    client.edit("move", rows=rows, to="warm/2")
    client.project.retrain()
    first = client.get("/api/predictions")[0]
    assert ([first["id"]], first["verdict"], first["meant"][-1], first["predicted"][-1]) == (
        rows,
        "differs",
        "2",
        "1",
    )


def test_suggesting_names_leaves_the_classes_that_have_theirs(client, monkeypatch):
    asked = []

    def suggest(model, under, **_):
        asked.append(under)
        model._state = replace(model.state_, suggestions={f"warm/{n}": ["hot"] for n in "123"})

    monkeypatch.setattr(Naming, "name_children", suggest)
    client.edit("name")
    client.edit("split", path="cold", n=2)
    client.edit("name")
    assert asked == [["warm"], ["cold"]]
