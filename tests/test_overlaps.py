"Sub-concepts that occur together."

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from hicem.splitting.overlaps import find_overlaps


def any_number(rng, rows, count):
    return rng.random((rows, count)).argsort(1) < rng.integers(1, count + 1, (rows, 1))


def synthetic_side(amounts, width=48, seed=0):
    "Members that hold `amounts` of each thing, and controls with none. All have one of four prominent walls."
    rng, (rows, count) = np.random.default_rng(seed), amounts.shape
    scenes = rng.normal(size=(2 * rows, width))
    scenes += 3 * rng.normal(size=(4, width))[rng.integers(4, size=2 * rows)]
    return scenes[:rows] + amounts @ rng.normal(size=(count, width)), scenes[rows:]


def worst_agreement(found, truth):
    assert found.activations.shape == truth.shape
    agreement = ((found.activations[:, :, None] > 0) == truth[:, None]).mean(0)
    return agreement[linear_sum_assignment(agreement, maximize=True)].min()


@pytest.mark.parametrize("count", [2, 4])
def test_finds_the_children_and_covers_the_side(count):
    truth = any_number(np.random.default_rng(1), 600, count)
    found = find_overlaps(*synthetic_side(truth), 5, 0)
    assert worst_agreement(found, truth) > 0.95 and (found.stability > 0.9).all()
    assert (found.activations.max(1) > 0).all() and found.activations.max() <= 1
    assert (truth[found.activations.argmax(0)].sum(1) == 1).all()  # a prototype shows its child alone


def test_a_child_may_be_nearly_always_present():
    truth = np.random.default_rng(1).random((800, 3)) < [0.9, 0.5, 0.3]
    truth = truth[truth.any(1)]
    assert worst_agreement(find_overlaps(*synthetic_side(truth), 4, 0), truth) > 0.95


def test_members_beyond_the_sample_are_labelled_and_the_seed_fixes_the_result(monkeypatch):
    monkeypatch.setattr("hicem.splitting.overlaps.MAX_MEMBERS", 400)
    truth = any_number(np.random.default_rng(1), 900, 3)
    first, again = (find_overlaps(*synthetic_side(truth), 3, 7) for _ in range(2))
    assert worst_agreement(first, truth) > 0.95 and all(map(np.array_equal, first, again))


def test_max_children_is_a_limit():
    found = find_overlaps(*synthetic_side(any_number(np.random.default_rng(1), 600, 4)), 3, 0)
    assert found.activations.shape[1] in (2, 3)


@pytest.mark.parametrize(
    "amounts",
    [
        np.ones((600, 1)),
        np.eye(2)[np.arange(600) % 2],
        np.eye(3)[np.arange(600) % 3],
        np.random.default_rng(1).normal(2, 1, (600, 3)),
        any_number(np.random.default_rng(1), 299, 3),
    ],
    ids=["one kind", "two exclusive", "three exclusive", "smooth", "too few"],
)
def test_other_sides_get_nothing(amounts):
    assert find_overlaps(*synthetic_side(amounts), 4, 0) is None


def test_factors_that_the_controls_have_too_are_not_children():
    members, controls = synthetic_side(np.ones((600, 1)))
    rng = np.random.default_rng(1)
    factors = any_number(rng, 1200, 3) @ rng.normal(size=(3, 48))
    assert find_overlaps(members + factors[:600], controls + factors[600:], 4, 0) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [1, 6])
def test_repeated_rows(width):
    controls = np.zeros((300, width))
    for members in (controls, controls + 1, controls + np.arange(300)[:, None] % 2):
        assert find_overlaps(members, controls, 4, 0) is None
