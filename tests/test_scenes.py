"Sub-concepts among the things in a picture: in Python, on the command line and in the workbench."

import io
import json
import shutil
from base64 import b64decode
from copy import copy
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from synthetic_scenes import COLOURS, FRUITS, contents, rows, write_pictures
from test_commands import hicem, predictions
from test_workbench import Client
from tiny_clip import write_tiny_dinov2

from hicem import HiCEMClassifier, ImageEncoder, PatchEncoder, load
from hicem.backbones.base import ImageTextBackbone
from hicem.backbones.resnet import tiny
from hicem.estimator.scenes import heat_map

SHOWN, CONCEPTS, CLASSES = contents(240, seed=1)
X, PLACES = rows(SHOWN, seed=1)
NEW, NEW_CONCEPTS, NEW_CLASSES = contents(80, seed=2)
NEW_X, NEW_PLACES = rows(NEW, seed=2)


def fit(features=X, concepts=CONCEPTS, **settings):
    return HiCEMClassifier(max_epochs=30, random_state=0, **settings).fit(
        features, CLASSES, concepts=concepts
    )


def paths_of(labels, shown):
    "Each fruit's child: the one whose labels are most like its own."
    children = labels.filter(like="fruit/") == 1
    return {name: children.eq(shown[name].to_numpy(), axis=0).mean().idxmax() for name in FRUITS}


@pytest.fixture(scope="module")
def fitted():
    return fit()


@pytest.fixture
def model(fitted):
    return copy(fitted)


def test_each_fruit_is_a_child_and_the_yoghurt_that_comes_with_them_is_not(model):
    paths, probs = paths_of(model.training_concepts_, SHOWN), model.predict_concepts(NEW_X)
    assert sorted(paths.values()) == [*model.sub_concepts_.index] == ["fruit/1", "fruit/2", "fruit/3"]
    assert all(((probs[path] > 0.5) == NEW[name]).mean() > 0.95 for name, path in paths.items())
    assert model.score(NEW_X, NEW_CLASSES) > 0.95


def test_a_child_is_seen_where_its_thing_is_whatever_the_edits(model):
    paths = paths_of(model.training_concepts_, SHOWN)
    model.rename({paths["lemon"]: "lemon"}).merge([paths["lime"], paths["cherry"]], "small").drop("milk")
    for path, names in {"fruit/lemon": ["lemon"], "fruit/small": ["cherry", "lime"], "fruit": FRUITS}.items():
        for row in np.flatnonzero(NEW[names].any(axis=1)):
            region = heat_map(model.state_, NEW_X[row], model.hierarchy_.index(path)).argmax() // 16
            assert region in NEW_PLACES[row, NEW.columns.isin(names) & NEW.iloc[row]]
    probs = model.refit(X).predict_concepts(NEW_X)
    assert ((probs["fruit/small"] > 0.5) == (NEW["cherry"] | NEW["lime"])).mean() > 0.95


@pytest.mark.parametrize("present", [True, False])
def test_correcting_a_child_leaves_its_siblings_alone(model, present):
    before, after = (
        model.predict_concepts(NEW_X, interventions={"fruit": True, **more})
        for more in ({}, {"fruit/1": present})
    )
    assert (after["fruit/1"] == present).all() and (before["fruit/1"] > 0.5).nunique() == 2
    pd.testing.assert_frame_equal(before[["fruit/2", "fruit/3"]], after[["fruit/2", "fruit/3"]])


def test_new_rows_get_all_their_children(model):
    paths, concepts = paths_of(model.training_concepts_, SHOWN), pd.concat([NEW_CONCEPTS, CONCEPTS[20:]])
    model.refit(np.vstack([NEW_X, X[20:]]), [*NEW_CLASSES, *CLASSES[20:]], concepts=concepts.to_numpy())
    assert (model.changes_.added, model.changes_.removed) == (80, 20)
    taught = model.training_concepts_[[*paths.values()]].to_numpy()[:80] == 1
    assert (taught == NEW[FRUITS].to_numpy()).mean() > 0.97


def test_pictures_of_a_dropped_kind_are_not_given_its_siblings(model):
    model.drop(paths_of(model.training_concepts_, SHOWN)["cherry"])
    alone, concepts = (
        (NEW["cherry"] & ~NEW["lemon"] & ~NEW["lime"]).to_numpy(),
        pd.concat([NEW_CONCEPTS, CONCEPTS]),
    )
    model.refit(np.vstack([NEW_X, X]), [*NEW_CLASSES, *CLASSES], concepts=concepts.to_numpy())
    assert (model.training_concepts_.filter(like="fruit/")[:80][alone] == 0).all(axis=None)
    probs = model.predict_concepts(NEW_X[alone]).mean()
    assert probs.filter(like="fruit/").max() < 0.3 and probs["fruit"] > 0.5


def with_backgrounds(features, backgrounds):
    return features + np.pad(np.tile(backgrounds, 64), [(0, 0), (0, 1024)]).astype(np.float32)


def test_pictures_from_a_few_fixed_cameras_are_all_searched():
    rooms = np.random.default_rng(0).normal(size=(24, 24))[np.arange(240) % 24]
    assert len(fit(with_backgrounds(X, rooms)).sub_concepts_) == 3


def test_a_foreign_scene_is_unfamiliar_though_it_shows_no_thing(model):
    empty = rows(NEW & False, seed=3)[0]
    foreign = with_backgrounds(empty, np.random.default_rng(0).normal(size=(80, 24)))
    assert model.familiarity(foreign).max() < 0.01 < 0.2 < np.median(model.familiarity(NEW_X))


def test_each_group_of_a_report_has_all_the_scenes_that_show_it(model):
    groups = model.evaluate(NEW_X, NEW_CLASSES).groups
    for name, path in paths_of(model.training_concepts_, SHOWN).items():
        assert abs((groups == path).sum() - NEW[name].sum()) <= 2


def test_a_concept_that_no_thing_carries_is_named():
    with pytest.warns(UserWarning, match="'indoors'"):
        fit(concepts=CONCEPTS.assign(indoors=np.random.default_rng(3).integers(2, size=240)))


def test_concepts_that_are_always_together_get_no_children():
    model = fit(concepts=CONCEPTS.assign(bowl=CONCEPTS["fruit"]))
    assert model.sub_concepts_.empty
    assert ((model.predict_concepts(NEW_X)["bowl"] > 0.5) == NEW_CONCEPTS["fruit"]).mean() > 0.95


def test_a_count_is_obeyed_and_labels_may_be_unknown():
    hidden = np.random.default_rng(0).random(CONCEPTS.shape) < 0.15
    model = fit(concepts=CONCEPTS.mask(hidden), n_children={"fruit": 2})
    assert [*model.sub_concepts_.index] == ["fruit/1", "fruit/2"]
    assert model.training_concepts_["fruit/1"][hidden[:, -1]].isna().all()


def test_what_makes_no_sense_for_scenes_is_refused(model):
    refused = {
        "concepts=": lambda: fit(concepts=None),
        "Leave out the depth": lambda: fit(depth=2),
        "Too few things": lambda: fit(n_children={"milk": 200}),
        "No thing": lambda: fit(rows(SHOWN & False, seed=1)[0]),
        "PatchEncoder": lambda: model.predict(X / 2),
        "split": lambda: model.split(X, "fruit"),
        "moved": lambda: model.move([0], "fruit/1"),
        "answered": lambda: model.answer(X, {0: "fruit/1"}),
    }
    for words, call in refused.items():
        with pytest.raises(ValueError, match=words):
            call()


def test_a_stored_model_of_scenes_predicts_as_it_did():
    folder = Path(__file__).parent / "fixtures" / "synthetic_model_v8"
    then, model = json.loads((folder / "expected.json").read_bytes()), load(folder / "model")
    np.testing.assert_allclose(model.predict_concepts(NEW_X[:5]), then["concepts"], atol=1e-5)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    "A folder of pictures and their model, and what each picture shows."
    folder = tmp_path_factory.mktemp("scenes")
    shown = write_pictures(folder / "pictures", 170, seed=0)
    write_tiny_dinov2(folder / "weights", "small")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        table, options = folder / "pictures/scenes.csv", ["--target", "dish", "--models", folder / "weights"]
        hicem("fit", table, *options, "--scenes", "--max-epochs", "30", "--out", folder / "model")
        yield folder, shown


@pytest.fixture
def saved(home):
    yield (folder := shutil.copytree(home[0] / "model", home[0] / "copy"))
    shutil.rmtree(folder)


def listed(folder):
    "labels.csv, with a column for each child."
    labels = pd.read_csv(folder / "labels.csv", index_col="image")
    return labels["children"].str.get_dummies("; ")


def colour_in(jpeg, place=(0.5, 0.5)):
    "The thing whose colour is at a place in a picture."
    image = Image.open(io.BytesIO(jpeg))
    pixel = image.getpixel((int(place[0] * image.width), int(place[1] * image.height)))
    return next((name for name, own in COLOURS.items() if np.abs(np.subtract(own, pixel)).max() < 60), None)


def test_fit_lists_each_pictures_children_and_predict_agrees(home):
    (folder, shown), labels = home, listed(home[0] / "model")
    paths = paths_of(labels, shown)
    assert sorted(paths.values()) == [*labels] and [*labels.index] == [*shown.index]
    assert (labels[[*paths.values()]] == shown[FRUITS].to_numpy()).mean(axis=None) > 0.97
    predicted = predictions(folder / "model", folder / "pictures", "--models", folder / "weights")
    assert ((predicted[f"p({paths['lime']})"].astype(float) > 0.5) == shown["lime"].to_numpy()).mean() > 0.97


def test_fit_names_the_option_and_checks_it_before_encoding(home, tmp_path):
    table, out = home[0] / "pictures/scenes.csv", ["--out", tmp_path / "out"]
    pd.read_csv(table).assign(bowl=lambda own: own["fruit"]).to_csv(
        several := table.with_name("several.csv"), index=False
    )
    quick = "--target", "dish", "--backbone", "pixels", "--max-epochs", "1", "--overwrite", *out
    assert "--scenes" in hicem("fit", several, *quick).output
    assert "--scenes" not in hicem("fit", table, *quick, "--concept", "milk").output
    assert "--backbone" in hicem("fit", table, *quick, "--scenes", status=2).output
    output = hicem(
        "fit", table, "--target", "dish", "--scenes", "--sides", "both", "--out", tmp_path / "x", status=1
    ).output
    assert "sides" in output and "Encoding" not in output


def test_the_review_page_the_workbench_and_explain_show_the_thing_itself(home, saved):
    folder, shown = home
    lime = paths_of(listed(saved), shown)["lime"]
    hicem("rename", saved, f"{lime}=lime")
    hicem("review", saved)
    page = BeautifulSoup((saved / "review.html").read_text("utf-8"), "html.parser")
    crops = page.find("h3", string="fruit/lime").parent("img")[:6]
    assert {colour_in(b64decode(crop["src"].partition(",")[2])) for crop in crops} == {"lime"}

    client = Client(saved, models=folder / "weights")
    row = next(node for node in client.get("/api/state")["nodes"] if node["name"] == "lime")["strip"][0]
    assert colour_in(client.get(f"/pictures/small/{row}", path="fruit/lime")) == "lime"
    assert client.get(f"/pictures/heat/{row}", path="fruit/lime") and client.get("/api/map", path="fruit")
    assert "several" in str(client.edit("split", 400, path="fruit", n=2))

    picture, encoder = folder / "pictures" / shown["lime"].idxmax(), PatchEncoder(models=folder / "weights")
    found = load(saved).explain(encoder.transform([picture])[0], image=picture, encoder=encoder)
    y, x = np.argwhere(found.regions["fruit/lime"] == 1)[0]
    assert colour_in(picture.read_bytes(), ((x + 0.5) / 32, (y + 0.5) / 32)) == "lime"
    image = BeautifulSoup(found._repr_html_(), "html.parser").find("img", alt="Where fruit/lime is seen")
    assert colour_in(b64decode(image["src"].partition(",")[2]), (0.75, 0.5)) == "lime"


def test_edits_and_updates_reach_the_labels_and_the_exported_folders(home, saved, tmp_path):
    folder, shown = home
    paths, client = paths_of(listed(saved), shown), Client(saved, models=folder / "weights")
    client.edit("merge", paths=[paths["lemon"], paths["lime"]], name="citrus")
    citrus = listed(saved)["fruit/citrus"]  # with the network still behind
    assert (citrus == (shown["lemon"] | shown["lime"])).mean() > 0.97
    assert (
        sum(name.startswith("fruit/citrus/") for name in ZipFile(client.export("folders.zip")).namelist())
        == citrus.sum()
    )
    more = write_pictures(tmp_path / "more", 12, seed=5)
    hicem("update", saved, tmp_path / "more/scenes.csv", "--models", folder / "weights")
    added = listed(saved).filter(like="5-0", axis=0)["fruit/citrus"]
    assert added.tolist() == (more["lemon"] | more["lime"]).tolist()


def test_children_are_named_from_their_crops(home, saved):
    class Reader(ImageTextBackbone):
        def encode_text(self, texts, **_):
            names = [next(name for name in COLOURS if name in text) for text in texts]
            return ImageEncoder(tiny(1), cache=False).transform(
                [Image.new("RGB", (9, 9), COLOURS[n]) for n in names]
            )

    shown, model = home[1], load(saved)
    paths, pictures = paths_of(listed(saved), shown), model.origin_.examples.files[: len(model.index_)]
    encoder, before = ImageEncoder(Reader(**vars(tiny(1))), cache=False), model.training_concepts_
    model.name_children(images=pictures, candidates={"fruit": FRUITS}, encoder=encoder)
    assert all(model.training_concepts_[f"fruit/{name}"].equals(before[path]) for name, path in paths.items())
