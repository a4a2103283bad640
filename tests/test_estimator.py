"`HiCEMClassifier` as a scikit-learn estimator: what it accepts, what it finds, and what it refuses."

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from synthetic_plates import FOODS, KNOWN, synthetic_plates

import hicem
from hicem import HiCEMClassifier, Hierarchy

X, y, TRUTH = synthetic_plates(400)
C = TRUTH[["fruit"]]


def brief(**settings):
    return HiCEMClassifier(**{"max_epochs": 2, "depth": 0, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def model():
    return brief(max_epochs=20, depth=1).fit(X, y, concepts=C)


class DerivesConcepts(HiCEMClassifier):
    "scikit-learn's checks pass only X and y, so the one concept is whether the first feature is high."

    def fit(self, X, y):
        try:
            first = np.asarray(X)[:, 0].real.astype(float)
            concepts = first > first.sum() / max(len(first), 1)
        except (IndexError, TypeError, ValueError):  # the estimator must refuse this X itself
            concepts = None
        return super().fit(X, y, concepts=concepts)


@parametrize_with_checks(
    [DerivesConcepts(max_epochs=3, learning_rate=0.02, max_children=2)],
    expected_failed_checks=lambda _: {"check_supervised_y_no_nan": "NaN marks a row without a label"},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_scikit_learn_check_of_column_names():
    check_dataframe_column_names_consistency("DerivesConcepts", DerivesConcepts(max_epochs=1, depth=0))


def test_the_package_imports_nothing_heavy_and_keeps_its_version():
    probe = "import hicem, sys; print(hicem.__version__, {'numpy', 'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split()[1] == "set()"
    assert not hasattr(hicem, "Classifier")


def test_finds_the_hidden_kinds_on_new_examples(model):
    features, labels, truth = synthetic_plates(300, seed=1)
    found = model.predict_concepts(features)
    assert list(found) == ["fruit", "fruit/1", "fruit/2", "fruit/3"]
    agreement = ((found.to_numpy()[:, 1:, None] > 0.5) == truth.to_numpy()[:, None, 1:]).mean(0)
    assert sorted(agreement.argmax(1)) == [0, 1, 2] and agreement.max(1).min() > 0.95
    assert model.score(features, labels) > 0.95


def test_reports_agree_with_the_training_labels(model):
    labels = model.training_concepts_
    assert model.sub_concepts_.support.to_dict() == labels.iloc[:, 1:].sum().to_dict()
    assert model.sub_concepts_.share.sum() == pytest.approx(1)
    assert model.sub_concepts_.stability.between(0, 1).all()
    for path in labels:
        shown = model.prototypes(path, count=None)
        assert set(shown.row) == set(np.flatnonzero(labels[path] == 1))
        assert shown.activation.is_monotonic_decreasing and model.prototypes(path).equals(shown[:16])


def test_both_sides_can_be_split():
    model = brief(max_epochs=10, depth=1, sides="both").fit(X, y, concepts={"pome": np.isin(y, FOODS[:2])})
    assert model.hierarchy_.paths == ("pome", "pome/1", "pome/2", "pome/~1", "pome/~2")
    assert {frozenset(y[model.prototypes(f"pome/~{n}").row]) for n in (1, 2)} == {
        frozenset(["plum"]),
        frozenset(["bread"]),
    }


def test_the_children_that_are_found_are_obeyed_once_named():
    features, food, truth = synthetic_plates(400, seed=1)
    model = HiCEMClassifier(max_epochs=30, random_state=0)
    model.fit(features, food, concepts=truth[["fruit"]])
    kinds = {path: set(food[model.prototypes(path, None).row]) for path in model.sub_concepts_.index}
    assert sorted(map(sorted, kinds.values())) == [["apple"], ["pear"], ["plum"]]
    assert model.score(features, food) == 1  # so training met no real mistake to learn from
    model.rename({path: kind for path, (kind,) in kinds.items()})
    for kind in FOODS[:3]:
        assert (model.predict(features, interventions={f"fruit/{kind}": True}) == kind).mean() > 0.95


def test_with_classes_as_concepts_a_class_own_concept_always_gives_that_class():
    names, wild = sorted(set(y)), 100 * np.random.default_rng(0).normal(size=X.shape)
    model = brief(max_epochs=10).fit(X, y, concepts={name: y == name for name in names})
    for name in names:
        assert (model.predict(np.vstack([X, wild]), interventions={name: True}) == name).all()
        assert (model.predict(X, interventions={name: False}) != name).all()


def test_depth_splits_sub_concepts_again():
    rng = np.random.default_rng(0)
    kind = rng.integers(5, size=800)
    centres = np.array([[1, 0, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]])
    features = centres[kind].repeat([5, 5, 1, 1], axis=1) + 0.1 * rng.normal(size=(800, 12))
    model = brief(max_epochs=10, depth=2, max_children=2).fit(features, kind, concepts={"fruit": kind < 4})
    hierarchy, labels = model.hierarchy_, model.training_concepts_.to_numpy()
    assert len(hierarchy.levels) == 3  # two children cannot hold four kinds
    for side in map(hierarchy.side_of, hierarchy.levels[2]):
        children = labels[:, hierarchy.children(side)]
        assert np.array_equal(children.sum(1), labels[:, side.concept])
        assert pd.DataFrame(children).groupby(kind).std().max(axis=None) < 0.15  # no kind is cut in two
    assert model.sub_concepts_.stability.notna().all()


def test_unknown_concept_values_are_inferred():
    hidden = np.random.default_rng(0).random(len(y)) < 0.5
    model = brief(max_epochs=20, depth=1).fit(X, y, concepts=C.astype("boolean").mask(hidden[:, None]))
    assert model.training_concepts_.fruit.isna().tolist() == hidden.tolist()
    assert model.sub_concepts_.share.sum() == pytest.approx(1)
    assert ((model.predict_concepts(X).fruit > 0.5) == C.fruit).mean() > 0.97


def test_a_constant_or_rare_concept_does_not_stop_discovery():
    concepts = {"always": np.ones(len(y)), "never": np.zeros(len(y)), "once": np.arange(len(y)) == 0}
    model = brief(depth=1).fit(X, y, concepts=concepts)
    assert {path.partition("/")[0] for path in model.sub_concepts_.index} <= {"always"}
    assert model.prototypes("never").empty and model.prototypes("once").row.tolist() == [0]


def test_a_known_hierarchy_skips_discovery_and_matches_columns_by_name():
    assert brief(hierarchy=Hierarchy(["fruit"]), depth=1).fit(X, y, concepts=C).sub_concepts_.empty
    assert len(brief(depth=1).fit(X, y, concepts=C).sub_concepts_) == 3
    named, bare = (
        brief(hierarchy=KNOWN, depth=1).fit(X, y, concepts=c) for c in (TRUTH.iloc[:, ::-1], TRUTH.values)
    )
    assert named.hierarchy_ == KNOWN and named.sub_concepts_.stability.isna().all()
    assert named.predict_concepts(X).equals(bare.predict_concepts(X))


def test_every_container_gives_the_same_model():
    single = X.astype(np.float32)
    frame = pd.DataFrame(single, index=np.arange(len(y))[::-1] + 1000).add_prefix("x")
    forms = [
        (single, y, C.to_numpy()),
        (single.tolist(), y.tolist(), C.fruit.tolist()),
        (torch.tensor(single, requires_grad=True), y, torch.tensor(C.to_numpy())),
        (frame, pd.Series(y, dtype="category"), C.astype("Int64")),
    ]
    first, *others = (brief().fit(f, labels, concepts=c).predict_proba(f) for f, labels, c in forms)
    assert all(np.array_equal(first, other) for other in others)
    assert brief().fit(frame, y, concepts=C).predict_concepts(frame).index.equals(frame.index)


def test_a_slash_in_a_name_is_escaped_and_either_spelling_corrects_it():
    model = brief().fit(X, y, concepts=C.rename(columns={"fruit": "fruit/veg"}))
    assert list(model.predict_concepts(X)) == [r"fruit\/veg"]
    escaped, bare = (
        model.predict_proba(X, interventions={name: True}) for name in (r"fruit\/veg", "fruit/veg")
    )
    assert np.array_equal(escaped, bare) and not np.array_equal(bare, model.predict_proba(X))


def test_the_seed_alone_decides_and_global_generators_are_left_alone(model):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with torch.no_grad():
        again = clone(model).fit(X, y, concepts=C)
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()
    assert again.predict_concepts(X).equals(model.predict_concepts(X))
    first, second = (brief(random_state=seed).fit(X, y, concepts=C).predict_proba(X) for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_an_example_gets_the_same_answer_alone_or_in_any_batch(model):
    many = np.random.default_rng(0).normal(size=(5000, X.shape[1]))
    probs, concepts = model.predict_proba(many), model.predict_concepts(many).to_numpy()
    for rows in ([0], [4095, 4096], [4999], np.arange(70)[::-1]):
        assert np.array_equal(model.predict_proba(many[rows]), probs[rows])
        assert np.array_equal(model.predict_concepts(many[rows]), concepts[rows])


def test_a_table_of_interventions_applies_row_by_row(model):
    rows = [{"fruit/1": True}, {}, {"fruit": False}, {"fruit/2": False, "fruit": True}]
    one_by_one = [model.predict_proba(X[[n]], interventions=row)[0] for n, row in enumerate(rows)]
    assert np.array_equal(model.predict_proba(X[:4], interventions=pd.DataFrame(rows)), one_by_one)
    assert np.array_equal(one_by_one[1], model.predict_proba(X[[1]])[0])


def test_grid_search_over_a_pipeline_splits_the_concepts_with_the_rows():
    grid = {"hicemclassifier__learning_rate": [1e-7, 0.02]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), brief(max_epochs=4)), grid, cv=2, error_score="raise"
    )
    search.fit(X, y, hicemclassifier__concepts=C)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    assert set(search.best_estimator_.predict(X, interventions={"fruit": True})) <= set(FOODS)


def spoiled(table, row, value):
    table = pd.DataFrame(table).astype(object)
    table.iloc[row, 0] = value
    return table


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"concepts": C[:-1]}, "concepts.*399.*400"),
        ({"concepts": C[[]]}, "at least one concept"),
        ({"concepts": C[["fruit", "fruit"]]}, r"repeat \['fruit'\]"),
        ({"concepts": spoiled(C, 5, "yes")}, "'yes'.*'fruit'.*row 5"),
        ({"concepts": spoiled(C, 6, -1)}, "-1.*'fruit'.*row 6"),
        ({"concepts": C.assign(warm=np.nan)}, "concepts.*'warm'"),
        ({"X": pd.DataFrame(X), "concepts": C[::-1]}, "another order"),
        ({"X": spoiled(X, 7, np.nan)}, "row 7, column 0"),
        ({"y": ["pie"] * len(y)}, "only one class"),
    ],
)
def test_bad_training_data_is_named_and_leaves_no_model(changes, message):
    model = brief(max_epochs=1).fit(X[:20], y[:20], concepts=C[:20])
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y, "concepts": C} | changes)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("depth", 1.5),
        ("sides", "negative"),
        ("method", "SAE"),
        ("method", KMeans),
        ("method", None),
        ("learning_rate", np.nan),
        ("validation_fraction", 1),
        ("device", "gpu"),
        ("hierarchy", {"fruit": ["apple"]}),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        brief(**{name: value}).fit(X, y, concepts=C)


@pytest.mark.parametrize(
    ("interventions", "message"),
    [
        ({"fruit/4": True}, "'fruit/4'"),
        ({"fruit/1": "no"}, "'no'.*'fruit/1'"),
        ({"fruit/1": True, "fruit": False}, "'fruit'=False.*'fruit/1'=True"),
        (C[:3], "interventions.* 3 .*400"),
        (np.ones((400, 2)), "interventions.* 2 .* 4 "),
    ],
)
def test_bad_interventions_are_named(model, interventions, message):
    with pytest.raises(ValueError, match=message):
        model.predict(X, interventions=interventions)
