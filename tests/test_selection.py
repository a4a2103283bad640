"Selection without fine labels, and the score that its benchmark uses."

import sys
from dataclasses import astuple
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, f1_score

from hicem.splitting.cuts import Cutter
from hicem.splitting.varieties import find_varieties
from hicem.splitting.views import make_space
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
    return features, present, child[present]


def select(features, present, max_children=None):
    parents = present[:, None]
    return find_varieties(make_space(features, parents, 0), parents, max_children, 0)[0]


@pytest.mark.parametrize("children", [2, 3, 4])
def test_finds_the_children_and_not_the_walls(children):
    features, present, truth = synthetic_side(children)
    found = select(features, present)
    assert found.labels.shape == (400, children) and (found.labels.sum(1) == present).all()
    assert adjusted_rand_score(found.labels[present].argmax(1), truth) > 0.95
    assert found.support.tolist() == sorted(found.labels.sum(0), reverse=True)
    assert ((found.activations > 0) == found.labels).all() and found.activations.max() <= 1
    assert (found.stability > 0.9).all() and (found.stability <= 1).all()


@pytest.mark.parametrize("walls", [1, 3, 8])
def test_clusters_that_the_controls_share_are_not_children(walls):
    found = select(*synthetic_side(1, rows=800, walls=walls)[:2])
    assert found.labels.shape == found.activations.shape == (800, 0) and not found.strategy


def test_smooth_variation_is_not_split_though_only_the_parent_has_it():
    features, present, _ = synthetic_side(1, walls=1)
    features[present, 0] += 6 * np.random.default_rng(1).normal(size=200)
    assert not select(features, present).support.size


def test_members_beyond_the_sample_are_labelled():
    features, present, truth = synthetic_side(3, rows=5000)
    assert adjusted_rand_score(select(features, present).labels[present].argmax(1), truth) > 0.99


@pytest.mark.parametrize("controls", [0, 1, 5])
def test_few_controls_leave_plain_clustering(controls):
    features, present, truth = synthetic_side(3, walls=1)
    rows = np.r_[np.flatnonzero(present), np.flatnonzero(~present)[:controls]]
    assert adjusted_rand_score(select(features[rows], present[rows]).labels[:200].argmax(1), truth) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_thirty_kinds_of_one_parent_are_found_though_they_touch(seed):
    rng = np.random.default_rng(seed)
    kind = np.repeat(range(30), np.geomspace(60, 20, 30).astype(int))
    found = select(rng.normal(size=(len(kind), 48)) + 0.7 * rng.normal(size=(30, 48))[kind], kind >= 0)
    assert one_to_one_f1(found.labels, np.eye(30, dtype=bool)[kind]) > 0.75


def test_a_row_of_two_items_is_sorted_by_the_one_that_the_concept_is_about():
    rng = np.random.default_rng(0)
    kinds, looks = rng.integers(6, size=(2, 500)), 1.5 * rng.normal(size=(6, 24))
    features, parents = (
        np.hstack(looks[kinds] + rng.normal(size=(2, 500, 24))),
        np.hstack(np.eye(3)[kinds // 2]) > 0,
    )
    for column, found in enumerate(find_varieties(make_space(features, parents, 0), parents, None, 0)):
        members = parents[:, column]
        assert adjusted_rand_score(found.labels[members].argmax(1), kinds[column // 3, members]) > 0.95


def test_one_doubly_labelled_row_changes_no_other():
    rng = np.random.default_rng(0)
    kind = rng.integers(9, size=600)
    features, parents = (
        rng.normal(size=(600, 32)) + 1.2 * rng.normal(size=(9, 32))[kind],
        np.eye(3)[kind // 3] > 0,
    )
    doubled = np.vstack([np.ones(3, bool), parents[1:]])
    before, after = (find_varieties(make_space(features, p, 0), p, None, 0) for p in (parents, doubled))
    assert all(one_to_one_f1(a.labels[1:], b.labels[1:]) > 0.99 for a, b in zip(before, after, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_each_cut_divides_one_group_of_the_one_before(seed):
    cutter = Cutter(np.random.default_rng(seed).standard_t(3, size=(60, 5)), seed)
    for count in range(1, 60):
        assert len(set(cutter.nested(count))) == count
        assert len({*zip(cutter.nested(count), cutter.nested(count + 1), strict=True)}) == count + 1


def test_the_seed_fixes_the_result_and_the_unit_does_not_matter():
    features, present, _ = synthetic_side(3)
    first, again, scaled = (select(unit * features, present) for unit in (1, 1, 1e-6))
    assert all(map(np.array_equal, astuple(first), astuple(again)))
    assert np.array_equal(first.labels, scaled.labels)


def test_max_children_is_a_limit():
    assert len(select(*synthetic_side(4)[:2], max_children=3).support) in (2, 3)


@pytest.mark.parametrize("members", [0, 1, 19])
def test_a_small_side_gets_no_children(members):
    features, present, _ = synthetic_side(2)
    assert not select(features, present & (present.cumsum() <= members)).support.size


@pytest.mark.filterwarnings("error")
def test_repeated_rows():
    present = np.arange(120) < 80
    assert not select(np.ones((120, 1)), present).support.size
    two_values = np.r_[np.full(50, -1.0), np.full(30, 1.0), np.zeros(40)][:, None]
    assert select(two_values, present).support.tolist() == [50, 30]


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


def test_other_concepts_that_tell_the_kinds_apart_cost_no_children():
    kinds, alone, beside = np.arange(480) % 8, 0, 0
    concepts = np.column_stack([kinds < 4, kinds >= 4, kinds % 2 == 0, kinds % 4 < 2])

    def children(features, known):
        found = find_varieties(make_space(features, known, 0), known, None, 0)
        return len(found[0].support) + len(found[1].support)

    for rng in map(np.random.default_rng, range(1, 7)):
        features = rng.normal(size=(8, 20))[kinds] + rng.normal(size=(480, 20))
        alone, beside = alone + children(features, concepts[:, :2]), beside + children(features, concepts)
    assert beside >= 0.95 * alone and alone >= 36  # of 48


@pytest.mark.parametrize("seed", range(4))
def test_labels_that_a_parents_features_do_not_show_make_no_children(seed):
    rng = np.random.default_rng(seed)
    concepts = rng.random((600, 4)) < 0.5
    hidden = concepts[:, :1]  # the first concept hides the others
    features = rng.normal(size=(600, 40)) + np.hstack([hidden, concepts[:, 1:] & ~hidden]) @ rng.normal(
        size=(4, 40)
    )
    assert not len(find_varieties(make_space(features, concepts, 0), concepts, None, 0)[0].support)
