"""`hicem fit`, `predict`, `rename` and `review`, as a user runs them."""

import io
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from playwright.sync_api import sync_playwright

from hicem import HiCEMClassifier, load
from hicem.backbones import registry
from hicem.backbones.resnet import tiny
from hicem.cli.main import COMMANDS, main
from hicem.inputs.source import training_images

# Users' text that a browser or a spreadsheet might mistake for its own.
CONCEPT, FORMULA = "<i>warm", "+1+1"
CLASSES = np.array([FORMULA, "007", '<b>"é"</b>'])
COLOURS = np.array([(220, 30, 30), (230, 200, 30), (30, 60, 200)])
QUICK = ("--target", "kind", "--max-epochs", "8", "--max-children", "3")


def hicem(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def predictions(*words):
    return pd.read_csv(io.StringIO(hicem("predict", *words).stdout), dtype=str, keep_default_na=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    "Red, yellow and blue swatches, as images and as numbers, with a model of each. The first two are warm."
    folder, rng, kinds = tmp_path_factory.mktemp("synthetic"), np.random.default_rng(0), np.arange(240) % 3
    colours = rng.normal(COLOURS[kinds], 5).round().astype(int)
    labels = pd.DataFrame({CONCEPT: kinds < 2, "kind": CLASSES[kinds]})
    (folder / "photos").mkdir()
    for number, colour in enumerate(colours):
        Image.new("RGB", (16, 12), tuple(colour)).save(folder / f"photos/{number}.png")
    labels.assign(file=[f"photos\\{n}.png" for n in labels.index]).to_csv(folder / "images.csv", index=False)
    labels.join(pd.DataFrame(colours, columns=list("rgb"))).to_excel(folder / "numbers.xlsx", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        for table in ("images.csv", "numbers.xlsx"):
            out = (folder / table).with_suffix("")
            report = hicem("fit", folder / table, *QUICK, "--backbone", "pixels", "--out", out).stdout
            out.with_suffix(".txt").write_text(report, "utf-8")
        yield folder


@pytest.fixture
def named(synthetic, tmp_path):
    "A copy of the image model, whose sub-concepts are called red and yellow."
    folder = shutil.copytree(synthetic / "images", tmp_path / "named")
    model = load(folder)
    images = training_images(model)
    kinds = {p: int(images[model.prototypes(p)["row"].iloc[0]].stem) % 3 for p in model.sub_concepts_.index}
    hicem("rename", folder, *(f"{path}={['red', 'yellow'][kind]}" for path, kind in kinds.items()))
    return folder


_SLIPS = ["fit . --out x --backbone resnt", "fit . --out x --target kind", "study serve", "kitchens render"]


@pytest.mark.parametrize(
    "line", ["-h", *_SLIPS, *(f"{name} {flag}" for name in COMMANDS for flag in ("-h", "--x"))]
)
def test_help_and_usage_errors_load_no_heavy_library(line):
    probe = "import atexit, sys, hicem.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    done = subprocess.run([sys.executable, "-c", probe, *line.split()], capture_output=True, text=True)
    words = (done.stdout + done.stderr).split()
    assert done.returncode == (0 if line.endswith("-h") else 2)
    assert "Usage:" in words and not {"torch", "pandas", "numpy"} & set(words)


def test_reported_accuracy_is_that_of_rows_the_model_never_saw(synthetic):
    table = predictions(synthetic / "numbers", synthetic / "numbers.xlsx", "--keep", "kind")
    held = table[~table["row"].astype(int).isin(load(synthetic / "numbers").origin_.examples.rows)]
    report = (synthetic / "numbers.txt").read_text("utf-8")
    assert f"on 48 held-back rows: {(held['prediction'] == held['kind']).mean():.1%}" in report
    assert len(held) == 48 and "commonest class: 33.3%" in report and "stability" in report
    assert "Leakage: with those corrections and another row's features" in report


def test_a_folder_a_table_and_one_image_agree_and_text_stays_text(synthetic, tmp_path):
    model = synthetic / "images"
    folder = predictions(model, synthetic / "photos").set_index("image")
    table = predictions(model, synthetic / "images.csv")
    assert table["prediction"].tolist() == [f"'{FORMULA}", *CLASSES[1:]] * 80
    np.testing.assert_array_equal(folder.loc[[f"{n}.png" for n in range(240)]], table.iloc[:, 2:])

    shutil.copy(synthetic / "photos/2.png", tmp_path / "@home.png")
    hicem("predict", model, tmp_path / "@home.png", "--out", tmp_path / "one.csv")
    assert pd.read_csv(tmp_path / "one.csv").iloc[0, :2].tolist() == ["'@home.png", CLASSES[2]]


def test_renaming_changes_names_alone(synthetic, named):
    before, after = (
        predictions(model, synthetic / "photos/0.png") for model in (synthetic / "images", named)
    )
    assert (before.to_numpy() == after.to_numpy()).all() and float(after[f"p({CONCEPT}/red)"][0]) > 0.5
    saved = contents(named)
    assert "its own name" in hicem("rename", named, "red=Yellow", status=1).stderr
    assert contents(named) == saved


def test_a_kept_column_never_shares_a_name_with_a_prediction(synthetic, tmp_path):
    pd.read_excel(synthetic / "numbers.xlsx").assign(prediction="truth", row="x").to_csv(
        table := tmp_path / "t.csv"
    )
    found = predictions(synthetic / "numbers", table, "--keep", "prediction", "--keep", "row")
    assert set(found["prediction (input)"]) == {"truth"} and "truth" not in set(found["prediction"])
    assert found.loc[0, ["row", "row (input)"]].tolist() == ["2", "x"]


def test_corrections_reach_the_examples_they_name(synthetic, named, tmp_path):
    one = predictions(named, synthetic / "photos/0.png", "--set", "yellow=yes")
    assert one.loc[0, ["prediction", "uncorrected"]].tolist() == ["007", f"'{FORMULA}"]

    edited = predictions(named, synthetic / "photos").iloc[::-1]
    edited["Yellow"] = np.where(edited["image"] == "0.png", "yes", "")
    edited.to_csv(tmp_path / "edited.csv", index=False, sep=";")
    table = predictions(named, synthetic / "photos", "--corrections", tmp_path / "edited.csv")
    assert table["image"][table["prediction"] != table["uncorrected"]].tolist() == ["0.png"]


def test_a_table_is_corrected_by_row_or_by_its_own_concepts(synthetic, tmp_path):
    model, table = synthetic / "numbers", synthetic / "numbers.xlsx"
    (tmp_path / "rows.csv").write_text(f"row,{CONCEPT}\n3,no\n")
    by_row = predictions(model, table, "--corrections", tmp_path / "rows.csv")
    assert by_row["row"][by_row["corrections"] != ""].tolist() == ["3"]
    own = predictions(model, table, "--corrections", table)
    assert own["corrections"][:3].tolist() == [f"{CONCEPT}={word}" for word in ("yes", "yes", "no")]


def test_faulty_corrections_are_refused_by_row(synthetic, named, tmp_path):
    (tmp_path / "bad.csv").write_text(
        f"image,{CONCEPT},red\n0.png,no,yes\n1.png,yes,\n1.png,no,\nx.png,no,\n"
    )
    message = hicem(
        "predict", named, synthetic / "photos", "--corrections", tmp_path / "bad.csv", status=1
    ).stderr
    assert all(words in message for words in ("row 2: the corr", "row 4: contradicts", "row 5: 'x.png'"))
    assert "Did you mean" in hicem("predict", named, synthetic / "photos", "--set", "rde=1", status=1).stderr


def test_nothing_is_overwritten_unasked(synthetic, named, tmp_path):
    table, saved = synthetic / "numbers.xlsx", contents(named)
    assert "--overwrite" in hicem("fit", table, *QUICK, "--out", named, status=1).stderr
    assert "other files" in hicem("fit", table, *QUICK, "--out", tmp_path, "--overwrite", status=1).stderr
    hicem("predict", named, synthetic / "photos", "--out", named / "model.json", status=1)
    hicem("review", named, "--out", named / "model.json", status=1)
    own = synthetic / "images.csv"
    assert "also an input" in hicem("predict", named, own, "--out", own, "--overwrite", status=1).stderr
    assert contents(named) == saved

    hicem("review", named)
    assert "--discard-edits" in hicem("fit", table, *QUICK, "--out", named, "--overwrite", status=1).stderr
    hicem("fit", table, *QUICK, "--out", named, "--overwrite", "--discard-edits")
    assert contents(named).keys() == contents(synthetic / "numbers").keys()
    assert predictions(named, table).equals(predictions(synthetic / "numbers", table))


def test_a_faulty_table_stops_before_the_backbone_loads(synthetic, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.BACKBONES, "dinov2-small", lambda models: pytest.fail("it was loaded"))
    table = shutil.copy(synthetic / "images.csv", tmp_path)
    assert "--image-folder" in hicem("fit", table, *QUICK, "--out", tmp_path / "model", status=1).stderr
    assert not (tmp_path / "model").exists()


def test_a_changed_backbone_is_refused_and_a_relabelled_one_is_not(synthetic, monkeypatch):
    words = synthetic / "images", synthetic / "photos/0.png"
    expected = predictions(*words)
    monkeypatch.setitem(
        registry.BACKBONES, "pixels", lambda models: replace(tiny(12), weights="next release")
    )
    assert predictions(*words).equals(expected)
    darker = replace(tiny(12), preprocessing=replace(tiny(12).preprocessing, mean=(0.5, 0.5, 0.5)))
    monkeypatch.setitem(registry.BACKBONES, "pixels", lambda models: darker)
    assert "other features" in hicem("predict", *words, status=1).stderr


def test_the_wrong_kind_of_input_is_explained(synthetic):
    assert "reads numbers" in hicem("predict", synthetic / "numbers", synthetic / "photos", status=1).stderr
    assert (
        "--image-column"
        in hicem("predict", synthetic / "images", synthetic / "numbers.xlsx", status=1).stderr
    )
    assert "model.json" in hicem("review", synthetic / "photos", status=1).stderr


def test_review_finds_images_that_have_moved(synthetic, named, tmp_path):
    moved = (synthetic / "photos").rename(tmp_path / "archive")
    try:
        assert "have moved" in hicem("review", named, status=1).stderr
        hicem("review", named, "--image-folder", moved)
    finally:
        moved.rename(synthetic / "photos")
    assert "data:image/jpeg" in (named / "review.html").read_text("utf-8")


def test_a_model_saved_from_python_works_too(synthetic, tmp_path):
    table = pd.read_excel(synthetic / "numbers.xlsx", dtype={"kind": str})
    features = table[list("bgr")]
    model = HiCEMClassifier(depth=0, max_epochs=2, random_state=0)
    model.fit(features, table.index % 3 - 1, concepts=table[[CONCEPT]]).save(tmp_path / "model")
    answers = predictions(tmp_path / "model", synthetic / "numbers.xlsx")
    assert answers["prediction"].astype(int).tolist() == model.predict(features).tolist()
    assert "only their numbers" in hicem("review", tmp_path / "model").stderr


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize(("kind", "examples"), [("images", "img"), ("numbers", "tbody tr:has(td)")])
def test_the_page_stands_alone_at_any_width(synthetic, browser, tmp_path, kind, examples):
    hicem("review", synthetic / kind, "--out", tmp_path / "page.html")
    page, requests, paths = browser.new_page(), [], load(synthetic / kind).hierarchy_.paths
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "page.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("h2, h3").all_inner_texts() == list(paths) and page.locator("main b, i").count() == 0
    assert page.locator(examples).count() == 24
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
