"""A saved model comes back the same, or is refused.

fixtures/synthetic_model_v1 was saved by hicem 0.1.0, and every later release must open it.
Never make it again: a new format gets a new fixture beside it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic_plates import KNOWN, synthetic_plates

from hicem import HiCEMClassifier, ImageEncoder, load
from hicem.backbones.resnet import tiny
from hicem.support.storage import UnreadableFile

FIXTURES = Path(__file__).parent / "fixtures"
X, y, TRUTH = synthetic_plates(60)


def fit(features=X, labels=y, **settings):
    return HiCEMClassifier(hierarchy=KNOWN, max_epochs=1, **settings).fit(features, labels, concepts=TRUTH)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FIXTURES / "synthetic_model_v1", tmp_path / "model"))


def test_the_first_format_still_opens_and_answers_as_it_did(folder):
    model, then = load(folder), json.loads((FIXTURES / "synthetic_model_v1.json").read_text("utf-8"))
    features = pd.DataFrame(then["features"])
    corrected = model.predict_proba(features, interventions=then["interventions"])
    np.testing.assert_allclose(model.predict_proba(features), then["probabilities"], rtol=1e-6)
    np.testing.assert_allclose(corrected, then["corrected"], rtol=1e-6)
    np.testing.assert_allclose(model.predict_concepts(features), pd.DataFrame(then["concepts"]), rtol=1e-6)
    assert (
        list(model.hierarchy_.paths) == list(then["concepts"]) and model.classes_.tolist() == then["classes"]
    )
    assert {path: model.prototypes(path, 3).row.tolist() for path in then["prototypes"]} == then["prototypes"]


def test_the_third_format_keeps_its_precedents():
    model = load(FIXTURES / "synthetic_model_v3")
    then = json.loads((FIXTURES / "synthetic_model_v3.json").read_text("utf-8"))
    corrected = model.predict_proba(then["features"], interventions=then["interventions"])
    np.testing.assert_allclose(model.predict_proba(then["features"]), then["probabilities"], rtol=1e-6)
    np.testing.assert_allclose(corrected, then["corrected"], rtol=1e-6)
    assert corrected[:, model.classes_ == "pear"].min() > 0.99  # though it trained for one epoch


@pytest.mark.parametrize("name", ["classes", "concepts"])
def test_the_sixth_format_keeps_its_calibration_and_its_doubts(name):
    model = load(FIXTURES / "synthetic_model_v6" / name)
    then = json.loads((FIXTURES / "synthetic_model_v6/expected.json").read_text("utf-8"))[name]
    for case in then["cases"]:
        given = {"X": then["features"], "interventions": case["interventions"]}
        np.testing.assert_allclose(model.predict_proba(**given), case["classes"], atol=1e-6)
        np.testing.assert_allclose(model.predict_concepts(**given), case["concepts"], atol=1e-6)


def test_the_fourth_format_keeps_answers_names_and_pictures():
    model = load(FIXTURES / "synthetic_model_v4")
    then = json.loads((FIXTURES / "synthetic_model_v4.json").read_text("utf-8"))
    np.testing.assert_allclose(model.predict_proba(then["features"]), then["probabilities"], rtol=1e-6)
    assert model.predict_fine(then["features"])["class"].tolist() == then["fine"]
    assert model.answers_.tolist() == then["answers"] and model.suggested_names_ == then["names"]
    assert len(model.state_.pictures) == then["pictures"] > 0


def test_a_fresh_process_gives_identical_predictions(tmp_path):
    model = fit()
    model.save(tmp_path / "model")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import hicem, numpy as np; m, X = hicem.load('model'), np.load('X.npy');"
        "np.save('out.npy', np.hstack([m.predict_proba(X), m.predict_concepts(X)]))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.array_equal(
        np.load(tmp_path / "out.npy"), np.hstack([model.predict_proba(X), model.predict_concepts(X)])
    )


@pytest.mark.parametrize(
    "labels", [y, y.astype(object), y == "pear", (y == "pear").astype(np.int8), (y == "pear") * 2.0]
)
def test_everything_comes_back(tmp_path, labels):
    frame = pd.DataFrame(X).add_prefix("é")
    model = fit(frame, labels, embedding_size=np.int64(3), random_state=4).rename({"fruit/plum": "~李/子"})
    model.source_ = {"images": ["C:\\fotos\\ä.png"], "backbone": None}
    model.save(tmp_path)
    loaded = load(str(tmp_path))
    assert loaded.get_params() == model.get_params() and loaded.source_ == model.source_
    assert (
        loaded.classes_.dtype == model.classes_.dtype
        and (loaded.predict(frame) == model.predict(frame)).all()
    )
    for table in ("training_concepts_", "sub_concepts_", "validation_accuracy_"):
        assert getattr(loaded, table).equals(getattr(model, table))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("pattern", ["model.json", "*.safetensors"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(folder, pattern, share):
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UnreadableFile, match=f"{path.name} is damaged"):
        load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "version 99.*Upgrade hicem"),
        ({"classes": []}, "was edited"),
        ({"format": "x"}, "not a hicem"),
    ],
)
def test_a_newer_or_edited_description_is_refused(folder, changes, message):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
    with pytest.raises(UnreadableFile, match=message):
        load(folder)


def test_another_models_arrays_are_refused(folder, tmp_path):
    fit().save(tmp_path / "other")
    shutil.copy(*tmp_path.glob("other/*.safetensors"), *folder.glob("*.safetensors"))
    with pytest.raises(UnreadableFile, match="another model"):
        load(folder)


def test_a_wrong_path_is_named(folder):
    with pytest.raises(FileNotFoundError, match=r"holds no model\.json"):
        load(folder.parent)
    with pytest.raises(NotADirectoryError, match="is a file"):
        fit().save(folder / "model.json")


def test_an_interrupted_save_leaves_the_old_model_and_a_whole_one_replaces_it(folder, monkeypatch):
    def replace_all_but_the_description(source, target, replace=os.replace):
        if Path(target).name == "model.json":
            raise OSError("The disk is full.")
        replace(source, target)

    before, model = load(folder).hierarchy_, fit()
    (folder / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "replace", replace_all_but_the_description)
        model.save(folder)
    assert load(folder).hierarchy_ == before != KNOWN
    model.save(folder)
    assert load(folder).hierarchy_ == KNOWN
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors", ".txt"]
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


def test_a_source_that_is_not_json_is_refused_before_anything_is_written(tmp_path):
    model = fit()
    model.source_ = {"images": [tmp_path]}
    with pytest.raises(ValueError, match="plain JSON"):
        model.save(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_backbone_is_remembered_through_later_saves(tmp_path):
    fit().save(tmp_path, backbone=tiny(4))
    load(tmp_path).save(tmp_path)
    assert load(tmp_path, backbone=tiny(4)).source_["backbone"]["name"] == tiny(4).name
    with pytest.raises(ValueError, match=re.escape(tiny(8).name)):
        load(tmp_path, backbone=tiny(8))


def test_a_backbone_is_known_by_its_features_and_a_new_one_replaces_the_record(tmp_path):
    model = fit()
    model.save(tmp_path)
    with pytest.raises(ValueError, match="no backbone"):
        load(tmp_path, backbone=tiny(4))
    model.source_ = {"note": "kept"}
    model.save(tmp_path, backbone=replace(tiny(4), name="mine"))
    repackaged = replace(tiny(4), weights="the same numbers in another file")
    assert load(tmp_path, backbone=repackaged).source_["backbone"]["name"] == "mine"
    model.save(tmp_path, backbone=tiny(8))
    assert load(tmp_path, backbone=tiny(8)).source_["note"] == "kept"


def test_loading_and_predicting_import_no_compiler_and_no_backbone_library(tmp_path):
    fit().save(tmp_path / "model", backbone=tiny(4))
    script = (
        "import hicem, sys; model = hicem.load('model');"
        "model.predict([[0] * 8], interventions={'fruit': True}); model.explain([0] * 8);"
        "print({'numba', 'transformers', 'timm', 'open_clip'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"


def test_a_backbone_is_recorded_by_its_name_in_the_registry(tmp_path):
    fit().save(tmp_path, backbone="pixels")
    whole = tiny(12).viewing(whole=True)
    load(tmp_path, backbone=whole).save(tmp_path, backbone=whole)
    assert load(tmp_path, backbone="pixels").source_["backbone"]["name"] == "pixels"


def test_a_name_is_refused_for_a_backbone_that_cropped():
    folder = FIXTURES / "synthetic_a3e7893/fit_pixels"
    with pytest.raises(ValueError, match="whole=False"):
        load(folder, backbone="pixels")
    assert load(folder, backbone=ImageEncoder("pixels", whole=False).fit().backbone_).hierarchy_.n_top
