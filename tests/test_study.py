"""A study's questions, folder, database and pages, on synthetic sub-concepts and synthetic answers."""

import json
import re
import shutil
import socket
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from synthetic_study import N_IMAGES, hidden_fields, synthetic_image, synthetic_study, synthetic_sub_concepts

from hicem import HiCEMClassifier, load
from hicem.cli.main import main
from hicem.inputs.examples import Examples
from hicem.inputs.source import Source
from hicem.study import analysis, create_study
from hicem.study.app import create_app
from hicem.study.folder import open_study, write_study
from hicem.study.questions import IMAGE, RELATIONSHIP, SubConcept, deal, make_pairs
from hicem.study.store import Store, new_id
from hicem.support.storage import UnreadableFile


def run(*words):
    return CliRunner().invoke(main, ["study", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def study(tmp_path):
    return synthetic_study(tmp_path / "synthetic study #1?")


def join(study):
    "A client that has consented, and its id."
    client = create_app(study).test_client()
    form = hidden_fields(client.get("/").text)
    assert client.post("/consent", data=form | {"agree": "yes"}).location == "instructions"
    return client, form["id"]


def answer(client, choice="yes", **changes):
    form = hidden_fields(client.get("/question").text)
    return client.post("/answer", data=form | {"answer": choice} | changes)


def test_a_hand_is_balanced_within_its_limit_and_without_repeats(seed):
    rng = np.random.default_rng(seed)
    count, limit = int(rng.integers(2, 40)), int(rng.integers(4, 101))
    words = [f"word {n}" for n in range(200)] if seed % 2 else None
    subs = {sub.path: sub for sub in synthetic_sub_concepts(count)}
    hand = deal(make_pairs([*subs.values()], N_IMAGES, words, seed=seed), limit, [seed, 1])
    assert len({(q.name, q.parent, q.image) for q in hand}) == len(hand) <= limit
    control, experimental = (
        Counter((q.kind, q.parent or q.name) for q in hand if q.group == group)
        for group in ("control", "experimental")
    )
    assert control == experimental and {kind for kind, _ in control} == {IMAGE, RELATIONSHIP}
    for question in hand:
        sub = subs[question.sub_concept]
        if question.kind == RELATIONSHIP:
            is_child = any((s.name, s.parent) == (question.name, question.parent) for s in subs.values())
            assert is_child == (question.group == "experimental")
            assert is_child or not words or question.name in words
        elif question.group == "experimental":
            assert question.image in sub.rows and question.name == sub.name


def test_position_tells_nothing_and_control_images_are_random():
    pairs = make_pairs(synthetic_sub_concepts(30), N_IMAGES, [f"word {n}" for n in range(200)])
    hands = [deal(pairs, 100, [0, person]) for person in range(300)]
    for feature in (lambda q: q.group == "control", lambda q: q.kind == IMAGE):
        shares = np.array([[*map(feature, hand)] for hand in hands])
        assert shares.shape == (300, 100) and abs(shares.mean(0) - 0.5).max() < 0.13  # 4.5 standard errors
    halves = make_pairs(synthetic_sub_concepts(2), N_IMAGES, per_sub_concept=120)
    labelled = [control.image % 2 == q.image % 2 for q, control in halves if q.kind == IMAGE]
    assert np.mean(labelled) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("parent", "child", "others"),
    [
        ("Apple", "gala", "apples Galas"),
        ("berries", "peach", "berry peaches"),
        ("mouse", "leaves", "mice leaf"),
    ],
)
def test_a_parents_other_number_is_no_control(parent, child, others):
    pairs = make_pairs([SubConcept("a/b", child, parent, [])], 1, [*others.split(), "bus", "pears"])
    assert {control.name for _, control in pairs} == {"bus", "pears"}


def test_the_guides_reset_leaves_nothing_of_a_trial(study):
    guide = (Path(__file__).parents[1] / "nbs/guides/study.ipynb").read_text("utf-8")
    before = {*study.folder.rglob("*")}
    answer(join(study)[0])
    run("analyse", study.folder)
    assert study.answers_export.exists()
    for name in re.findall("`(.+?)`", re.search("Your own trial run.*", guide)[0]):
        shutil.rmtree(path) if (path := study.folder / name).is_dir() else path.unlink()
    assert {*study.folder.rglob("*")} == before


def test_descendants_are_no_controls_and_negative_children_no_examples():
    subs = [
        SubConcept("fruit/apple", "apple", "fruit", [0]),
        SubConcept("fruit/apple/gala", "gala", "apple", [0]),
        SubConcept("fruit/~leek", "leek", "fruit", [1], positive=False),
    ]
    pairs = make_pairs(subs, 1000, words=["Gala", "APPLE", "bus"])
    assert [(q.name, c.name) for q, c in pairs if q.parent] == [("apple", "bus"), ("gala", "bus")]
    assert [q.name for q, _ in pairs if not q.parent] == ["apple", "gala", "leek"]


def test_the_seed_fixes_the_questions(tmp_path):
    hands = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        store = Store(synthetic_study(tmp_path / name, seed=seed))
        for person in (new_id(), new_id()):
            store.enrol(person)
            hands.append([entry.question for entry in store.entries(person)])
    assert hands[:2] == hands[2:4] and hands[1] != hands[0] != hands[4]


def test_images_lose_their_metadata_and_a_failure_leaves_nothing(tmp_path):
    original, exif = BytesIO(), Image.Exif()
    exif[315] = "synthetic artist"
    Image.new("RGB", (1536, 10)).save(original, "JPEG", exif=exif, comment="synthetic remark")
    pairs = make_pairs(synthetic_sub_concepts(2), N_IMAGES, per_sub_concept=1)
    with pytest.raises(OSError):
        write_study(tmp_path / "study", pairs, lambda row: Image.open(BytesIO(b"damaged")))
    assert list(tmp_path.iterdir()) == []
    made = write_study(tmp_path / "study", pairs, lambda row: Image.open(original))
    copy = made.image_file(made.image_rows()[0]).read_bytes()
    assert b"synthetic" not in copy and Image.open(BytesIO(copy)).size == (768, 5)


def test_nothing_sent_depends_on_the_group(study, tmp_path):
    "A twin study with every group swapped must send the very same bytes."
    twin = synthetic_study(tmp_path / "twin")
    path, swap = twin.folder / "study.json", {"control": "experimental", "experimental": "control"}
    text = re.sub("control|experimental", lambda match: swap[match[0]], path.read_text())
    path.write_text(text.replace("secret-path", "another-path"))
    person, received, groups = new_id(), [], []
    for each in (study, open_study(twin.folder)):
        client = create_app(each).test_client()
        client.post("/consent", data={"id": person, "agree": "yes"})
        responses = [client.get("/instructions")]
        for position in range(1, 21):
            responses += [client.get("/question"), client.get(f"/image/{position}"), answer(client)]
        responses.append(client.get("/stop"))
        received.append([(response.status, list(response.headers), response.data) for response in responses])
        groups.append([entry.question.group for entry in Store(each).answered()])
    assert received[0] == received[1]
    assert len(groups[0]) == 20 and groups[1] == [swap[group] for group in groups[0]]


def test_only_the_current_image_is_served(study):
    client, person = join(study)
    stranger = create_app(study).test_client()
    for entry in Store(study).entries(person):
        image = client.get(f"/image/{entry.position}")
        if entry.question.kind == IMAGE:
            assert Image.open(BytesIO(image.data)).size == synthetic_image(entry.question.image).size
            assert not {"ETag", "Last-Modified", "Content-Disposition"} & {*image.headers.keys()}
        else:
            assert image.status_code == 404
        assert client.get(f"/image/{entry.position + 1}").status_code == 404
        assert stranger.get(f"/image/{entry.position}").status_code == 404
        answer(client)
    for path in (
        "study.json",
        "answers.sqlite",
        f"images/{study.image_rows()[0]}.jpg",
        "image/../study.json",
    ):
        assert client.get(f"/{path}").status_code == 404


def test_nothing_is_stored_without_consent(study):
    client = create_app(study).test_client()
    before, home = (study.folder / "answers.sqlite").read_bytes(), client.get("/")
    assert "Set-Cookie" not in home.headers
    assert client.post("/consent", data=hidden_fields(home.text)).status_code == 400
    assert client.post("/consent", data={"id": "short", "agree": "yes"}).status_code == 400
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    assert (
        client.post("/consent", data={"id": new_id(), "agree": "yes"}, headers=elsewhere).status_code == 403
    )
    assert client.post("/answer", data={"position": 1, "answer": "yes"}).status_code == 403
    assert client.post("/resume", data={"id": new_id()}).status_code == 404
    assert "Allow cookies" in client.get("/instructions").text
    assert (study.folder / "answers.sqlite").read_bytes() == before


def test_only_a_stored_answer_is_acknowledged(study):
    client, person = join(study)
    other, _ = join(study)
    for position in ("2", "0", "one", "9" * 30):
        assert answer(client, position=position).status_code == 400
    assert answer(client, "maybe").status_code == 400
    for token in ("é", hidden_fields(other.get("/question").text)["token"]):
        assert answer(client, token=token).status_code == 403
        assert client.post("/withdraw", data={"token": token}).status_code == 403
    assert Store(study).answered() == []
    assert [answer(client, choice, position=1).status_code for choice in ("no", "no", "yes")] == [
        303,
        303,
        409,
    ]
    assert [entry.answer for entry in Store(study).answered()] == ["no"]
    for entry in Store(study).entries(person)[1:]:
        assert answer(client, "same").status_code == (400 if entry.question.kind == IMAGE else 303)
        answer(client, position=entry.position)
    assert client.get("/question").location == "stop" and "20 of 20" in client.get("/stop").text


def test_no_personal_data_is_kept(study):
    client, person = create_app(study).test_client(), new_id()
    client.environ_base |= {"REMOTE_ADDR": "127.0.0.77", "HTTP_USER_AGENT": "SyntheticBrowser"}
    joined = client.post(
        "/consent", data={"id": person, "agree": "yes"}, headers={"Origin": "https://localhost"}
    )
    assert {"HttpOnly", "Secure", "SameSite=Lax"} <= {*joined.headers["Set-Cookie"].split("; ")}
    assert answer(client).status_code == 303 and run("analyse", study.folder).exit_code == 0
    stored = b"".join(path.read_bytes() for path in study.folder.rglob("*.*"))
    assert [text for text in ("127.0.0.77", "SyntheticBrowser", person) if text.encode() in stored] == []


def test_withdrawal_erases_one_persons_answers_from_the_disk(study):
    (leaver, person), (stayer, _) = join(study), join(study)
    for _ in range(20):
        answer(leaver, "not_sure")
        answer(stayer, "yes")
    run("analyse", study.folder)
    database = study.folder / "answers.sqlite"
    assert b"not_sure" in database.read_bytes() and "not_sure" in study.answers_export.read_text()
    form, cookie = hidden_fields(leaver.get("/withdraw").text), f"study-{study.identity[:8]}"
    assert leaver.get("/withdrawn").location == "stop"
    for _ in range(2):  # a double click sends the cookie twice
        leaver.set_cookie(cookie, person)
        assert "have been deleted" in leaver.post("/withdraw", data=form, follow_redirects=True).text
    assert b"not_sure" not in database.read_bytes() and not any(study.answers_export.parent.iterdir())
    assert list(study.folder.glob("answers.sqlite*")) == [database]
    assert [entry.answer for entry in Store(study).answered()] == ["yes"] * 20
    assert leaver.post("/resume", data={"id": person}).status_code == 404


def test_consenting_in_a_second_tab_makes_no_second_participant(study):
    client = create_app(study).test_client()
    for form in [hidden_fields(client.get("/").text) for _ in range(2)]:
        client.post("/consent", data=form | {"agree": "yes"})
        answer(client)
    assert [(entry.participant, entry.position) for entry in Store(study).answered()] == [(1, 1), (1, 2)]
    client.post("/withdraw", data=hidden_fields(client.get("/withdraw").text))
    assert Store(study).answered() == []


def test_only_someone_who_withdrew_is_told_that_answers_were_deleted(study):
    client, _ = join(study)
    client.post("/withdraw", data=hidden_fields(client.get("/withdraw").text))
    assert "deleted" in client.get("/withdrawn").text
    client.post("/consent", data={"id": new_id(), "agree": "yes"})
    client.post("/leave", data=hidden_fields(client.get("/stop").text))
    for visitor in (client, create_app(study).test_client()):
        assert "deleted" not in visitor.get("/withdrawn").text


def test_a_withdrawal_during_an_analysis_leaves_nothing_in_its_files(study, monkeypatch):
    (client, person), export = join(study), analysis.export
    answer(client, "not_sure")
    monkeypatch.setattr(analysis, "export", lambda *given: (Store(study).withdraw(person), export(*given)))
    run("analyse", study.folder)
    assert "not_sure" not in study.answers_export.read_text()


@pytest.mark.parametrize("path", ["/lost", "/image/99", "/a/b/c/"])
def test_a_missing_page_finds_its_style_at_any_depth(study, path):
    client = create_app(study).test_client()
    (link,) = re.findall('rel="stylesheet" href="(.*?)"', client.get(path).text)
    assert client.get(urljoin(path, link)).mimetype == "text/css"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "format version 2.*Upgrade"),
        ("PRAGMA application_id = 0", "not a hicem study's database"),
        ("UPDATE study SET identity = 'other'", "another study.json"),
    ],
)
def test_a_foreign_database_is_refused(study, statement, message):
    Store(study)
    with closing(sqlite3.connect(study.folder / "answers.sqlite", isolation_level=None)) as database:
        database.execute(statement)
    with pytest.raises(UnreadableFile, match=message):
        Store(study)


def test_a_lost_database_is_a_fault_and_not_a_fresh_start(study):
    client, _ = join(study)
    form = hidden_fields(client.get("/question").text)
    (study.folder / "answers.sqlite").unlink()
    response = client.post("/answer", data=form | {"answer": "yes"})
    assert response.status_code == 500 and "sqlite" not in response.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("study.json", None, "holds no study"),
        ("study.json", json.dumps({"format": "hicem-study", "version": 99}).encode(), "Upgrade hicem"),
        ("study.json", json.dumps({"format": "hicem-study", "version": 1}).encode(), "is damaged"),
        ("answers.sqlite", b"no database" * 20, "answers.sqlite is damaged"),
        ("consent.txt", None, "consent.txt is missing"),
        ("consent.txt", b" \n", "consent.txt is empty"),
        ("consent.txt", "Café".encode("cp1252"), "consent.txt .*UTF-8"),
        ("consent.txt", "Café".encode("utf-16-le"), "consent.txt .*UTF-8"),
        ("consent.txt", rb"{\rtf1 text}", "consent.txt .*plain text"),
        ("images/{}.jpg", None, ".jpg is missing"),
    ],
)
def test_a_faulty_folder_is_not_served(study, name, content, message):
    path = study.folder / name.format(study.image_rows()[0])
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises((OSError, ValueError), match=message):
        create_app(open_study(study.folder))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_consent_is_shown_however_its_unicode_was_saved(study, encoding):
    study.consent_file.write_text("Согласие\n\nCafé", encoding, newline="\r\n")
    home = create_app(study).test_client().get("/").text
    assert ">Согласие</p>" in home and ">Café</p>" in home


def test_a_busy_port_is_explained(study):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", study.folder, "--port", taken.getsockname()[1])
    assert result.exit_code == 1 and "Choose another --port" in result.output


@pytest.fixture(scope="module")
def synthetic_model(tmp_path_factory):
    "A folder with a model whose sub-concepts are `unnamed`, the same `named`, and a list of its images."
    folder, kinds = tmp_path_factory.mktemp("synthetic"), np.arange(160) % 4
    features = np.eye(4)[kinds] + np.random.default_rng(0).normal(0, 0.03, (160, 4))
    concepts = pd.DataFrame({"fruit": kinds < 2, "pasta": kinds >= 2})
    model = HiCEMClassifier(max_epochs=10, max_children=2, random_state=0).fit(
        features, kinds, concepts=concepts
    )
    model.save(folder / "unnamed")
    names = dict(zip(model.hierarchy_.paths[2:], ["apple", "pear", "penne"], strict=False))
    model.rename(names).save(folder / "named")
    for row in range(160):
        synthetic_image(row).save(folder / f"{row}.png")
    (folder / "images.txt").write_text("".join(f"{row}.png\r\n" for row in range(160)), "utf-8-sig")
    return folder, model


def test_a_study_of_a_fitted_model(synthetic_model, tmp_path, monkeypatch):
    folder, model = synthetic_model
    (tmp_path / "words.txt").write_text("bus\n\n moon \nApple\n")
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    result = run(
        "create", folder / "named", ".", "--images", folder / "images.txt", "--words", "../words.txt"
    )
    assert "3 of the model's 4 sub-concepts" in result.output and "consent.txt" in result.output
    assert "first 5 relationship answers are discarded" in result.output
    made, labels = open_study(tmp_path / "study"), model.training_concepts_
    assert {q.sub_concept for q, _ in made.pairs} == {"fruit/apple", "fruit/pear", "pasta/penne"}
    assert {control.name for _, control in made.pairs if control.parent == "fruit"} == {"bus", "moon"}
    assert {labels.loc[q.image, q.sub_concept] for q, _ in made.pairs if q.kind == IMAGE} == {1}
    assert all(Image.open(made.image_file(row)).width == row + 1 for row in made.image_rows())


def test_whoever_makes_a_study_is_told_which_names_are_guesses(synthetic_model, tmp_path):
    folder, model = synthetic_model[0], load(synthetic_model[0] / "named")
    model._state = replace(model.state_, suggestions={"fruit/pear": ["pear"]}, chosen=["fruit/apple"])
    model.save(tmp_path / "guessed")
    for own, told in ((folder / "named", False), (tmp_path / "guessed", True)):
        output = run("create", own, tmp_path / f"{told}", "--images", folder / "images.txt").output
        assert ("guess" in output.replace(str(tmp_path), "")) == told
    assert "1 of the 3 names in this study is a guess of the model's: fruit/pear." in output
    with pytest.warns(UserWarning, match="fruit/pear"):
        create_study(model, tmp_path / "third", images=[folder / f"{row}.png" for row in range(160)])


def test_recorded_images_are_found_after_a_move(synthetic_model, tmp_path):
    folder, _ = synthetic_model
    model = load(folder / "named")
    files = [str(tmp_path / "gone" / f"{row}.png") for row in range(160)]
    model.origin_ = Source(Examples([""] * 160, "image", files, ["any"] * 160, [*range(160)], files))
    model.save(tmp_path / "model")
    (tmp_path / "terms.txt").write_bytes("Synthetic café\r\n\r\nterms".encode("utf-8-sig"))
    words = ("create", tmp_path / "model", tmp_path / "study", "--consent", tmp_path / "terms.txt")
    assert "--images FOLDER" in run(*words).output
    assert run(*words, "--images", folder, "--per-sub-concept", 2).exit_code == 0
    home = create_app(open_study(tmp_path / "study")).test_client().get("/").text
    assert ">Synthetic café</p>" in home and ">terms</p>" in home


def test_create_says_what_is_wrong(synthetic_model, study, tmp_path):
    folder, model = synthetic_model
    listed, new = ("--images", folder / "images.txt"), tmp_path / "new"
    for words, message in (
        ((folder / "unnamed", new, *listed), "hicem rename"),
        ((folder / "named", new), "records no images"),
        ((folder / "named", study.folder, *listed), "not an empty folder"),
        ((folder / "named", new, *listed, "--questions", 101), "4<=x<=100"),
    ):
        result = run("create", *words)
        assert result.exit_code != 0 and message in result.output
    with pytest.raises(ValueError, match="1 images for 160 training rows"):
        create_study(model, new, images=[folder / "0.png"])
    with pytest.raises(ValueError, match=r"Cannot read the image .*lost\.png"):
        create_study(model, new, images=[folder / "lost.png"] * 160)
    assert not new.exists()
