"A model's folder through its three doors, with kills and failed writes: it holds what was acknowledged."

import os
import shutil
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from mishaps import Forked, disturbed, fail, kill, on_a_full_disk, steps_of
from test_commands import contents, hicem
from test_workbench import Client

from hicem import HiCEMClassifier, load
from hicem.cli.main import main
from hicem.project.project import Project
from hicem.project.replacing import create
from hicem.project.saving import Saved
from hicem.workbench import open_workbench

QUICK = "--target", "kind", "--max-epochs", 1, "--children", "a=3"


def write_table(path, seed, size=72):
    kinds = np.arange(size) % 4
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(size, 4)) + 9 * np.eye(4)[kinds]).round(3)
    table.add_prefix("f").assign(kind=np.where(kinds < 3, "a", "b")).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    hicem("fit", write_table(folder / "table.csv", 0), *QUICK, "--out", folder / "model")
    table = pd.read_csv(folder / "table.csv")
    return folder / "model", table.filter(regex=r"f\d").to_numpy(), table["kind"].to_numpy(str)


@pytest.fixture
def folder(synthetic, tmp_path):
    return shutil.copytree(synthetic[0], tmp_path / "model")


def command(*words):
    if (result := CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)).exit_code:
        raise OSError(result.output)


def told(model):
    return model.hierarchy_, model.fine_labels_["class"].tolist(), model.answers_.to_dict()


def held(folder):
    "What `load` gives, provided that labels.csv says the same."
    model = load(folder)
    assert pd.read_csv(folder / "labels.csv")["fine"].tolist() == model.fine_labels_["class"].tolist()
    return told(model)


def random_edit(rng, model, folder, features, name):
    "One edit, as a call of the estimator, as a command and as a request."
    groups = [str(path) for path in rng.permutation(model.sub_concepts_.query("support > 5").index)]
    rows, to = rng.choice(np.flatnonzero(np.arange(72) % 4 < 3), 2, replace=False).tolist(), f"a/{name}"
    action = rng.choice(["rename", "merge", "drop", "move", "answer", "split"]) if groups[1:] else "split"
    pd.DataFrame({"row": np.add(rows, 2), "answer": name}).to_csv(answers := folder.with_name("answers.csv"))
    one, two, count = *[*groups, "", ""][:2], len(groups) % 3 + 2
    call, words, request = {
        "rename": (lambda m: m.rename({one: name}), [f"{one}={name}"], {"path": one, "name": name}),
        "merge": (
            lambda m: m.merge([one, two], name),
            [one, two, "--name", name],
            {"paths": [one, two], "name": name},
        ),
        "drop": (lambda m: m.drop(one), [one], {"paths": [one]}),
        "move": (
            lambda m: m.move(rows, to),
            [*np.add(rows, 2), "--to", to],
            {"rows": rows, "to": "a", "name": name},
        ),
        "answer": (
            lambda m: m.answer(features, dict.fromkeys(rows, to)),
            [answers],
            {"rows": rows, "to": "a", "name": name},
        ),
        "split": (lambda m: m.split(features, "a", count), ["a", "-n", count], {"path": "a", "n": count}),
    }[action]
    doors = [
        lambda: call(load(folder)).save(folder),
        lambda: command(action, folder, *words),
        lambda: in_workbench(folder, str(action), **request),
    ]
    return call(copy(model)), doors[rng.integers(3)]


def in_workbench(folder, action, **details):
    client = Client(folder)
    body = {"action": action, "revision": client.project.now.history.revision, **details}
    if (
        answer := client.send("POST", "/api/edits", json=body, headers={"Origin": "http://localhost"})
    ).status_code != 200:
        raise OSError(answer.text)


@pytest.mark.parametrize("seed", range(2))
def test_the_folder_is_always_a_plain_model_of_what_was_acknowledged(synthetic, folder, seed):
    rng, outcomes = np.random.default_rng(seed), set()
    line, position = [load(folder)], 0  # the oracle: models that are edited in memory, and never stored
    for turn in range(30):
        if 0 <= (there := position + rng.choice([-1, 1])) < len(line) and rng.random() < 0.3:
            after, action = (line, there), "undo" if there < position else "redo"
            work = lambda action=action: in_workbench(folder, action)  # noqa: E731
        else:
            model, work = random_edit(rng, line[position], folder, synthetic[1], f"n{turn}")
            if told(model) == told(line[position]):
                continue
            after = [*line[: position + 1], model], position + 1
        mishap = [kill, fail, lambda: None][rng.integers(3)]
        outcome = disturbed(work, folder, rng.integers(80), mishap)
        was_killed = outcome == -9
        assert was_killed or outcome == 0 or (mishap is fail and isinstance(outcome, str)), outcome
        # One that is killed between its change and its last word may have happened, but only whole.
        if outcome == 0 or (was_killed and held(folder) != told(line[position])):
            line, position = after
        assert held(folder) == told(line[position])
        outcomes.add(outcome if isinstance(outcome, int) else "failed")
    assert outcomes == {0, -9, "failed"}
    for earlier in reversed(line[:position]):
        in_workbench(folder, "undo")
        assert held(folder) == told(earlier)
    assert len(Client(folder).summaries) == len(line)


def names(folder):
    return {str(name) for name in contents(folder)}


@pytest.mark.parametrize("mishap", [kill, fail])
def test_an_overwrite_that_is_stopped_at_any_step_leaves_the_old_folder_or_the_new(folder, tmp_path, mishap):
    hicem("move", folder, 2, "--to", "mine")
    hicem("review", folder)
    hicem("fit", write_table(tmp_path / "other.csv", 1, 40), *QUICK, "--out", new := tmp_path / "new")
    before, found, expected, fitted = contents(folder), [], held(new), Project(new)
    saved = Saved(fitted.now.model, fitted.holdings.source)
    overwrite = partial(create, saved=saved, features=fitted.holdings.all_features)  # the end of `hicem fit`
    for step in range(steps_of(partial(overwrite, own := shutil.copytree(folder, tmp_path / "all")), own)):
        own = shutil.copytree(folder, tmp_path / f"at step {step}")
        outcome = disturbed(partial(overwrite, own), own, step, mishap)
        found.append(is_new := held(own) == expected)
        assert outcome == -9 if mishap is kill else is_new == (outcome == 0)
        Project(own).restore() if is_new else Project(own).retrain()  # each changes nothing, and tidies
        assert names(own) == names(new) if is_new else contents(own) == before
    assert found[-1] and not all(found)


@pytest.mark.parametrize("mishap", [kill, fail])
def test_an_update_that_is_stopped_has_happened_whole_or_not_at_all(folder, tmp_path, mishap):
    def updating(own):
        return partial(command, "update", own, more)

    more, before = write_table(tmp_path / "june.csv", 1, 8), held(folder)
    count, found = steps_of(updating(whole := shutil.copytree(folder, tmp_path / "all")), whole), set()
    for step in np.linspace(0, count - 1, 8, dtype=int):
        disturbed(updating(own := shutil.copytree(folder, tmp_path / f"at step {step}")), own, step, mishap)
        found.add(size := len((project := Project(own)).holdings.features))
        assert held(own) == {72: before, 80: held(whole)}[size]
        project.restore()
        assert held(own) == before
    assert found == {72, 80}


@pytest.mark.parametrize("room", [0, 1000, 5000])
def test_an_edit_that_reported_a_full_disk_never_takes_effect(folder, room):
    before = contents(folder)
    assert "Cannot write" in on_a_full_disk(lambda: command("rename", folder, "a/2=two"), room)
    assert contents(folder) == before
    hicem("rename", folder, "a/1=one")
    assert load(folder).hierarchy_.paths == ("a", "b", "a/one", "a/2", "a/3")


def test_a_split_that_is_killed_while_it_trains_splits_once_when_run_again(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("hicem.estimator.fitting.train", lambda *_, **__: kill())
        assert Forked(lambda: command("split", folder, "a/1")).outcome() == -9
    hicem("split", folder, "a/1")
    assert len(load(folder).sub_concepts_) == 4


def test_an_open_table_stops_an_edit_and_says_so(folder, monkeypatch):
    def locked(source, target, replace=os.replace):
        if target == folder / "labels.csv":
            raise PermissionError
        replace(source, target)

    before = contents(folder)
    monkeypatch.setattr(os, "replace", locked)
    assert "Close it" in hicem("rename", folder, "a/1=x", status=1).stderr and contents(folder) == before


def test_an_edit_that_is_not_yet_learnt_is_in_the_labels_and_in_the_next_prediction(synthetic, swatch_model):
    Client(swatch_model).edit("merge", paths=["warm/1", "warm/2", "warm/3"], name="all")
    assert set(pd.read_csv(swatch_model / "labels.csv")["fine"]) == {"warm/all", "cold"}  # held-back rows too
    with pytest.raises(ValueError, match="refit"):
        load(swatch_model).predict(np.zeros((1, 432)))
    assert "warm/all" in hicem("predict", swatch_model, swatch_model.parent / "photos/test").stdout


def test_a_save_from_python_brings_the_labels_up_to_date(synthetic, folder):
    model = load(folder).merge(["a/1", "a/2"], "both").refit(*synthetic[1:])
    model.save(folder)
    model.rename({"a/both": "two"}).save(folder)
    assert held(folder) == told(model) and "a/two" in model.hierarchy_.paths


def test_a_stale_model_never_undoes_an_edit_unasked(synthetic, folder):
    stale = load(folder)
    hicem("move", folder, 2, "--to", "mine")
    expected = held(folder)
    stale.save(folder)
    for other in (
        stale.rename({"a/1": "x"}),
        HiCEMClassifier(max_epochs=1, random_state=1).fit(*synthetic[1:]),
    ):
        with pytest.raises(ValueError, match="hicem move"):
            other.save(folder)
    assert held(folder) == expected
    other.save(folder, discard_edits=True)
    assert told(load(folder)) == told(other) and len(os.listdir(folder)) == 2


def test_a_stale_model_never_replaces_a_later_fit_nor_a_new_fit_a_persons_answers(
    synthetic, folder, tmp_path
):
    stale = load(folder)
    hicem("fit", write_table(tmp_path / "other.csv", 1), *QUICK, "--out", folder, "--overwrite")
    with pytest.raises(ValueError, match="another model by now"):
        stale.save(folder)
    load(folder).move([0], "mine").save(folder)
    with pytest.raises(ValueError, match="discard_edits"):
        HiCEMClassifier(max_epochs=1).fit(*synthetic[1:]).save(folder)
    shutil.rmtree(folder / "history")
    refit = "fit", tmp_path / "other.csv", *QUICK, "--out", folder, "--overwrite"
    assert "--discard-edits" in hicem(*refit, status=1).stderr
    hicem("rename", folder, "mine=kept")


def test_a_model_takes_its_features_along_and_a_retraining_is_nobodys_edit(synthetic, folder, tmp_path):
    model = load(folder).move([0], "mine")
    for place, options in ((tmp_path / "copy", {}), (folder, {"discard_edits": True})):
        model.save(place, **options)
        hicem("predict", place, synthetic[0].with_name("table.csv"))
        model.save(place)
        assert len(load(place).predict(synthetic[1])) == 72
        copy(model).rename({"a/mine": "still"}).save(place)
        hicem("split", place, "a/1")


def test_running_the_guides_cell_again_keeps_the_workbenchs_edits(synthetic, tmp_path):
    def fit():
        return HiCEMClassifier(max_epochs=1, n_children={"a": 3}, random_state=0).fit(*synthetic[1:])

    folder, model = tmp_path / "model", fit()
    for turn, again in enumerate([model, model, fit()], 1):  # the last time, after a restart
        again.save(folder)
        with open_workbench(folder, synthetic[1]):
            in_workbench(folder, "rename", path=f"a/{turn}", name=f"mine {turn}")
    assert held(folder)[0].names[2:] == ("mine 1", "mine 2", "mine 3")


def test_a_script_that_is_run_again_replaces_its_own_model(synthetic, tmp_path):
    for seed in range(2):
        model = HiCEMClassifier(max_epochs=1, n_children={"a": 3}, random_state=seed).fit(*synthetic[1:])
        model.save(tmp_path)
        model.rename({"a/1": f"seed {seed}"}).save(tmp_path)
        assert told(load(tmp_path)) == told(model)


@pytest.mark.parametrize(
    ("path", "name", "message"),
    [
        ("a/2", "Pear", "its own name"),
        ("a/2", " pear\t", "its own name"),
        ("a", "c", "classes come from your data"),
        ("a/2", "x" * 101, "1 to 100"),
        ("a/2", " ", "1 to 100"),
    ],
)
def test_all_three_doors_meet_the_same_rules(folder, path, name, message):
    hicem("rename", folder, "a/1=pear")
    with pytest.raises(ValueError, match=message) as refusal:
        load(folder).rename({path: name})
    assert hicem("rename", folder, f"{path}={name}", status=1).stderr == f"Error: {refusal.value}\n"
    assert Client(folder).edit("rename", 400, path=path, name=name)["error"] == str(refusal.value)
