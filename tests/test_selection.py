"Selection without fine labels, and the score that its benchmark uses."

import sys
from dataclasses import astuple
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, f1_score

from hicem.splitting.selection import select_sub_concepts
from hicem.support.storage import load_json

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from selection_scores import one_to_one_f1, task_label_children, true_corrections


def synthetic_side(children, rows=400, width=24, walls=3, seed=0):
    "Half of the rows have one of `children`. All have one of `walls`, which is more prominent."
    rng = np.random.default_rng(seed)
    present, child = np.arange(rows) % 2 == 0, rng.integers(children, size=rows)
    features = (
        rng.normal(size=(rows, width)) + 3 * rng.normal(size=(walls, width))[rng.integers(walls, size=rows)]
    )
    features += 2 * rng.normal(size=(children, width))[child] * present[:, None]
    return features @ rng.normal(size=(width, 8)), features, present, child[present]


@pytest.mark.parametrize(("method", "children"), [("clustering", 2), ("clustering", 4), ("sae", 2)])
def test_finds_the_children_and_not_the_walls(method, children):
    *inputs, present, truth = synthetic_side(children)
    found = select_sub_concepts(*inputs, present, method=method)
    assert found.labels.shape == (400, children) and (found.labels.sum(1) == present).all()
    assert adjusted_rand_score(found.labels[present].argmax(1), truth) > 0.95
    assert found.support.tolist() == sorted(found.labels.sum(0), reverse=True)
    assert ((found.activations > 0) == found.labels).all() and found.activations.max() <= 1
    assert (found.stability > 0.9).all() and (found.stability <= 1).all()


@pytest.mark.parametrize("method", ["clustering", "sae"])
def test_a_small_side_may_get_a_surplus_child_but_no_mixed_one(method):
    *inputs, present, truth = synthetic_side(3)
    labels = select_sub_concepts(*inputs, present, method=method).labels[present]
    assert labels.shape[1] in (3, 4) and all(len(set(truth[child])) == 1 for child in labels.T)


@pytest.mark.parametrize("walls", [1, 3, 8])
def test_clusters_that_the_controls_share_are_not_children(walls):
    found = select_sub_concepts(*synthetic_side(1, rows=800, walls=walls)[:3])
    assert [array.shape for array in astuple(found)] == [(800, 0), (800, 0), (0,), (0,)]


def test_smooth_variation_is_not_split_though_only_the_parent_has_it():
    embeddings, features, present, _ = synthetic_side(1, walls=1)
    features[present, 0] += 6 * np.random.default_rng(1).normal(size=200)
    assert not select_sub_concepts(embeddings, features, present).support.size


def test_members_beyond_the_sample_are_labelled(monkeypatch):
    monkeypatch.setattr("hicem.splitting.selection.MAX_MEMBERS", 150)
    *inputs, present, truth = synthetic_side(3, rows=1000)
    assert adjusted_rand_score(select_sub_concepts(*inputs, present).labels[present].argmax(1), truth) > 0.95


@pytest.mark.parametrize("controls", [0, 1, 5])
def test_few_controls_leave_plain_clustering(controls):
    embeddings, features, present, truth = synthetic_side(3, walls=1)
    rows = np.r_[np.flatnonzero(present), np.flatnonzero(~present)[:controls]]
    found = select_sub_concepts(embeddings[rows], features[rows], present[rows])
    assert adjusted_rand_score(found.labels[:200].argmax(1), truth) > 0.95


def test_the_seed_fixes_the_result_and_the_unit_does_not_matter():
    embeddings, features, present, _ = synthetic_side(3)
    first, again, scaled = (
        select_sub_concepts(embeddings, unit * features, present) for unit in (1, 1, 1e-6)
    )
    assert all(map(np.array_equal, astuple(first), astuple(again)))
    assert np.array_equal(first.labels, scaled.labels)


def test_max_children_is_a_limit():
    assert len(select_sub_concepts(*synthetic_side(4)[:3], max_children=3).support) in (2, 3)


@pytest.mark.parametrize("members", [0, 1, 39])
def test_a_small_side_gets_no_children(members):
    embeddings, features, present, _ = synthetic_side(2)
    assert not select_sub_concepts(embeddings, features, present & (present.cumsum() <= members)).support.size


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["clustering", "sae"])
def test_repeated_rows(method):
    present, constant = np.arange(120) < 80, np.ones((120, 1))
    assert not select_sub_concepts(constant, constant, present, method=method).support.size
    two_values = np.r_[np.full(50, -1.0), np.full(30, 1.0), np.zeros(40)][:, None]
    assert select_sub_concepts(constant, two_values, present, method=method).support.tolist() == [50, 30]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "turtle"}, "'sae' or 'clustering'"),
        ({"present": np.ones(5)}, "a boolean per example"),
        ({"features": np.ones((4, 2))}, r"features has shape \(4, 2\)"),
        ({"embeddings": np.ones(5)}, "embeddings has shape"),
        ({"features": np.c_[[0, 1, 2, np.nan, 4]]}, "features has NaN or infinity in row 3"),
        ({"max_children": 1}, "max_children"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"embeddings": np.ones((5, 2)), "features": np.ones((5, 2)), "present": np.ones(5, bool)}
    with pytest.raises(ValueError, match=message):
        select_sub_concepts(**good | change)


@pytest.mark.parametrize("counts", [(3, 3), (2, 4), (4, 2)])
def test_the_score_is_that_of_the_best_pairing(counts):
    rng = np.random.default_rng(0)
    found, truth = (rng.random((30, count)) < 0.4 for count in counts)
    fewer, more = sorted([found.T, truth.T], key=len)
    totals = [sum(map(f1_score, fewer, pairing)) for pairing in permutations(more, len(fewer))]
    assert one_to_one_f1(found, truth) == pytest.approx(max(totals) / max(counts))


def test_hand_worked_scores_and_corrections():
    truth = np.eye(2, dtype=bool)[[0, 0, 1]]
    surplus = np.c_[truth[:, 1], [True, False, False], truth[:, 0]]
    assert one_to_one_f1(surplus, truth) == pytest.approx(2 / 3) and one_to_one_f1(truth[:, :0], truth) == 0
    np.testing.assert_array_equal(true_corrections(surplus, truth, truth[:1]), [[0, np.nan, 1]])
    children = task_label_children(np.array([4, 7]), np.array([7, 4, 4]), np.array([True, True, False]))
    assert children.tolist() == [[False, True], [True, False], [False, False]]


def test_the_published_records_are_of_held_out_examples_and_three_seeds():
    paths = sorted((Path(__file__).parents[1] / "data/benchmarks/selection").glob("*.json"))
    assert paths
    for record in (load_json(path, "benchmark") for path in paths):
        assert record["split"] == "test" and [trial["seed"] for trial in record["trials"]] == [0, 1, 2]
