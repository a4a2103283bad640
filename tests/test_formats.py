"""Whatever a release stored still opens, and holds what that release said it held. See fixtures/README.md."""

import hashlib
import io
import json
import shutil
from dataclasses import asdict, astuple
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner
from PIL import Image
from safetensors import safe_open
from synthetic_study import hidden_fields, served
from test_playground import Stored, agreed, bare_page, browser, check_groups  # noqa: F401
from tiny_clip import write_tiny_dinov2

from hicem import load
from hicem.backbones.dinov2 import dinov2
from hicem.backbones.resnet import tiny
from hicem.cli.main import main
from hicem.datasets.base import Sizes
from hicem.datasets.pseudokitchens import pseudokitchens
from hicem.kitchens.blender import blender
from hicem.kitchens.folder import load_manifest
from hicem.kitchens.sampling import sample_scene
from hicem.kitchens.scenes import load_scene
from hicem.paper.records import load_record, load_results
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.run.stored_kitchens import stored_kitchens, stored_view
from hicem.paper.show.selection_summary import selection_records
from hicem.project.history import History
from hicem.project.holdings import Places
from hicem.project.project import Project
from hicem.study.folder import open_study
from hicem.study.store import Store
from hicem.support.storage import FORMAT_VERSIONS, load_arrays

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "synthetic_a3e7893"
FITTED, SAVED = ["fit_pixels", "fit_dinov2", "fit_numbers"], ["saved_pixels", "saved_dinov2"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def expected(name):
    return json.loads((RELEASED / "expected" / f"{name}.json").read_bytes())


def plain(value):
    "As JSON holds it: tuples become lists."
    return json.loads(json.dumps(value))


def digest(array):
    return [str(array.dtype), list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]


def hicem(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def stamp(path):
    "The format and version that a file gives for itself."
    if path.suffix == ".safetensors":
        with safe_open(path, "numpy") as file:
            text = file.metadata().get("header", "{}")
    else:
        text = path.read_text("utf-8")
    document = json.loads(text[text.index("{") : text.rindex("}") + 1])
    return document.get("format"), document.get("version")


def test_every_version_of_every_format_has_a_fixture():
    found = {
        stamp(path) for suffix in ("json", "js", "safetensors") for path in FIXTURES.rglob(f"*.{suffix}")
    }
    needed = {(f"hicem-{kind}", n + 1) for kind, latest in FORMAT_VERSIONS.items() for n in range(latest)}
    assert needed - found == set()


def assert_answers_as_then(model, then):
    features, paths = np.array(then["features"], np.float32), list(model.hierarchy_.paths)
    found = {
        "probabilities": model.predict_proba(features),
        "corrected": model.predict_proba(features, interventions={paths[-1]: True}),
        "concepts": model.predict_concepts(features),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, then[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", FITTED + SAVED)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_holds_and_predicts_what_it_did(name, saved_again):
    if saved_again:
        load(name).save(name)
    model, then = load(name), expected(name)
    assert_answers_as_then(model, then)
    assert list(model.hierarchy_.paths) == then["paths"] and model.classes_.tolist() == then["classes"]
    assert {key: model.get_params()[key] for key in then["settings"]} == then["settings"]
    assert model.training_concepts_.to_numpy().tolist() == then["training_concepts"]
    np.testing.assert_equal(model.validation_accuracy_.to_dict(), then["validation_accuracy"])
    assert model.sub_concepts_[list(then["sub_concepts"])].to_dict("list") == then["sub_concepts"]
    for path, prototypes in then["prototypes"].items():
        assert model.prototypes(path, 8)[list(prototypes)].to_dict("list") == prototypes
    if name in FITTED:  # the backbone is judged below, by which backbones it accepts
        source, examples, layout = then["source"], model.origin_.examples, model.origin_.layout
        assert all(model.source_[key] == source[key] for key in ("classes", "held_back"))
        assert (examples.rows, [*examples.files]) == (source["rows"], source["images"] or [])
        assert all(
            (getattr(layout, key) or None) == source[key]
            for key in ("table", "target", "features", "image_column")
        )


def predictions(name, weights="weights", status=0):
    table = "new_numbers.csv" if name == "fit_numbers" else "new_images.csv"
    return hicem(f"predict {name} {table} --cache cache --models {weights}", status)


def assert_same_table(text, then):
    "Every column of `then`, to the four decimals that predictions are printed with."
    now, then = (pd.read_csv(io.StringIO(csv)) for csv in (text, then))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=0, atol=1.5e-4)


@pytest.mark.parametrize("name", FITTED)
def test_the_commands_predict_with_a_fitted_model_and_rename_its_concepts(name):
    then = expected(name)["predict"]
    assert_same_table(predictions(name).stdout, then)
    hicem(f"rename {name} warm/1=first")
    assert_same_table(predictions(name).stdout, then.replace("warm/1", "warm/first"))


def test_a_fitted_model_refuses_other_weights():
    write_tiny_dinov2(Path("other"), "small", seed=1)
    assert "--models" in predictions("fit_dinov2", "other", status=1).output


def test_a_review_shows_the_prototypes_from_where_the_images_are_now():
    then = expected("fit_pixels")
    hicem("review fit_pixels --image-folder swatches --out page.html")
    page = Path("page.html").read_text("utf-8")
    for prototypes in then["prototypes"].values():
        assert Path(then["source"]["images"][prototypes["row"][0]]).name in page
    assert len(BeautifulSoup(page, "html.parser").select("img[src^='data:image']")) >= 16


def test_the_training_rows_lie_beside_a_model_of_numbers():
    rows = Project(Path("fit_numbers")).holdings.features
    assert rows.tolist() == expected("fit_numbers")["training_rows"]
    assert hicem("review fit_numbers").stderr == ""  # it has a note for rows that are missing


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_saved_model_accepts_its_own_backbone_and_no_other(name, saved_again):
    if saved_again:
        load(name).save(name)
    write_tiny_dinov2(Path("other"), "small", seed=1)
    backbones = {"saved_pixels": tiny(4), "saved_dinov2": dinov2("small", 28, Path("weights"))}
    own, similar = (
        backbones.pop(name),
        [dinov2("small", 28, Path("other")), dinov2("small", 42, Path("weights"))],
    )
    for other in [*backbones.values(), tiny(5), *similar]:
        with pytest.raises(ValueError, match=name):
            load(name, backbone=other)
    assert_answers_as_then(load(name, backbone=own), expected(name))


def test_a_backbone_known_by_its_title_alone_is_warned_of_until_it_is_recorded(recwarn):
    own = dinov2("small", 28, Path("weights"))
    with pytest.warns(UserWarning, match="cannot be checked"):
        load("saved_dinov2", backbone=own).save("saved_dinov2", backbone=own)
    load("saved_dinov2", backbone=own)
    assert not [warning for warning in recwarn if "cannot be checked" in str(warning.message)]


def test_a_model_of_the_first_release_is_edited_and_undone():
    Path("fit_numbers/labels.csv").write_text("my own")
    hicem("merge fit_numbers warm/1 warm/2")
    assert len(load("fit_numbers").hierarchy_) == len(expected("fit_numbers")["paths"]) - 1
    Project(Path("fit_numbers")).go(-1)
    assert_answers_as_then(load("fit_numbers"), expected("fit_numbers"))
    assert Path("fit_numbers/labels.csv").read_text() == "my own"

    project = Project(Path("fit_pixels"), Places(cache=False, image_folder=Path("swatches")))
    with project.editing("Merge", retrain=True) as model:  # it kept no features, so they are encoded again
        model.merge(["warm/1", "warm/2"])
    project.go(-1)
    assert_answers_as_then(load("fit_pixels"), expected("fit_pixels"))


def assert_holds(folder, step):
    model = load(folder)
    assert model.fine_labels_["class"].tolist() == step["labels"]
    assert plain(sorted(model.answers_.items())) == step["answers"]


@pytest.mark.parametrize("release", ["synthetic_b078a78", "synthetic_model_v5"])
@pytest.mark.parametrize("name", ["pictures", "texts"])
def test_a_folder_with_a_history_opens_whole_and_is_edited_and_undone(release, name):
    shutil.copytree(FIXTURES / "synthetic_b078a78/photos", "copy/photos")
    folder = shutil.copytree(FIXTURES / release / name, Path("copy", name))
    then = json.loads((FIXTURES / "synthetic_b078a78/expected.json").read_bytes())[name]
    steps, position, model = then["steps"], then["position"], load(folder)
    assert_holds(folder, steps[position])  # for the pictures, a step that no network has learnt
    assert model.source_.get("by") == {"texts": "me"}.get(name)
    assert (model.source_["held_back"] or {}).get("rows") == (then["scores"] or {}).get("rows")
    assert [step.summary for step in Project(folder).now.history.steps] == [s["summary"] for s in steps]
    hicem(f"review {folder} --out page.html")
    assert {"texts": "sentence 35", "pictures": "red3.png"}[name] in Path("page.html").read_text("utf-8")

    hicem(f"split {folder} {model.hierarchy_.paths[0]} -n 3")
    assert not [*folder.glob(".*"), *folder.glob("labels-edited*")]
    for step in steps[position::-1]:
        Project(folder).go(-1)
        assert_holds(folder, step)
        labels = pd.read_csv(folder / "labels.csv")["fine"].str.removeprefix("'")
        assert labels.notna().all() and set(labels) == set(step["labels"])
    if name == "pictures":
        assert load(folder).source_["held_back"]["concepts"] == len(load(folder).hierarchy_)
        assert len(labels) == 39 and all(Project(folder).holdings.located.files)


def test_an_updated_folder_opens_at_each_step_with_that_steps_examples():
    folder = shutil.copytree(FIXTURES / "synthetic_model_v7/model", Path("updated"))
    then = json.loads((FIXTURES / "synthetic_model_v7/expected.json").read_bytes())
    for number, step in enumerate(then["steps"][::-1]):
        if number:
            Project(folder).go(-1)
        model = load(folder)
        assert model.classes_.tolist() == step["classes"] and model.predicted_.sum() == step["predicted"]
        assert model.fine_labels_["class"].tolist() == step["labels"]
        assert len(Project(folder).holdings.features) == len(step["labels"])
        np.testing.assert_allclose(model.predict_proba(then["features"]), step["probabilities"], atol=1e-6)


def test_version_1_of_the_history_opens():
    folder = FIXTURES / "synthetic_history_v1"
    history = History(folder, sorted(f"history/{path.name}" for path in folder.glob("history/*.safetensors")))
    then = json.loads((folder / "expected.json").read_bytes())
    states = [history.state(position) for position in range(len(history.steps))]
    assert history.position == then["position"] and [s.summary for s in history.steps] == then["summaries"]
    assert [[*state.tree.hierarchy.paths] for state in states] == then["paths"]
    assert [(state.tree.labels == 1).sum(0).tolist() for state in states] == then["supports"]
    assert [state.network is not None for state in states] == then["trained"]


def test_a_run_has_its_records_and_the_reasons_for_the_rest():
    results, then = load_results("run"), expected("run")
    assert len(results.records) == len(then["records"]) == 2
    for record, fields in zip(results.records, then["records"], strict=True):
        assert {name: getattr(record, name) for name in fields} == fields
        assert results.of(fields["dataset"], fields["method"]) == [record]
    assert [[*cell, reason] for cell, reason in results.not_run.items()] == then["not_run"]


def test_a_record_has_its_stages_times_from_the_second_version_on():
    assert [record.seconds for record in load_results("run").records] == [{}, {}]
    record = load_record(FIXTURES / "synthetic_record_v2.json")
    assert (record.metrics, record.seconds) == ({"task_accuracy": 0.5}, {"training CEM": 1.25})


def test_a_new_run_can_use_the_folder_of_an_old_one():
    results = run_plan(make_plan(make_request("smoke", "SHAPES", 1, "cbm", "cpu", output_dir="run")))
    (record,) = results.of("SHAPES", "CBM")
    assert (
        record.setup["sizes"] != expected("run")["records"][0]["setup"]["sizes"]
    )  # it was not taken as done
    assert load_results("run").of("SHAPES", "CBM") == [record]


@pytest.mark.parametrize("kind", ["features", "stage"])
def test_a_cached_file_has_its_arrays(kind):
    for path, then in expected("run")["caches"][kind].items():
        arrays, header = load_arrays(Path(path), kind)
        assert {"header": header, "arrays": {name: digest(array) for name, array in arrays.items()}} == then


def test_a_benchmark_is_read_from_a_project():
    shutil.copytree("benchmark", "data/benchmarks/selection")
    Path("data/reported.csv").touch()
    Path("nbs/results").mkdir(parents=True)
    assert selection_records() == {"Synthetic, Gaussian": expected("benchmark")}


def test_a_study_has_its_questions_and_answers():
    study, then = open_study(Path("study")), expected("study")
    assert (study.limit, study.seed) == (then["limit"], then["seed"])
    assert plain([[*map(astuple, pair)] for pair in study.pairs]) == then["pairs"]
    for participant, entries in then["entries"].items():
        assert [[*astuple(e.question), e.answer] for e in Store(study).entries(participant)] == entries


@pytest.mark.parametrize("table", ["answers.csv", "counts.csv", "tests.csv"])
def test_a_study_is_analysed_as_it_was(table):
    hicem("study analyse study")
    now, then = (pd.read_csv(f"{folder}/analysis/{table}") for folder in ("study", "expected"))
    columns = then.columns.drop("note", errors="ignore")
    pd.testing.assert_frame_equal(now[columns], then[columns])


def test_a_synthetic_participant_resumes_a_served_study():
    participant, entries = list(expected("study")["entries"].items())[-1]
    client, images = build_opener(ProxyHandler({}), HTTPCookieProcessor()), 0
    with served(Path("study")) as (_, address):

        def visit(page, **form):
            with client.open(address + page, urlencode(form).encode() or None, timeout=60) as response:
                return response.read()

        assert b"No person took part" in visit("")
        visit("resume", id=participant)
        for position, (*_, name, _, row, _) in enumerate(entries[3:], 4):
            page = visit("question").decode()
            assert name in page
            if row is not None:
                assert visit(f"image/{position}") == (RELEASED / f"study/images/{row}.jpg").read_bytes()
                images += 1
            visit("answer", **hidden_fields(page), answer="not_sure")
    answers = [entry.answer for entry in Store(open_study(Path("study"))).entries(participant)]
    assert images and answers == [entry[-1] or "not_sure" for entry in entries]


def test_a_scene_is_the_one_that_its_seed_still_draws():
    scene = load_scene("scene.json")
    assert plain(asdict(scene)) == expected("scene") | {"look": "worktop", "style": 0}
    assert scene == sample_scene(5, "test", 7, look="worktop")


def test_kitchens_that_name_their_look_open_in_it():
    folder = FIXTURES / "synthetic_kitchens_v2"
    assert load_manifest(folder / "kitchens").look == "room"
    for split in ("train", "val", "test"):
        assert load_scene(folder / "kitchens" / split / "000000.json") == sample_scene(
            5, split, 0, look="room"
        )
    stored, rendered = (
        stored_kitchens(Sizes(1, 1, 1), folder / "features"),
        pseudokitchens(folder / "kitchens"),
    )
    assert "room look" in stored.source
    for name, split in stored.splits.items():
        assert np.array_equal(split.concepts, rendered.splits[name].concepts)


def test_stored_kitchens_of_two_looks_are_refused():
    shutil.copy(FIXTURES / "synthetic_kitchens_v2/features/val_000000.safetensors", "kitchen_features")
    with pytest.raises(ValueError, match=r"val_000000.*room.*train_000000.*worktop"):
        stored_kitchens(Sizes(2, 1, 1), Path("kitchen_features"))


def assert_labelled_as_then(dataset, then):
    found = {"source": dataset.source, "coverage": dataset.coverage, "classes": list(dataset.classes)}
    found["paths"] = list(dataset.hierarchy.paths)
    found["splits"] = {
        name: {part: getattr(split, part).tolist() for part in ("labels", "concepts", "bank")}
        for name, split in dataset.splits.items()
    }
    assert found == {key: then[key] for key in found}


def test_rendered_kitchens_are_a_dataset():
    dataset, then = pseudokitchens("kitchens"), expected("kitchens")
    assert_labelled_as_then(dataset, then)
    images = {name: [digest(np.asarray(i)) for i in split.images] for name, split in dataset.splits.items()}
    assert images == then["images"]


def test_a_render_continues_in_rendered_kitchens():
    try:
        blender()
    except ImportError as error:
        pytest.skip(str(error))
    render = "kitchens render kitchens --train 2 --val 1 --test 1 --size 32 --samples 4 --device cpu"
    assert "seed" in hicem(f"{render} --seed 6", status=1).output
    assert "look worktop, not room" in hicem(f"{render} --seed 5 --look room", status=1).output
    Path("kitchens/train/000001.json").unlink()
    kept = Path("kitchens/train/000000.png")
    written = kept.stat().st_mtime_ns
    hicem(f"{render} --seed 5")
    assert kept.stat().st_mtime_ns == written
    assert_labelled_as_then(pseudokitchens("kitchens"), expected("kitchens"))
    again = Path("kitchens/train/000001.png")
    assert load_scene(again.with_suffix(".json")) == load_scene(RELEASED / again.with_suffix(".json"))
    with Image.open(again) as now, Image.open(RELEASED / again) as then:
        assert np.abs(np.asarray(now, float) - np.asarray(then)).mean() < 2  # processors round differently


def test_stored_kitchens_have_their_labels_and_features():
    sizes, folder, then = Sizes(2, 1, 1), Path("kitchen_features"), expected("kitchen_features")
    assert_labelled_as_then(stored_kitchens(sizes, folder), then)
    for role in ("main", "second"):
        view = stored_view(role, sizes, folder)
        found = {"name": view.name, **{split: view.load(split).tolist() for split in sizes._fields}}
        assert found == then["views"][role]


def test_a_playgrounds_data_is_whole_and_predicts_what_it_did():
    stored = Stored(Path("playground"))
    content = {key: value for key, value in stored.data.items() if key not in ("format", "version")}
    text = json.dumps(content, sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest() == expected("playground")["sha256"]
    check_groups(stored)


def test_the_playground_page_runs_on_that_data(browser, tmp_path):  # noqa: F811
    path, stored = bare_page(tmp_path), Stored(Path("playground"))
    shutil.copy("playground/data.js", tmp_path / "playground")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        agreed(page, stored, next(group for group in stored.groups if group["pictures"])["pictures"][0])


def test_a_playgrounds_precedents_decide_what_they_did():
    stored = Stored(FIXTURES / "synthetic_playground_v2")
    assert stored.data["version"] == 2 and stored.model.shares.any()
    check_groups(stored)
