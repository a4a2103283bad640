"The human step: rename, merge, drop, refit, and names from CLIP."

from copy import deepcopy
from itertools import product

import numpy as np
import pytest
from synthetic_plates import KNOWN, synthetic_plates
from tiny_clip import COLOURS, SHAPES, write_tiny_clip

from hicem import HiCEMClassifier, load
from hicem.backbones.base import encode_pixels
from hicem.backbones.clip import clip
from hicem.datasets.shapes import draw_scene
from hicem.estimator import tree
from hicem.hierarchy import Concept, Hierarchy
from hicem.support.runtime import pick_device

X, y, TRUTH = synthetic_plates(300)


@pytest.fixture(scope="module")
def fitted():
    return HiCEMClassifier(hierarchy=KNOWN, max_epochs=15, random_state=0).fit(X, y, concepts=TRUTH)


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


def test_renaming_changes_names_and_nothing_else(model, fitted):
    model.rename({"fruit": "produce", "fruit/apple": "pear", "fruit/pear": "apple"})
    assert list(model.predict_concepts(X)) == ["produce", "produce/pear", "produce/apple", "produce/plum"]
    assert np.array_equal(
        model.predict_proba(X, interventions={"produce/pear": True}),
        fitted.predict_proba(X, interventions={"fruit/apple": True}),
    )
    assert model.prototypes("produce/pear").equals(fitted.prototypes("fruit/apple"))


def test_a_loaded_model_can_be_merged_and_refitted(fitted, tmp_path):
    fitted.save(tmp_path)
    model = load(tmp_path).merge(["fruit/plum", "fruit/apple"], "red")
    for use in (lambda: model.predict(X), lambda: model.explain(X[0]), lambda: model.predict_fine(X + 1)):
        with pytest.raises(ValueError, match="refit"):
            use()
    assert set(y[model.prototypes("fruit/red", None).row]) == {"apple", "plum"}
    found = model.refit(X, y).predict_concepts(X)
    assert list(found) == ["fruit", "fruit/red", "fruit/pear"]
    assert ((found["fruit/red"] > 0.5) == np.isin(y, ["apple", "plum"])).mean() > 0.97


def test_examples_of_a_dropped_child_keep_their_parent_and_class(model):
    model.drop("fruit/plum").refit(X, y)
    assert model.predict_concepts(X).fruit[y == "plum"].mean() > 0.8 and model.score(X, y) > 0.97
    assert (model.predict(X, interventions=TRUTH[["fruit/apple", "fruit/pear"]]) == y).mean() > 0.97
    assert (model.predict(X, interventions={"fruit/pear": True}) == "pear").all()


def test_a_refit_without_edits_gives_the_same_model(model, fitted):
    assert np.array_equal(model.refit(X, y).predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.rename({"fruit/apple": "pear"}), "its own name"),
        (lambda m: m.rename({"fruit/apple": " "}), "Give a name"),
        (lambda m: m.merge(["fruit/apple"]), "two or more"),
        (lambda m: m.merge(["fruit", "fruit/apple"]), "top-level"),
        (lambda m: m.merge(["fruit/apple", "fruit/pear"], "plum"), "its own name"),
        (lambda m: m.drop(["fruit/apple", "fruit/fig"]), "no concept 'fruit/fig'"),
        (lambda m: m.drop("fruit"), "at least one concept"),
        (lambda m: m.ask(X[:-1]), "the 300 rows"),
        (lambda m: m.ask(X[np.argsort(y)]), "same order"),
        (lambda m: m.refit(X + 1, y), "concepts="),
    ],
)
def test_a_refused_edit_changes_nothing(model, fitted, edit, message):
    with pytest.raises(ValueError, match=message):
        edit(model)
    assert model.predict_concepts(X).equals(fitted.predict_concepts(X))


def tagged(hierarchy):
    "A tree whose stability column tells where each concept began."
    ones = np.ones((1, len(hierarchy)), np.float32)
    return tree.LabelledTree(hierarchy, ones, ones, np.arange(len(hierarchy), dtype=float))


def test_columns_follow_their_concepts_through_a_drop(synthetic_hierarchy):
    paths = synthetic_hierarchy.paths
    for gone in paths[1:]:
        edited = tree.drop(tagged(synthetic_hierarchy), [gone])
        kept = [path for path in paths if path != gone and not path.startswith(f"{gone}/")]
        assert list(edited.hierarchy.paths) == [paths[int(tag)] for tag in edited.stability] == kept


def test_merged_parents_pool_their_children():
    before = Hierarchy(
        [Concept("a", [Concept("x", ["1", "2"]), Concept("y", ["1"]), Concept("z", ["1", "k"])])]
    )
    edited = tree.merge(tagged(before), ["a/x", "a/z"])
    origins = dict(
        zip(edited.hierarchy.paths, (before.paths[int(tag)] for tag in edited.stability), strict=True)
    )
    assert {new: old for new, old in origins.items() if new != old} == {"a/x/3": "a/z/1", "a/x/k": "a/z/k"}
    assert len(origins) == len(before) - 1


def test_clip_names_numbered_sub_concepts(tmp_path):
    write_tiny_clip(tmp_path)
    backbone, rng = clip("ViT-L/14", tmp_path, allow_download=False), np.random.default_rng(0)
    scenes = np.array([scene for scene in product(SHAPES, COLOURS, COLOURS) if scene[1] != scene[2]] * 4)
    pixels = [backbone.preprocessing.pixels(draw_scene(*scene, rng)) for scene in scenes]
    features = encode_pixels(backbone.build(), backbone.preprocessing, pixels, pick_device("cpu"))
    kinds = scenes[:, [1]] == ["red", "green", "blue"]
    model = HiCEMClassifier(hierarchy=Hierarchy([Concept("bright", ["1", "2", "sky"])]), max_epochs=1)
    model.fit(features, scenes[:, 0], concepts=np.column_stack([kinds.any(1), kinds]))
    names = model.suggest_names(features, [*SHAPES, *COLOURS, ""], backbone)
    assert model.rename(names).hierarchy_.names == ("bright", "red", "green", "sky")
