import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hicem.hierarchy import Concept, Hierarchy
from hicem.models.flat import CBM, CEM
from hicem.models.hicem import HiCEM
from hicem.models.interventions import InterventionRules, as_interventions

KITCHEN = Hierarchy([Concept("fruit", [Concept("apple", ["red"]), "pear"], ["bread"]), "milk"])
every_model = pytest.mark.parametrize("kind", [CBM, CEM, HiCEM])


def consequences(hierarchy, column):
    "What a present concept says of itself and its ancestors, by walking up the tree."
    values = {column: 1}
    while values[column] and (side := hierarchy.parents[column]):
        column, values[side.concept] = side.concept, int(side.positive)
    return values


def given(row):
    return {column: int(value) for column, value in enumerate(row.tolist()) if not math.isnan(value)}


def claims(hierarchy, row):
    present = [column for column, value in given(row).items() if value]
    return {*given(row).items(), *(claim for c in present for claim in consequences(hierarchy, c).items())}


def contradicts_itself(hierarchy, row):
    return len(dict(claims(hierarchy, row))) < len(claims(hierarchy, row))


def test_exactly_the_contradictory_corrections_are_refused(synthetic_hierarchy, synthetic_interventions):
    rules = InterventionRules(synthetic_hierarchy)
    for row in synthetic_interventions:
        if contradicts_itself(synthetic_hierarchy, row):
            with pytest.raises(ValueError, match=r"=(True|False) and .* contradict"):
                rules.check(row[None])
        else:
            rules.check(row[None])


def test_consistent_corrections_resolve_as_a_walk_up_the_tree_does(
    synthetic_hierarchy, synthetic_interventions
):
    tree = synthetic_hierarchy
    for row, resolved in zip(
        synthetic_interventions, InterventionRules(tree).resolve(synthetic_interventions), strict=True
    ):
        if not contradicts_itself(tree, row):
            known = dict(claims(tree, row))
            sides = {tree.side_of(c) for c in tree.sub_concepts if known.get(c)}
            assert given(resolved) == {c: 0 for side in sides for c in tree.children(side)} | known


def test_where_labels_disagree_the_parents_own_wins(synthetic_hierarchy, synthetic_interventions):
    tree = synthetic_hierarchy
    for row, resolved in zip(
        synthetic_interventions, InterventionRules(tree).resolve(synthetic_interventions), strict=True
    ):
        labels, values = given(row), given(resolved)
        for column, label in labels.items():
            overruled = label and any(labels.get(c, v) != v for c, v in consequences(tree, column).items())
            assert values.get(column) != 1 if overruled else values[column] == label


def test_dropping_contradictions_leaves_none_and_spares_everything_else(
    synthetic_hierarchy, synthetic_interventions
):
    tree = synthetic_hierarchy
    kept = InterventionRules(tree).drop_contradictions(synthetic_interventions)
    for before, after in zip(synthetic_interventions, kept, strict=True):
        dropped = dict(given(before).items() - given(after).items())
        assert not contradicts_itself(tree, after) and given(after).items() <= given(before).items()
        for column, value in dropped.items():
            assert value == 1 and column in tree.sub_concepts
            assert any((c, 1 - v) in claims(tree, before) for c, v in consequences(tree, column).items())


def test_the_order_in_which_siblings_are_declared_does_not_matter(
    synthetic_hierarchy, synthetic_interventions
):
    def mirror(concept):
        return Concept(concept.name, map(mirror, concept.positive[::-1]), map(mirror, concept.negative[::-1]))

    mirrored = Hierarchy(map(mirror, synthetic_hierarchy.concepts[::-1]))
    columns = [synthetic_hierarchy.index(path) for path in mirrored.paths]
    expected = InterventionRules(synthetic_hierarchy).resolve(synthetic_interventions)[:, columns]
    assert_close(
        InterventionRules(mirrored).resolve(synthetic_interventions[:, columns]), expected, equal_nan=True
    )


def test_the_order_in_which_corrections_are_given_does_not_matter():
    model, features = HiCEM(KITCHEN, 4, 3), torch.eye(4)
    corrections = [("fruit/apple/red", True), ("fruit/pear", np.True_), ("fruit/~bread", 0), ("milk", False)]
    forwards, backwards = (
        model(features, interventions=as_interventions(KITCHEN, dict(order)))
        for order in (corrections, corrections[::-1])
    )
    assert torch.equal(forwards.logits, backwards.logits)


@every_model
def test_a_contradiction_names_its_row_and_only_the_culprits(kind):
    clash = as_interventions(
        KITCHEN, {"fruit": False, "fruit/apple/red": True, "milk": True, "fruit/pear": False}
    )
    with pytest.raises(ValueError, match="row 1") as error:
        kind(KITCHEN, 4, 3)(torch.ones(2, 4), interventions=torch.cat([as_interventions(KITCHEN, {}), clash]))
    assert [path for path in KITCHEN.paths if repr(path) in str(error.value)] == ["fruit", "fruit/apple/red"]


@every_model
@pytest.mark.parametrize(
    ("features", "interventions", "message"),
    [
        (torch.ones(4), None, r"features must have shape \(n, 4\)"),
        (torch.ones(3, 5), None, r"features must have shape \(n, 4\)"),
        (torch.ones(3, 4), torch.zeros(6), r"shape \(3, 6\)"),
        (torch.ones(3, 4), torch.zeros(2, 6), r"shape \(3, 6\)"),
        (torch.ones(3, 4), torch.zeros(3, 6).index_fill(0, torch.tensor(2), 0.5), "interventions .* row 2"),
    ],
)
def test_malformed_arguments_are_refused(kind, features, interventions, message):
    with pytest.raises(ValueError, match=message):
        kind(KITCHEN, 4, 3)(features, interventions=interventions)


@every_model
def test_no_examples_give_no_predictions(kind):
    prediction = kind(KITCHEN, 4, 3)(
        torch.ones(0, 4), interventions=as_interventions(KITCHEN, {"milk": True})
    )
    assert prediction.logits.shape == (0, 3) and prediction.concept_probs.shape == (0, 6)


@pytest.mark.parametrize("value", ["yes", "False", 0.5, None])
def test_a_correction_must_be_true_or_false(value):
    with pytest.raises(ValueError, match="'milk' must be True or False"):
        as_interventions(KITCHEN, {"milk": value})
