"Explanations against the network's own outputs, and curves against a plain loop over `explain`."

import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic_scenes
import torch
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors
from synthetic_plates import KNOWN, synthetic_plates

from hicem import HiCEMClassifier, load
from hicem.estimator.fitted import as_fitted
from hicem.explain.contributions import contributions
from hicem.explain.reasons import ranked_reasons
from hicem.hierarchy import Hierarchy
from hicem.models.hicem import HiCEM, as_loop
from hicem.project.attaching import attach_examples
from hicem.project.project import Project
from hicem.support.runtime import seeded

FIXTURES = Path(__file__).parent / "fixtures"
X, y, TRUTH = synthetic_plates(300, noise=0.6)


@pytest.fixture(scope="module")
def model():
    return HiCEMClassifier(hierarchy=KNOWN, max_epochs=20, random_state=0).fit(X, y, concepts=TRUTH)


@pytest.fixture(scope="module")
def by_class():
    return HiCEMClassifier(max_epochs=20, random_state=0).fit(
        X, np.where(TRUTH.fruit & (y != "plum"), "pome", y)
    )


def test_a_term_is_what_moving_its_concept_from_its_rate_does(
    synthetic_hierarchy, synthetic_interventions, seed
):
    tree, given = synthetic_hierarchy, synthetic_interventions
    with seeded(seed):
        network, features = HiCEM(tree, 5, 3).double(), 3 * torch.randn(32, 5).double()
        rates = torch.rand(len(tree)).double()
    encoded = network.encode(features)
    reference, terms = contributions(network, encoded, given, rates)
    torch.testing.assert_close(reference + terms.sum(1), centred(as_loop(network, features, given).logits))

    # The network's own forward pass, made to mix with other probabilities.
    used = torch.cat(network._probs(encoded[len(tree.levels) :], network.rules.resolve(given).T))
    mixed = rates[:, None].repeat(1, 32)
    network._probs = lambda *_: [mixed[level] for level in tree.levels]
    torch.testing.assert_close(reference, centred(network.decide(encoded).logits))
    for column in range(len(tree)):
        before = network.decide(encoded).logits
        mixed[column] = used[column]
        torch.testing.assert_close(terms[:, column], centred(network.decide(encoded).logits - before))


def centred(logits):
    return logits - logits.mean(1, keepdim=True)


def check_explanations(model, x, interventions=None):
    "Every class's explanation of the one row `x` adds up, and shows the model's own probabilities."
    found = [model.explain(x, interventions=interventions, label=label) for label in model.classes_]
    probs, concepts = (
        f(x, interventions=interventions) for f in (model.predict_proba, model.predict_concepts)
    )
    sums = [e.bias + sum(reason.push for reason in e.reasons) for e in found]
    np.testing.assert_allclose(softmax(sums), probs[0], atol=1e-6)
    for e, prob, total in zip(found, probs[0], sums, strict=True):
        assert [e.logit, e.bias + e.concepts.contribution.sum()] == pytest.approx([total] * 2, abs=1e-9)
        assert [e.probability, e.classes.loc[e.label]] == pytest.approx([prob] * 2, abs=1e-6)
        np.testing.assert_allclose(e.concepts.probability, concepts.iloc[0][e.concepts.index], atol=1e-6)
        assert f"{e.label} ({e.probability:.0%})" in e.sentence
    first = model.explain(x, interventions=interventions)
    assert first.label == first.classes.index[0] == model.predict(x, interventions=interventions)[0]
    assert first.classes.iloc[1] == pytest.approx(np.sort(probs[0])[-2], abs=1e-6)
    assert f"rather than {first.classes.index[1]} (" in first.sentence


def test_an_unsettled_concept_can_be_answered_either_way(synthetic_hierarchy, synthetic_interventions):
    network = HiCEM(synthetic_hierarchy, 5, 3).double()
    given = network.rules.drop_overruled(synthetic_interventions[:12])
    for row, settled in zip(given, network.rules.settle(given), strict=True):
        try:
            network.rules.check(row[None])
        except ValueError:
            continue
        assert not settled[~row.isnan()].isnan().any()
        for answer in (0.0, 1.0):
            network.rules.check(torch.where(torch.eye(len(row), dtype=bool)[settled.isnan()], answer, row))


@pytest.mark.parametrize("kind", ["model", "by_class"])
def test_explanations_add_up_to_the_predictions_under_any_correction(request, kind, seed):
    model, rng = request.getfixturevalue(kind), np.random.default_rng(seed)
    x, path = 2 * rng.normal(size=(1, 8)), str(rng.choice(model.hierarchy_.paths))
    for interventions in (None, {path: True}, {path: False}):
        check_explanations(model, x, interventions)


@pytest.mark.parametrize("stored", sorted(FIXTURES.rglob("model.json")), ids=lambda path: path.parent.name)
def test_a_stored_model_explains_its_own_predictions(stored, tmp_path):
    if not (model := load(folder := shutil.copytree(stored.parent, tmp_path / "model"))).state_.network:
        model = Project(folder).now.trained  # it was edited since, and its history has the network
    scaling, paths = model.state_.scaling, model.hierarchy_.paths
    x = as_fitted(
        model, scaling.mean + scaling.std * np.random.default_rng(0).normal(size=(1, len(scaling.std)))
    )
    x = synthetic_scenes.rows(synthetic_scenes.contents(1, 0)[0], 0)[0] if model.state_.of_scenes else x
    for interventions in (None, {paths[-1]: True}, {paths[0]: False}):
        check_explanations(model, x, interventions)


def test_the_reference_is_the_training_rows(by_class):
    for row in range(10):
        found = by_class.explain(X[row])
        share = np.isin(y, ["apple", "pear"] if found.label == "pome" else found.label).mean()
        assert f"{share:.0%} are {found.label}" in found.reference
        assert found.reasons[0].paths == (found.label,)
        assert found.reasons[0].push == pytest.approx(np.log(found.probability / share))


def test_a_few_reasons_hold_every_concept_and_one_holds_the_absent(seed):
    rng = np.random.default_rng(seed)
    for size in (1, 2, 3, 7, 12, 43):
        tree = Hierarchy(f"c{n}" for n in range(size))
        table = pd.DataFrame(
            {"probability": rng.random(size) ** 4, "total": rng.normal(size=size), "rate": 0.01}, tree.paths
        )
        reasons = ranked_reasons(tree, table)
        assert len(reasons) <= 6 and sorted(p for r in reasons for p in r.paths) == sorted(tree.paths)
        assert [r.push for r in reasons] == pytest.approx([table.total[[*r.paths]].sum() for r in reasons])
        strengths = [abs(r.push) for r in reasons if "more concepts" not in r.words]
        assert strengths == sorted(strengths, reverse=True)
        absent = {*table.index[table.probability < 0.05]}
        assert [{*r.paths} for r in reasons if "absent" in r.words] == [absent] * bool(absent)


def test_no_kind_is_named_that_the_person_has_ruled_out():
    by_class = HiCEMClassifier(max_epochs=10, n_children=2, random_state=0).fit(X, y)
    row = by_class.prototypes((kinds := by_class.sub_concepts_.index)[0])["row"][0]
    told = dict.fromkeys(kinds, False) | {kinds[0].partition("/")[0]: True}
    assert "most likely" in by_class.explain(X[row]).sentence
    assert "most likely" not in by_class.explain(X[row], interventions=told).sentence


def test_a_sure_prediction_advises_no_check_and_an_unsure_one_does(by_class):
    sure = by_class.predict_proba(rows := np.vstack([X, 3 * X])).max(1)
    assert "checking" not in str(by_class.explain(rows[sure.argmax()]))
    assert "checking" in str(by_class.explain(rows[sure.argmin()]))


def test_similar_examples_are_the_nearest_training_rows_or_none(tmp_path):
    features, (x,) = X * np.logspace(0, 3, 8), synthetic_plates(1, seed=1)[0] * np.logspace(0, 3, 8)
    labels = pd.Series(y, [f"plate {n}" for n in range(len(y))])
    model = HiCEMClassifier(depth=0, max_epochs=1).fit(features, labels)
    (nearest,) = NearestNeighbors().fit(features / features.std(0)).kneighbors([x / features.std(0)])[1]
    found = model.explain(x)
    assert found.similar.label.to_dict() == labels.iloc[nearest].to_dict()
    assert f"plate {nearest[0]} ({y[nearest[0]]})" in str(found)

    model.save(tmp_path)
    assert "similar" not in str(load(tmp_path).explain(x))
    assert load(tmp_path).explain(x, among=features).similar.row.tolist() == nearest.tolist()
    features[:] = features[::-1].copy()
    assert model.explain(x).similar.empty
    for wrong in (features, features[:9]):
        with pytest.raises(ValueError, match="that fit was given"):
            model.explain(x, among=wrong)


def test_a_folder_of_texts_quotes_the_similar_ones_as_text(by_class, tmp_path):
    deepcopy(by_class).save(tmp_path)
    attach_examples(Project(tmp_path), X, texts=[f"<i>plate {n}" for n in range(len(X))])
    found = load(tmp_path).explain(X[7])
    assert "<i>plate 7 (" in str(found) and "&lt;i&gt;plate 7 (" in found._repr_html_()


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
    explanation = (
        deepcopy(model).rename({"fruit/pear": name}).explain(X[0], interventions={f"fruit/{name}": True})
    )
    assert "<b>{{" not in explanation._repr_html_()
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
