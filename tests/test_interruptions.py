"Kills at random moments, full disks and rival processes: a whole model is left, and a rerun agrees."

import itertools
import shutil
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from mishaps import Forked, killed, on_a_full_disk
from PIL import Image

from hicem import load
from hicem.cli.main import main
from hicem.estimator.state import state_to_stored
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.support import storage


def contents(folder):
    "The model, and its files. Digests depend on the way to the images."
    model = load(folder)
    names = sorted(path.name.partition("-")[0] for path in folder.iterdir())
    return storage.fingerprint(state_to_stored(model.state_)), model.get_params(), model.source_, names


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    "A folder with a table of swatches, and the models `old` and `new` of it."
    folder, shades = tmp_path_factory.mktemp("synthetic"), np.arange(12) * 20
    for shade in shades.tolist():
        Image.new("L", (4, 4), shade).save(folder / f"{shade}.png")
    table = {"image": [f"{shade}.png" for shade in shades], "dark": shades < 100, "kind": shades // 120}
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    for seed, name in enumerate(("new", "old")):
        fit(folder, folder / name, folder / "cache", "--seed", seed)
    return folder


def fit(synthetic, out, cache, *options):
    brief = (
        "--backbone",
        "pixels",
        "--depth",
        0,
        "--max-epochs",
        1,
        "--out",
        out,
        "--cache",
        cache,
        *options,
    )
    result = CliRunner().invoke(main, map(str, ("fit", synthetic / "labels.csv", "--target", "kind", *brief)))
    if result.exit_code:
        raise OSError(result.output)


def which_model(folder):
    return ["new", "old"][load(folder).random_state]


def test_a_save_killed_at_any_step_leaves_a_model_and_the_next_clears_up(synthetic, tmp_path):
    new, found = load(synthetic / "new"), []
    for step in itertools.count():
        folder = shutil.copytree(synthetic / "old", tmp_path / str(step))
        if not killed(lambda folder=folder: new.save(folder), folder, step):
            break
        found.append(which_model(folder))
        new.save(folder)
        assert contents(folder) == contents(synthetic / "new")
    assert set(found) == {"old", "new"}


@pytest.mark.parametrize("room", [0, 100, 10_000])
def test_a_save_on_a_full_disk_names_the_file_and_changes_nothing(synthetic, tmp_path, room):
    folder = shutil.copytree(synthetic / "old", tmp_path / "model")
    assert f"Cannot write {folder}" in on_a_full_disk(lambda: load(synthetic / "new").save(folder), room)
    assert contents(folder) == contents(synthetic / "old")


def test_so_does_one_that_has_room_for_the_arrays_alone(synthetic, tmp_path):
    folder, model = shutil.copytree(synthetic / "old", tmp_path / "model"), load(synthetic / "new")
    model.source_["notes"] = "long " * 10**5
    assert f"Cannot write {folder / '.hicem-next/model.json'}" in on_a_full_disk(
        lambda: model.save(folder), 4 * 10**5
    )
    assert contents(folder) == contents(synthetic / "old")


def test_a_save_that_starts_in_the_middle_of_another_waits_its_turn(synthetic, tmp_path, monkeypatch):
    rival, save_json = Thread(target=load(synthetic / "new").save, args=[tmp_path]), storage.save_json

    def let_the_rival_in(*arguments):
        monkeypatch.undo()
        rival.start()
        rival.join(1)
        save_json(*arguments)

    monkeypatch.setattr(storage, "save_json", let_the_rival_in)
    load(synthetic / "old").save(tmp_path)
    rival.join()
    assert contents(tmp_path)[:-1] == contents(synthetic / "new")[:-1]
    assert len([*tmp_path.glob("arrays-*")]) == 1


@pytest.mark.parametrize("place", ["cache", "model"])
def test_a_killed_fit_can_be_run_again_with_the_same_result(synthetic, tmp_path, place):
    steps = np.random.default_rng(0).choice(70, 4) if place == "cache" else range(1, 14, 2)
    for step in steps:
        model, cache = (tmp_path / f"{step}" / name for name in ("model", "cache"))
        assert killed(lambda at=(model, cache): fit(synthetic, *at), model.with_name(place), step)
        fit(synthetic, model, cache, *["--overwrite"] * (model / "model.json").exists())
        assert contents(model) == contents(synthetic / "new")


def test_a_fit_on_a_full_disk_keeps_the_old_model(synthetic, tmp_path):
    folder = shutil.copytree(synthetic / "old", tmp_path / "model")
    message = on_a_full_disk(lambda: fit(synthetic, folder, tmp_path / "cache", "--overwrite"), 1000)
    assert f"Error: Cannot write {folder}" in message and contents(folder) == contents(synthetic / "old")
    fit(synthetic, folder, tmp_path / "cache", "--overwrite")
    assert contents(folder) == contents(synthetic / "new")


def test_two_fits_share_one_cache(synthetic, tmp_path):
    rivals = [Forked(lambda name=name: fit(synthetic, tmp_path / name, tmp_path / "cache")) for name in "ab"]
    assert [rival.outcome() for rival in rivals] == [0, 0]
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(synthetic / "new")


def reproduce(folder):
    results = run_plan(make_plan(make_request("smoke", "SHAPES", 1, "cbm", "cpu", output_dir=str(folder))))
    return [record.metrics for record in results.records]


def test_a_run_that_is_killed_or_fills_the_disk_resumes_to_the_same_result(tmp_path):
    expected, folder = reproduce(tmp_path / "whole"), tmp_path / "run"
    assert "Cannot write" in on_a_full_disk(lambda: reproduce(folder), 20_000)
    steps = np.random.default_rng(0).integers(2, 8, size=4)
    for place, step in zip(["features", "features", "stages", "stages"], steps, strict=True):
        assert killed(lambda: reproduce(folder), folder / "cache" / place, step)
    assert reproduce(folder) == expected != []
    assert list(folder.rglob("*.part")) == []
