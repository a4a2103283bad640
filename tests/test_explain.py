"Explanations against the network's own outputs, and curves against a plain loop over `explain`."

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from synthetic_plates import KNOWN, synthetic_plates

from hicem import HiCEMClassifier
from hicem.explain.contributions import contributions, settled_values
from hicem.models.hicem import HiCEM, as_loop
from hicem.support.runtime import seeded

X, y, TRUTH = synthetic_plates(300, noise=0.6)


@pytest.fixture(scope="module")
def model():
    return HiCEMClassifier(hierarchy=KNOWN, max_epochs=20, random_state=0).fit(X, y, concepts=TRUTH)


def test_contributions_add_up_in_any_tree_under_any_corrections(
    synthetic_hierarchy, synthetic_interventions, seed
):
    with seeded(seed):
        network, features = HiCEM(synthetic_hierarchy, 5, 3).double(), 3 * torch.randn(32, 5).double()
    terms = contributions(network, network.encode(features), synthetic_interventions)
    expected = as_loop(network, features, synthetic_interventions)
    torch.testing.assert_close(terms.sum(1) + network.head.bias, expected.logits)
    tops = np.array([path.partition("/")[0] for path in synthetic_hierarchy.paths])
    for column, weights in enumerate(network.head.weight.split(16, dim=1)):
        torch.testing.assert_close(
            terms[:, tops == tops[column]].sum(1), expected.embeddings[:, column] @ weights.T
        )


def test_an_unsettled_concept_can_be_answered_either_way(synthetic_hierarchy, synthetic_interventions):
    network = HiCEM(synthetic_hierarchy, 5, 3).double()
    given = network.rules.drop_overruled(synthetic_interventions[:12])
    for row, settled in zip(given, settled_values(network, given), strict=True):
        try:
            network.rules.check(row[None])
        except ValueError:
            continue
        assert not settled[~row.isnan()].isnan().any()
        for answer in (0.0, 1.0):
            network.rules.check(torch.where(torch.eye(len(row), dtype=bool)[settled.isnan()], answer, row))


@pytest.mark.parametrize("interventions", [None, {"fruit/pear": True}, {"fruit": False}])
def test_the_explained_logits_are_those_behind_predict_proba(model, interventions):
    explanations = [model.explain(X[0], interventions=interventions, label=label) for label in model.classes_]
    sums = torch.tensor([e.concepts.contribution.sum() + e.bias for e in explanations])
    assert sums.tolist() == pytest.approx([e.logit for e in explanations], abs=1e-12)
    np.testing.assert_allclose(
        sums.softmax(0), model.predict_proba(X[:1], interventions=interventions)[0], 1e-6
    )
    assert model.explain(X[0], interventions=interventions).label == model.predict(
        X[:1], interventions=interventions
    )


def test_probabilities_show_corrections_and_their_consequences(model):
    np.testing.assert_allclose(
        model.explain(X[0]).concepts.probability, model.predict_concepts(X).iloc[0], 1e-6
    )
    table = model.explain(X[0], interventions={"fruit/pear": True}).concepts
    assert table.probability.tolist() == [1, 0, 1, 0] and table.corrected.tolist() == [
        False,
        False,
        True,
        False,
    ]
    assert model.explain(X[0], interventions={"fruit": False}).concepts.probability.tolist() == [0] * 4


def test_one_example_may_come_in_any_form(model):
    frame = pd.DataFrame(X).add_prefix("x")
    named = HiCEMClassifier(depth=0, max_epochs=1).fit(frame, y, concepts=TRUTH.fruit)
    assert named.explain(frame.iloc[3]).logit == named.explain(frame[3:4]).logit
    assert len({model.explain(x).logit for x in (X[3], X[3:4], X[3].tolist(), torch.tensor(X[3]))}) == 1
    with pytest.raises(ValueError, match="one example, not 300"):
        model.explain(X)
    with pytest.raises(ValueError, match="no class 'fig'"):
        model.explain(X[0], label="fig")


def test_names_stay_text(model):
    name = "<b>{{ 6 * 7 }} & co"
    explanation = deepcopy(model).rename({"fruit/pear": name}).explain(X[0])
    assert "&lt;b&gt;{{ 6 * 7 }} &amp; co" in explanation._repr_html_() and name in str(explanation)


def test_curves_are_what_a_person_following_each_order_would_get(model):
    features, labels, truth = synthetic_plates(40, seed=1, noise=0.9)
    hits = []
    for x, label, answers in zip(features, labels, truth.to_dict("records"), strict=True):
        given = {}
        for _ in range(3):
            explanation = model.explain(x, interventions=given)
            hits.append(explanation.label == label)
            given |= {path: answers[path] for path in [explanation.check_next] if path}
    curves = model.intervention_curves(features, labels, concepts=truth, max_checks=2)
    assert curves.suggested.tolist() == pytest.approx(np.reshape(hits, (40, 3)).mean(0))
    fixed = [(model.predict(features, interventions=truth.iloc[:, :n]) == labels).mean() for n in range(3)]
    assert curves.fixed.tolist() == pytest.approx(fixed)


def test_curves_ask_only_what_is_known(model):
    known = TRUTH[["fruit/pear", "fruit"]].astype(float).mask(np.arange(600).reshape(300, 2) % 3 == 0)
    curves = model.intervention_curves(X, y, concepts=known)
    assert (
        len(curves) == 3
        and curves.iloc[-1].tolist() == [(model.predict(X, interventions=known) == y).mean()] * 3
    )
