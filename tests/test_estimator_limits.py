"""Groups of rows, outlying features, and sizes beyond the limits."""

import json
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from synthetic_plates import synthetic_plates

from hicem import CEM, Concept, HiCEM, HiCEMClassifier, Hierarchy, load
from hicem.estimator.holding_out import hold_out
from hicem.hierarchy import MAX_LEVELS, hierarchy_from_json
from hicem.splitting.markers import find_markers
from hicem.splitting.sae import BatchTopKSAE

X, y, TRUTH = synthetic_plates(200)
C = TRUTH[["fruit"]]


def brief(**settings):
    return HiCEMClassifier(**{"max_epochs": 1, "depth": 0, "random_state": 0} | settings)


def test_groups_stay_whole_and_every_class_keeps_rows(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(rng.integers(40, 300), size=600)
    labels = rng.integers(3, size=600) if seed % 2 else groups % 3
    labels[groups == groups[0]] = 3  # a class that only one group shows
    held = hold_out(labels, 0.25, seed, groups)
    assert not set(groups[held]) & set(groups[~held]) and set(labels[~held]) == set(labels)
    assert held.mean() == pytest.approx(0.25, abs=0.05)


def test_knowing_the_person_no_longer_passes_for_knowing_the_class(tmp_path):
    rng, person = np.random.default_rng(0), np.arange(400) % 50
    photos = rng.normal(size=(50, 64))[person] + rng.normal(size=(400, 64))  # too unlike to be repeats
    coin, model = (
        rng.integers(2, size=50)[person],
        brief(max_epochs=10, learning_rate=0.02, validation_fraction=0.3),
    )
    assert model.fit(photos, coin, concepts=coin).validation_accuracy_["HiCEM"] > 0.8
    model.fit(photos, coin, concepts=coin, groups=[f"synthetic person {n}" for n in person]).save(tmp_path)
    assert model.validation_accuracy_["HiCEM"] < 0.7
    assert load(tmp_path).refit(photos, coin).validation_accuracy_.equals(model.validation_accuracy_)
    assert not any(b"synthetic person" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("groups", "message"), [(range(199), "199 rows"), ([1, None] * 100, "row 1"), (X, "8 columns")]
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=f"groups has.*{message}"):
        brief().fit(X, y, concepts=C, groups=groups)


def test_the_second_format_keeps_its_groups():
    fixture = Path(__file__).parent / "fixtures/synthetic_model_v2"
    model, then = load(fixture), json.loads(fixture.with_suffix(".json").read_bytes())
    np.testing.assert_allclose(model.predict_proba(then["features"]), then["probabilities"], rtol=1e-6)
    assert model._state.groups.tolist() == then["groups"]


@pytest.mark.parametrize("share", [0, 0.003, 0.05])
def test_a_row_with_a_code_is_predicted_from_its_other_features(share, tmp_path):
    rng, (new, truth, _) = np.random.default_rng(0), synthetic_plates(400, seed=1)
    features = np.where(rng.random(X.shape) < share, -9999, X)
    brief(max_epochs=15, learning_rate=0.01).fit(features, y, concepts=C).save(tmp_path)
    new[np.arange(400), rng.integers(8, size=400)] = rng.choice([-9999, 999], 400)
    assert load(tmp_path).score(new, truth) > 0.95


def test_a_model_stored_without_a_reach_reads_a_code_as_an_extreme():
    model = load(Path(__file__).parent / "fixtures/synthetic_model_v2")
    code, other = (np.full((1, model.n_features_in_), value) for value in (-9999, -5432))
    assert np.array_equal(model.predict_proba(code), model.predict_proba(other))


@pytest.mark.parametrize("rows", [[5], range(0, 300, 3)])
@pytest.mark.parametrize(("high", "code"), [(2, -9999), (5, 999), (90, 9999), (10**6, 1e30)])
def test_a_code_is_found_in_one_row_or_many(rows, high, code):
    column = np.random.default_rng(0).integers(high, size=300).astype(float)
    column[rows] = code
    assert np.flatnonzero(find_markers(column[:, None])[0]).tolist() == list(rows)


def test_ordinary_columns_have_no_outliers(seed):
    rng = np.random.default_rng(seed)
    rectified = (rng.normal(size=(40, 500)) - np.linspace(0, 4, 40)[:, None]).clip(0)
    others = [rng.lognormal(size=500), rng.poisson(0.1, 500), np.arange(500) == 3, np.zeros(500)]
    two_kinds = rng.normal(np.arange(500) % 4 == 0, 0.01)
    assert not any(find_markers(column[:, None]) for column in [*rectified, *others, two_kinds])


def chain(levels):
    return reduce(lambda child, n: Concept(f"c{n}", [child]), range(levels - 1), Concept("leaf"))


def test_the_deepest_tree_is_fitted_saved_loaded_and_printed(tmp_path):
    tree, labels = Hierarchy([chain(MAX_LEVELS)]), np.tile(C[:16], MAX_LEVELS)
    model = clone(brief(hierarchy=tree, embedding_size=1)).fit(X[:16], y[:16], concepts=labels)
    model.save(tmp_path)
    assert load(tmp_path).hierarchy_ == tree and "leaf" in str(load(tmp_path).explain(X[0]))


def test_a_deeper_tree_is_refused_at_once():
    stored = reduce(lambda child, _: {"name": "c", "positive": [child], "negative": []}, range(400), "leaf")
    for make in (lambda: Hierarchy([chain(MAX_LEVELS + 1)]), lambda: hierarchy_from_json([stored])):
        with pytest.raises(ValueError, match="at most 100 levels"):
            make()


@pytest.mark.parametrize(
    "make",
    [
        lambda size: brief(embedding_size=size).fit(X, y, concepts=C),
        lambda size: brief(depth=size).fit(X, y, concepts=C),
        lambda size: CEM(Hierarchy(["fruit"]), 800, 2, embedding_size=size),
        lambda size: HiCEM(Hierarchy(["fruit"]), 800, 2, embedding_size=size),
        lambda size: BatchTopKSAE(dict_size=size).fit(np.tile(X, 100)),
    ],
)
def test_an_absurd_size_is_refused_by_name(make):
    with pytest.raises(ValueError, match=r"^(embedding_size|dict_size|depth) "):
        make(10**9)


def test_a_small_fit_compiles_nothing():
    probe = (
        "import sys, numpy as np, hicem; X = np.random.default_rng(0).normal(size=(200, 8))\n"
        "hicem.HiCEMClassifier(max_epochs=2).fit(X, X[:, 0] > 0); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "False"
