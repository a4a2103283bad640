"""A model that lives on: other rows, rows without a class, answers that change one, and the audit."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from hicem import Concept, HiCEMClassifier, Hierarchy, load
from hicem.project.project import Project

KINDS = np.array(
    ["Apple/Gala", "Apple/Fuji", "Pear/Anjou", "Pear/Bosc", "Kiwi", "Apple/Cox", "Plum/red", "Plum/blue"]
)
CLASSES = np.array([kind.partition("/")[0] for kind in KINDS])


def synthetic(kinds, seed, width=64):
    kinds = np.asarray(kinds)
    centres = np.random.default_rng(0).normal(size=(len(KINDS), width)) * 12 / width**0.5
    return (
        centres[kinds] + np.random.default_rng(seed).normal(size=(len(kinds), width)) / 2,
        CLASSES[kinds],
        KINDS[kinds],
    )


FIRST = synthetic(np.arange(300) % 5, 1)


def fitted(X, y, **concepts):
    return HiCEMClassifier(max_epochs=15, random_state=0).fit(X, y, **concepts)


@pytest.fixture(scope="module")
def named():
    X, y, fine = FIRST
    found = (model := fitted(X, y)).fine_labels_["class"]
    model.rename({found[row]: fine[row].partition("/")[2] for row in range(4)})
    model.answer(X, dict(enumerate(fine[:4])))
    assert (model.fine_labels_["class"] == fine).all()
    return model


@pytest.fixture
def model(named):
    return deepcopy(named)


def joined(*parts):
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_in_any_order_keep_their_labels_and_answers(model, seed):
    rng = np.random.default_rng(seed)
    X, y, fine = joined(FIRST, synthetic(rng.integers(5, size=100), 2))
    rows = rng.permutation(np.r_[:4, 4 + rng.permutation(396)[:300]])
    if seed % 2:  # encoded again, with other rounding; and with an edit that the network has not learnt
        X, fine = X.astype(np.float16), np.char.replace(np.char.replace(fine, "Anjou", "any"), "Bosc", "any")
        model.merge(["Pear/Anjou", "Pear/Bosc"], "any")
    model.refit(X[rows], pd.Series(y[rows], rows))
    assert model.fine_labels_["class"].to_dict() == dict(zip(rows, fine[rows], strict=True))
    assert model.answers_.to_dict() == dict(enumerate(fine[:4]))
    assert (model.changes_.added, model.changes_.removed) == ((rows >= 300).sum(), 300 - (rows < 300).sum())
    assert not model.changes_.offered and (model.predict_fine(X)["class"] == fine).mean() > 0.98


def test_a_new_kind_is_offered_and_a_new_class_is_split(model):
    X, y, fine = joined(FIRST, synthetic(np.arange(240) % 8, 2))
    changes = model.refit(X, y).changes_
    assert (changes.new_classes, changes.offered) == (["Plum"], ["Apple/1"])
    assert adjusted_rand_score(fine, model.fine_labels_["class"]) == 1
    assert (model.predict(X) == y).all()


def test_names_outlive_every_row_but_lost_answers_are_reported(model):
    X, y, fine = synthetic(np.arange(200) % 5, 3)
    with pytest.warns(UserWarning, match="300 removed"):
        model.refit(X, y)
    assert (model.fine_labels_["class"] == fine).all() and model.changes_.lost_answers == 4


def test_a_group_that_was_never_learnt_outlives_its_rows_too(model):
    X, y, fine = synthetic(np.arange(200) % 5, 3)
    with pytest.raises(ValueError, match="old rows first"):  # a copy lacks the training features
        deepcopy(model).merge(["Pear/Anjou", "Pear/Bosc"], "any").refit(X, y)
    with pytest.warns(UserWarning, match="300 removed"):
        model.refit(FIRST[0]).merge(["Pear/Anjou", "Pear/Bosc"], "any").refit(X, y)
    assert (model.fine_labels_["class"] == np.where(y == "Pear", "Pear/any", fine)).all()


def test_a_narrow_table_is_known_again_in_single_precision():
    X, y, _ = synthetic(np.arange(300) % 5, 1, width=5)
    order = np.random.default_rng(0).permutation(300)
    changes = fitted(X, y).refit(X.astype(np.float32)[order], y[order]).changes_
    assert (changes.added, changes.removed) == (0, 0)


def test_corrected_labels_of_a_given_tree_are_taken():
    X, y, fine = FIRST
    concepts = pd.DataFrame({"apple": y == "Apple", "apple/a": fine == KINDS[0], "apple/b": fine == KINDS[1]})
    model = HiCEMClassifier(hierarchy=Hierarchy([Concept("apple", ["a", "b"])]), max_epochs=2).fit(
        X, y, concepts=concepts
    )
    model.move([0], "apple/a").refit(
        X, y, concepts=concepts.set_axis(["apple", "apple/b", "apple/a"], axis=1)
    )
    assert model.fine_labels_["apple"][[0, 5, 6]].tolist() == ["apple/a", "apple/b", "apple/a"]


def test_a_renamed_class_keeps_its_groups_and_a_removed_one_goes(model):
    X, y, fine = (part[FIRST[1] != "Kiwi"] for part in FIRST)
    with pytest.warns(UserWarning, match="Kiwi"):
        model.refit(X, np.char.replace(y, "Apple", "Reinette"))
    assert model.classes_.tolist() == ["Pear", "Reinette"] and len(model.answers_) == 4
    assert (model.fine_labels_["class"] == np.char.replace(fine, "Apple", "Reinette")).all()


def test_a_refit_that_fails_changes_nothing(model):
    X, y, _ = FIRST
    before = model.state_
    with pytest.raises(ValueError, match="two classes"):
        model.refit(X[y == "Pear"], y[y == "Pear"])
    assert model.state_ is before and len(model.classes_) == 3


def test_a_copy_takes_its_twins_answer(model):
    X, y, _ = FIRST
    model.move([7], "Pear/odd").refit(np.vstack([X, X[7]]), [*y, y[7]])
    assert model.answers_[[7, 300]].tolist() == ["Pear/odd"] * 2 and model.changes_.added == 1


def test_an_answer_changes_a_class_until_the_data_says_something_new(tmp_path):
    X, truth, _ = FIRST
    (y := truth.copy())[[2, 3]] = "Apple"
    model = HiCEMClassifier(n_children={"Apple": 2}, max_epochs=15, random_state=0).fit(X, y)
    found = model.suspects(X)
    assert dict(zip(found.row, found.suggested, strict=True)) == {2: "Pear", 3: "Pear"}
    model.answer(X, {2: "Pear", 3: "Pear/Bosc"}).refit(X[::-1], y[::-1]).save(tmp_path)
    fine = (model := load(tmp_path)).fine_labels_["class"].to_numpy()[::-1]
    assert (fine[2], fine[3]) == (fine[7], "Pear/Bosc") and model.suspects(X[::-1]).empty
    y[3] = "Kiwi"
    with pytest.warns(UserWarning, match="1 relabelled"):
        assert model.refit(X, y).fine_labels_["class"][[2, 3]].tolist() == [fine[7], "Kiwi"]


def test_a_name_that_is_a_class_and_a_group_is_refused(model):
    with pytest.raises(ValueError, match="a class or a group"):
        model.answer(FIRST[0], {1: "Kiwi"})
    assert model.answer(FIRST[0], {1: "Kiwi/?"}).fine_labels_["class"][1] == "Kiwi"


def test_no_answer_empties_a_class(model):
    with pytest.raises(ValueError, match="empty"):
        model.move(FIRST[1] == "Kiwi", "Apple/Gala")


@pytest.mark.parametrize("holder", [list, pd.Series, lambda y: pd.Series(y, dtype="string"), pd.Categorical])
def test_rows_without_a_class_get_one_and_shape_the_groups(holder):
    X, y, fine = FIRST
    model = fitted(X, holder([name if row < 30 else None for row, name in enumerate(y)]))
    assert model.classes_.tolist() == ["Apple", "Kiwi", "Pear"] and (model.predict(X) == y).all()
    assert adjusted_rand_score(fine, model.fine_labels_["class"]) == 1
    assert model.predicted_.tolist() == [False] * 30 + [True] * 270
    assert model.answer(X, {40: "Apple"}).refit(X).predicted_.sum() == 269 and model.answers_.empty


def test_guessed_classes_are_never_scored_as_if_they_were_true():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 4)), np.where(np.arange(3000) < 1000, rng.integers(2, size=3000), np.nan)
    model = HiCEMClassifier(max_epochs=15, depth=0, random_state=0).fit(X, y)
    assert model.classes_.tolist() == [0, 1] and model.validation_accuracy_["HiCEM"] < 0.65
    assert model.suspects(X).row.max() < 1000


def test_an_answer_spreads_to_rows_whose_class_was_a_guess():
    X, y, _ = FIRST
    is_anjou = np.arange(300) % 5 == 2
    model = fitted(X, np.where(is_anjou | (np.arange(300) > 20), None, y))
    other = next(name for name in model.classes_ if name not in model.fine_labels_["class"][2])
    model.answer(X, {row: f"{other}/?" for row in np.flatnonzero(is_anjou)[:5]})
    assert model.fine_labels_["class"][is_anjou].str.startswith(other).all()
    assert (model.fine_labels_["class"].str.partition("/")[0] == y)[~is_anjou].all()


def test_with_no_labels_the_whole_set_is_one_parent(tmp_path):
    X, _, fine = FIRST
    fitted(X, [None] * 300).save(tmp_path)
    model = load(tmp_path)
    assert model.classes_.tolist() == ["all"] and not model.predicted_.any() and model.suspects(X).empty
    assert adjusted_rand_score(fine, model.predict_fine(X)["class"]) == 1
    assert np.allclose(model.predict_concepts(X).iloc[:, 1:].sum(axis=1), 1, atol=1e-5)
    more, _, fine = joined(FIRST, synthetic(np.arange(120) % 6, 2))
    assert adjusted_rand_score(fine, model.refit(more).fine_labels_["class"]) == 1
    assert model.explain(X[0]).label == "all"


def test_a_model_with_concepts_takes_more_rows_with_theirs():
    X, y, fine = joined(FIRST, synthetic(np.arange(100) % 5, 2))
    concepts = pd.DataFrame({"apple": y == "Apple", "pome": y != "Kiwi"})
    model = fitted(X[:300], fine[:300], concepts=concepts[:300])
    before = model.fine_labels_
    with pytest.raises(ValueError, match="concepts="):
        model.refit(X, fine)
    labels = model.refit(X, np.where(np.arange(400) < 350, fine, None), concepts=concepts).fine_labels_
    assert labels[:300].equals(before) and labels[300:].reset_index(drop=True).equals(before[:100])
    assert (model.predict(X) == fine).all() and model.predicted_.sum() == 50


def test_a_refit_on_other_rows_is_saved_as_a_step(model, tmp_path):
    model.save(tmp_path)
    X, y, _ = joined(FIRST, synthetic(np.arange(160) % 8, 2))
    load(tmp_path).refit(X, pd.Series(y, range(1000, 1460))).save(tmp_path)
    assert load(tmp_path).index_[0] == 1000 and "Plum" in load(tmp_path).predict(X)
    Project(tmp_path).go(-1)
    assert load(tmp_path).fine_labels_.equals(model.fine_labels_)
    assert np.array_equal(load(tmp_path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("share", "count", "skips"), [(0.5, 30, 0), (0.8, 50, 0), (0.97, 30, 0), (0.7, 50, 0.5)]
)
def test_the_audits_interval_covers_the_truth(named, share, count, skips):
    "The person skips only wrong rows, which is the worst case."
    rng, is_right, covered = np.random.default_rng(0), np.arange(300) < 300 * share, []
    for seed in range(300):
        model = named.with_state(replace(named.state_, seed=seed))
        rows = [row for row in model.audit(n=count).rows if is_right[row] or rng.random() >= skips]
        audit = model.audit({row: is_right[row] for row in rows})
        covered.append(audit.low <= share <= audit.high)
        assert audit.high - audit.low < 0.4 + skips
    assert np.mean(covered) >= 0.9


def test_an_audit_outlives_a_new_name_and_changes_nothing(model):
    rows, state = model.audit().rows, model.state_
    assert model.audit(dict.fromkeys(rows, True)).share == 1 and model.state_ is state
    assert (model.rename({"Apple/Gala": "red"}).audit().rows == rows).all()
    with pytest.raises(TypeError, match="True or False"):
        model.audit({rows[0]: "no"})
