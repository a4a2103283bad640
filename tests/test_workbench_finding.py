"The workbench's queues, audit, search and updates, on examples whose truth is known."

import io
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binomtest
from synthetic_workbench import COLOURS, add_swatches, colours
from test_commands import hicem
from test_fine_commands import synthetic_text_model  # noqa: F401 (a fixture)
from test_workbench import Client
from test_workbench_server import wait_for

from hicem import HiCEMClassifier, load
from hicem.project.attaching import attach_examples
from hicem.project.project import Project
from hicem.workbench import updating

KINDS, FLIPPED, ODD, UNLABELLED = np.arange(240) % 4, [3, 8], 21, range(200, 240)


@pytest.fixture(scope="module")
def synthetic_numbers(tmp_path_factory):
    features = np.random.default_rng(0).normal(size=(240, 5)) + 9 * np.eye(5)[KINDS]
    features[ODD, 4], classes = 15, np.array([*"aabb"], object)[KINDS]
    classes[FLIPPED], classes[UNLABELLED] = ["a", "b"], None
    folder = tmp_path_factory.mktemp("numbers")
    HiCEMClassifier(n_children=2, max_epochs=5, random_state=0).fit(features, classes).save(folder)
    attach_examples(Project(folder), features)
    return folder


@pytest.fixture
def numbers(synthetic_numbers, tmp_path):
    return Client(shutil.copytree(synthetic_numbers, tmp_path / "numbers"))


def card(client, number):
    return client.post("/api/cards", ids=[number], columns=[])[0]


def test_a_suspect_is_corrected_or_confirmed_and_either_can_be_undone(numbers):
    def suspects():
        return {own["id"]: own["suggested"] for own in numbers.get("/api/suspects")}

    assert suspects() == {3: "b", 8: "a"}
    for row in FLIPPED:
        numbers.edit("move", rows=[row], to="b", onlyClass=True)
    assert suspects() == {} and card(numbers, 3)["groups"] == card(numbers, 7)["groups"]
    assert numbers.post("/api/explanations", id=3, corrections={})["truth"] == "b"
    numbers.edit("undo")
    assert suspects() == {8: "a"} and not card(numbers, 8)["confirmed"]


def test_the_strangest_row_comes_first_until_it_is_answered(numbers):
    assert numbers.get("/api/unfamiliar")[0] == ODD
    numbers.edit("move", rows=[ODD], to="b", name="odd")
    assert ODD not in numbers.get("/api/unfamiliar") and card(numbers, ODD)["groups"] == ["b/odd"]


def test_a_class_that_is_only_predicted_is_marked_and_is_no_truth(numbers):
    cards = numbers.post("/api/cards", ids=[*range(240)], columns=[])
    assert [own["id"] for own in cards if own["predicted"]] == [*UNLABELLED]
    assert numbers.post("/api/explanations", id=200, corrections={})["truth"] is None
    assert numbers.edit("move", rows=[200], to="b/1")["predicted"] == 39
    assert not card(numbers, 200)["predicted"]


def test_the_audit_gives_wilsons_interval_and_starts_again_with_other_labels(numbers):
    said = ["right"] * 17 + ["wrong"] * 3
    labels = numbers.post("/api/audit", labels="", judgements=[])["labels"]
    numbers.edit("rename", path="a/1", name="one")
    found = numbers.post("/api/audit", labels=labels, judgements=said)
    low, high = binomtest(17, 20).proportion_ci(method="wilson")
    assert f"{low:.0%} to {high:.0%}" in found["sentence"]
    assert found["next"] == [load(numbers.project.folder).audit().rows[20]]
    numbers.edit("move", rows=[0], to="b/1")
    assert numbers.post("/api/audit", labels=labels, judgements=said)["sentence"] is None


def test_more_like_this_finds_the_same_kind_and_a_phrase_is_refused_with_the_reason(numbers, swatch_model):
    found = numbers.post("/api/search", phrase="", like=[6, 2])
    assert found[:2] == [2, 6] and set(KINDS[found[:60]]) == {2}
    assert "numbers" in numbers.post("/api/search", 400, phrase="red")["error"]
    assert "pixels" in Client(swatch_model).post("/api/search", 400, phrase="red")["error"]
    for like in ([], [240], [-1]):
        numbers.post("/api/search", 400, phrase="", like=like)


def test_a_phrase_finds_the_texts_that_say_it(synthetic_text_model, tmp_path):  # noqa: F811
    intents = np.array(["dim", "brighten", "weather"])[np.arange(90) % 3]
    texts = [f"please {own} {own} {own} {own} w{n % 40}" for n, own in enumerate(intents)]
    table = pd.DataFrame({"said": texts, "topic": np.where(intents == "weather", "outside", "lights")})
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--target", "topic", "--text", "said", "--text-model", "synthetic/bert", "--max-epochs", 1
    hicem("fit", tmp_path / "t.csv", *options, "--models", tmp_path / "models", "--out", tmp_path / "model")
    client = Client(tmp_path / "model", models=tmp_path / "models")
    found = client.post("/api/search", phrase="brighten brighten brighten")[:20]
    assert all("brighten" in own["text"] for own in client.post("/api/cards", ids=found, columns=[]))
    client.post("/api/search", 400, phrase=" ")


def start(client, path, status=200):
    revision = client.get("/api/state")["revision"]
    return client.post("/api/updating/start", status, path=str(path), revision=revision)


def outcome(client):
    wait_for(lambda: not client.get("/api/status")["updating"])
    return client.get("/api/status")["updated"]


def test_every_number_means_the_present_example_after_an_update_an_undo_and_a_command(swatch_model):
    client, photos, editions = Client(swatch_model), swatch_model.parent / "photos", []

    def check(size):
        editions.append(edition := client.get("/api/state")["edition"])
        titles = [own["title"] for own in client.post("/api/cards", ids=[*range(size + 12)], columns=[])]
        for number in (0, 35, size - 1):
            picture = Image.open(io.BytesIO(client.get(f"/pictures/small/{number}", edition=edition)))
            assert np.allclose(picture.getpixel((5, 5)), COLOURS[colours(titles)[number]], atol=30)
        assert len(client.get("/api/predictions")) == size + 12
        assert sorted(client.get("/api/unfamiliar")) == [*range(size)]
        assert len(client.get("/api/examples/borderline", path="warm")["ids"]) == 36

    check(160)
    for number in range(10):
        (photos / f"train/cold/blue{number}.png").unlink()
    start(client, photos)
    assert outcome(client)["lines"]
    check(150)
    assert client.edit("undo")["updated"] == {}
    client.get("/pictures/small/0", 404)  # its file has gone
    add_swatches(swatch_model.parent / "more/warm", "red", 5)
    client.edit("redo")
    hicem("update", swatch_model, swatch_model.parent / "more")
    check(155)
    assert len(set(editions)) == 3
    client.get("/pictures/small/0", 404, edition=editions[0])


def test_an_update_that_is_refused_or_cancelled_changes_nothing(swatch_model, monkeypatch):
    client, more, gate = Client(swatch_model), swatch_model.parent / "more", threading.Event()
    for path in ("", more):
        assert "no folder or file" in start(client, path, 400)["error"]
    more.mkdir()
    start(client, more)
    assert "more" in outcome(client)["failure"]

    add_swatches(more / "warm", "red", 5)
    update = updating.update
    monkeypatch.setattr(updating, "update", lambda *given, **named: gate.wait() and update(*given, **named))
    assert start(client, more)["updating"]
    assert "being updated" in client.edit("drop", 400, paths=["warm/1"])["error"]
    monkeypatch.setattr(threading.Thread, "join", lambda _: gate.set())  # it goes on once it is cancelled
    client.post("/api/updating/cancel")
    monkeypatch.undo()
    assert "cancelled" in outcome(client)["failure"]
    assert Client(swatch_model).summaries == client.summaries == ["As first fitted"]
