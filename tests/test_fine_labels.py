"Coarse labels in, fine labels out: discovery from the classes alone, and a person's edits."

import io
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from torch import nn

from hicem import HiCEMClassifier, ImageEncoder, load
from hicem.backbones.base import Backbone, Preprocessing
from hicem.estimator.discovery import LimitWarning
from hicem.explain.regions import heat_maps
from hicem.splitting.varieties import find_varieties
from hicem.splitting.views import make_space, nearest

KINDS = np.array(["Apple/Gala", "Apple/Fuji", "Apple/Cox", "Pear/Anjou", "Pear/Bosc", "Kiwi"])


def synthetic(size, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(KINDS), size=size)
    classes = np.array([name.partition("/")[0] for name in KINDS])
    return np.eye(12)[kind] + 0.1 * rng.normal(size=(size, 12)), classes[kind], KINDS[kind]


X, y, FINE = synthetic(360)


def brief(**settings):
    return HiCEMClassifier(**{"max_epochs": 12, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def fitted():
    return brief().fit(X, y)


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


@pytest.fixture
def named(model):
    return model.rename(
        {p: FINE[model.prototypes(p).row[0]].partition("/")[2] for p in model.sub_concepts_.index}
    )


def labels(model):
    return model.fine_labels_["class"].to_numpy()


def test_the_classes_alone_give_fine_labels_for_new_rows(named):
    new, _, truth = synthetic(200, seed=1)
    found = named.predict_fine(pd.DataFrame(new, index=range(5, 205)))
    assert list(found) == ["class"] and found.index[0] == 5
    assert (labels(named) == FINE).all() and (found["class"] == truth).mean() > 0.97


def test_correcting_one_class_settles_the_others(named):
    assert set(named.predict(X, interventions={"Kiwi": True})) == {"Kiwi"}
    assert set(named.predict_fine(X, interventions={"Pear/Bosc": True})["class"]) == {"Pear/Bosc"}
    assert "Apple/Cox" not in set(named.predict_fine(X, interventions={"Apple/Cox": False})["class"])
    assert named.explain(X[0], interventions={"Pear/Bosc": True}).concepts.probability["Apple"] == 0
    with pytest.raises(ValueError, match="exclude each other"):
        named.predict(X, interventions={"Kiwi": True, "Pear/Bosc": True})


def test_an_exclusive_group_is_one_column_and_other_concepts_have_their_own(tmp_path):
    concepts = (
        pd.get_dummies(y, dtype=float).where(lambda table: table == 1).assign(sweet=FINE == "Apple/Gala")
    )
    brief(exclusive={"fruit": ["Apple", "Kiwi", "Pear"]}, depth=0).fit(X, y, concepts=concepts).save(tmp_path)
    model = load(tmp_path)
    found = model.predict_fine(X)
    assert list(found) == ["fruit", "sweet"] and (found["fruit"] == y).mean() > 0.97
    assert (found["sweet"].notna() == concepts["sweet"]).mean() > 0.97
    model.drop("Apple").refit(X, y)
    assert set(model.predict_fine(X, interventions={"Pear": True})["fruit"]) == {"Pear"}
    with pytest.raises(ValueError, match=r"Row \d+ has several .* 'all'"):
        brief(exclusive={"all": ["Apple", "sweet"]}).fit(X, y, concepts=concepts)


@pytest.mark.parametrize(
    ("counts", "expected"), [(2, [2, 2, 2]), ({"Apple": 5, "Pear": 1}, [5, 0, 0]), ({"Kiwi": 2}, [3, 2, 2])]
)
def test_given_counts_are_kept_and_the_others_found(counts, expected):
    model = clone(brief(n_children=counts, max_epochs=1)).fit(X, y)
    assert [len(model.hierarchy_.below(top)) for top in range(3)] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_children": {"Plum": 2}}, "'Plum'"),
        ({"n_children": 2.5}, "whole number"),
        ({"n_children": {"Kiwi": 500}}, "'Kiwi' has too few"),
        ({"n_children": 2, "method": "paper-sae"}, "method='clustering'"),
    ],
)
def test_a_count_that_cannot_be_used_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        brief(max_epochs=1, **settings).fit(X, y)


def test_a_limit_that_decided_a_count_is_said_and_the_default_grows_with_the_data():
    with pytest.warns(LimitWarning, match="'Apple'.*max_children allows 2"):
        brief(max_children=2, max_epochs=1).fit(X, y)
    rng, kind = np.random.default_rng(0), np.arange(600) % 15
    many = np.eye(40)[kind] + 0.08 * rng.normal(size=(600, 40))
    assert adjusted_rand_score(kind, labels(brief(max_epochs=1).fit(many, kind < 13))) == 1


@pytest.mark.parametrize("seed", range(6))
def test_clear_varieties_of_any_number_and_size_are_found_exactly(seed):
    rng = np.random.default_rng(seed)
    parent_of = np.repeat(range(4), rng.integers(1, 6, size=4))
    kind = np.repeat(range(len(parent_of)), (15 * 20 ** rng.random(len(parent_of))).astype(int))
    features = rng.normal(size=(len(kind), 48)) + 1.5 * rng.normal(size=(len(parent_of), 48))[kind]
    classes, parents = parent_of[kind], np.eye(4, dtype=bool)[parent_of[kind]]
    found = find_varieties(make_space(features, parents, seed), parents, None, seed)
    groups = sum(children.labels @ np.arange(len(children.support)) for children in found) + 10 * classes
    assert adjusted_rand_score(kind, groups) > 0.99


def test_neighbours_are_scipys():
    points = np.random.default_rng(0).normal(size=(1100, 5))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    assert np.array_equal(nearest(points, 4), cdist(points, points).argsort(1)[:, 1:5])


def test_a_few_answers_replace_every_number_and_survive_saving_and_refitting(model, tmp_path):
    rows = model.ask(X, 12)
    assert len(set(rows)) == 12 and set(FINE[rows]) == set(KINDS)
    model.answer(X, {row: FINE[row] for row in rows})
    assert (model.predict_fine(X)["class"] == FINE).all()
    model.save(tmp_path)
    model = load(tmp_path).refit(X, y)
    assert model.answers_.to_dict() == {row: FINE[row] for row in rows}
    assert (labels(model) == FINE).all() and not set(model.ask(X, 400)) & set(rows)


@pytest.mark.parametrize("seed", range(4))
def test_a_right_answer_names_its_group_and_leaves_touching_groups_alone(seed):
    rng, kinds = np.random.default_rng(seed), np.arange(400) % 4
    features, classes = rng.normal(size=(400, 12)) + 2.5 * np.eye(12)[kinds], np.where(kinds < 3, "a", "b")
    model = HiCEMClassifier(n_children={"a": 3}, max_epochs=1, random_state=0).fit(features, classes)
    before, row = model.fine_labels_["class"], int(model.prototypes("a/1", 20).row.iloc[-1])
    after = model.answer(features, {row: "named"}).fine_labels_["class"]
    assert after.tolist() == before.astype(str).replace("a/1", "a/named").tolist()


def test_an_answer_against_the_features_holds_and_spares_a_named_group(named):
    row = named.prototypes("Apple/Gala", None).row.iloc[-1]
    named.answer(X, {row: "apple / cox"}).refit(X, y)
    assert named.predict_fine(X[[row]])["class"][0] == "Apple/Cox"
    assert (labels(named) == FINE).mean() > 0.9 and len(named.sub_concepts_) == 5
    other = named.prototypes("Apple/Cox").row[0]
    assert named.answer(X, {other: "Apple/Fuji"}).answers_[row] == labels(named)[row] == "Apple/Cox"


def test_answers_make_children_of_a_whole_class(model):
    model.split(X, "Apple", 1)
    assert not model.hierarchy_.below(0)
    for kind in KINDS[:3]:  # one at a time
        rows = np.flatnonzero(kind == FINE)
        model.answer(X, dict.fromkeys(rows[:2], kind.partition("/")[2]))
    assert (labels(model) == FINE)[y == "Apple"].mean() > 0.95


def test_move_changes_only_its_rows(named):
    apples, kiwis = np.flatnonzero(y == "Apple")[:3], np.flatnonzero(y == "Kiwi")[:2]
    named.move(apples, r"Apple/red\/green").move(kiwis, to="Kiwi/gold")
    expected = np.where(y == "Kiwi", "Kiwi/1", FINE).astype(object)
    expected[apples], expected[kiwis] = r"Apple/red\/green", "Kiwi/gold"
    assert (labels(named) == expected).all()
    assert "Pear/Bosc" not in named.move(FINE == "Pear/Bosc", "Pear/Anjou").hierarchy_.paths


def test_answers_follow_renaming_and_merging_and_go_with_a_dropped_child(named):
    gala, bosc = (named.prototypes(path).row[0] for path in ("Apple/Gala", "Pear/Bosc"))
    named.move([gala], "Apple/Gala/striped").move([bosc], "Pear/Bosc").rename({"Apple/Gala": "Royal"})
    named.merge(["Apple/Royal", "Apple/Fuji"], "sweet").drop("Pear/Bosc")
    assert named.answers_.to_dict() == {gala: "Apple/sweet/striped"}
    assert named.refit(X, y).predict_fine(X[[gala]])["class"][0] == "Apple/sweet/striped"


def test_split_undoes_merge_and_keeps_answers(named):
    row = named.prototypes("Apple/Fuji").row[0]
    named.merge(["Apple/Gala", "Apple/Fuji"], "sweet").move([row], "Apple/sweet").split(X, "Apple/sweet", n=2)
    assert adjusted_rand_score(FINE, labels(named)) == 1
    assert set(FINE[labels(named) == "Apple/sweet"]) == {"Apple/Fuji"}
    named.split(X, "Apple", n=3)
    assert named.answers_[row] == "Apple/sweet" and adjusted_rand_score(FINE, labels(named)) > 0.95


APPLE = int(np.flatnonzero(y == "Apple")[0])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.answer(X, {APPLE: "Apple/new", 360: "Apple/new"}), "no training row 360"),
        (lambda m: m.answer(X, {APPLE: "Pear"}), f"Row {APPLE} has the answer 'Pear'"),
        (lambda m: m.answer(X, {APPLE: "Aple/Gala"}), "Did you mean"),
        (lambda m: m.move([APPLE], " "), "is no concept"),
        (lambda m: m.answer(X, {APPLE: np.nan}), "leave the row out"),
        (lambda m: m.answer(X[::-1], {APPLE: "Apple/new"}), "same order"),
        (lambda m: m.move([-1], "Apple/new"), "no training row -1"),
        (lambda m: m.ask(X[:9], 3), "360 rows"),
        (lambda m: m.split(X, "Apple/Cox", 300), "too few"),
        (lambda m: m.name_children(), "images= or as texts="),
        (lambda m: m.name_children(texts=["one"]), "fit was given 360"),
    ],
)
def test_a_bad_edit_is_named_and_changes_nothing(named, edit, message):
    with pytest.raises((ValueError, TypeError), match=message):
        edit(named)
    assert (named.predict_fine(X[:50] + 1e-3)["class"] == FINE[:50]).mean() > 0.95 and named.answers_.empty


def test_sentences_name_the_groups_that_no_person_has(model):
    own = labels(model)[FINE == "Pear/Bosc"][0]
    model.rename({own: "mine"}).name_children(
        texts=[f"buy the {kind.replace('/', ' ')} now" for kind in FINE]
    )
    for label, kind in {*zip(labels(model), FINE, strict=True)}:
        word = {"Pear/Bosc": "mine", "Kiwi": "Kiwi"}.get(kind, kind.partition("/")[2].lower())
        assert word in label.split("/")[-1].split()
    assert all(
        path.endswith(f"/{own[0]}") and "apple" not in own for path, own in model.suggested_names_.items()
    )


def test_a_concept_is_seen_where_it_is_and_a_model_carries_its_pictures(tmp_path):
    rng, corner = np.random.default_rng(0), np.arange(120) % 2
    pictures = rng.integers(60, size=(120, 12, 12, 3)).astype(np.uint8)
    pictures[corner == 0, :4, :4, 0] = pictures[corner == 1, 8:, 8:, 1] = 255
    encoder = ImageEncoder("pixels", cache=False)
    features = encoder.fit_transform(list(pictures))
    brief().fit(features, np.array(["<red>", "green"])[corner]).save(
        tmp_path, backbone="pixels", pictures=pictures
    )
    model = load(tmp_path)
    explanation = model.explain(features[0], image=pictures[0])
    heat = explanation.regions["<red>"]
    assert heat.shape == (12, 12) and heat[:4, :4].mean() > 3 * heat[:4, 8:].mean()
    assert "data:image/jpeg" in explanation._repr_html_() and "<red>" not in explanation._repr_html_()
    row = model.prototypes("green").row[0]
    assert np.asarray(Image.open(io.BytesIO(model._state.pictures[row])))[10, 10].argmax() == 1


def test_a_transformers_heat_comes_from_its_patches_and_not_its_class_token():
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.last = nn.Identity(), nn.Identity()

        def forward(self, images):
            tokens = self.patches(nn.functional.pad(images.flatten(2).mT, (0, 0, 1, 0)))
            return self.last(tokens.mean(1, keepdim=True) + tokens * 0)[:, 0]

    picture = Image.new("RGB", (3, 3))
    picture.putpixel((2, 0), (255, 0, 0))
    (heat,) = heat_maps(Backbone("tokens", Preprocessing(3, 3), "none", Tokens), picture, np.eye(3)[:1])
    assert heat.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]


def test_splitting_a_class_again_keeps_its_names_and_spreads_no_move(named):
    gala, cox = (named.prototypes(path).row[0] for path in ("Apple/Gala", "Apple/Cox"))
    named.move([gala], "Apple/Gala/red").move([cox], "odd").split(X, "Apple", 3)
    assert named.answers_.to_dict() == {gala: "Apple/Gala/red", cox: "Apple/odd"}
    assert [label.removesuffix("/1") for label in np.delete(labels(named), [gala, cox])] == [
        *np.delete(FINE, [gala, cox])
    ]


def test_names_can_be_asked_for_under_one_class(model):
    texts = [f"a {kind.replace('/', ' ')}" for kind in FINE]
    model.name_children(texts=texts, under="Pear")
    assert [name.isdecimal() for name in model.hierarchy_.names[3:]] == [True] * 3 + [False] * 2
    assert not any(name.isdecimal() for name in model.name_children(texts=texts).hierarchy_.names)


def test_a_bare_answer_is_a_kind_of_the_rows_own_class(named):
    assert named.move([APPLE], "odd").answers_[APPLE] == "Apple/odd"
    assert named.move([APPLE], "Apple/Kiwi").answers_[APPLE] == "Apple/Kiwi"
    with pytest.raises(ValueError, match="a class or a group"):
        named.answer(X, {APPLE: "kiwi"})


def test_an_answer_leaves_the_provided_labels_of_a_known_tree(named):
    model = brief(hierarchy=named.hierarchy_, max_epochs=1).fit(X, y, concepts=named.training_concepts_)
    row = named.prototypes("Apple/Gala").row[0]
    changed = model.answer(X, {row: "Apple/Cox"}).fine_labels_["Apple"][y == "Apple"] != FINE[y == "Apple"]
    assert changed.index[changed].tolist() == [row]


def test_the_model_records_what_decided_each_count(tmp_path):
    brief(n_children={"Pear": 2}, max_epochs=1).fit(X, y).save(tmp_path)
    assert load(tmp_path).strategies_ == {"Apple": "sizes differ", "Pear": "count given"}
