import math

import pytest
import torch
from test_interventions import claims, contradicts_itself, given
from torch.testing import assert_close

from hicem import HiCEM, ObedientHiCEM
from hicem.evaluation import leakage
from hicem.explain.contributions import contributions
from hicem.hierarchy import Concept, Hierarchy
from hicem.support.runtime import seeded
from hicem.training import Examples


def twins(hierarchy, doubt=False):
    "A HiCEM, and one with the same weights that remembers some random labels."
    with seeded(0):
        plain, labels = HiCEM(hierarchy, 5, 3).double(), torch.randint(3, (60,))
        concepts = torch.tensor([0, 1, torch.nan])[torch.randint(3, (60, len(hierarchy)))]
        obedient = ObedientHiCEM(hierarchy, 5, 3).double()
    obedient.load_state_dict(plain.state_dict(), strict=False)
    return plain, obedient.remember(labels, concepts, doubt_sub_concepts=doubt)


def features_for(rows):
    return 30 * torch.randn(len(rows), 5, generator=torch.Generator().manual_seed(0)).double()


@pytest.fixture
def corrections(synthetic_hierarchy, synthetic_interventions):
    rows = [row for row in synthetic_interventions if not contradicts_itself(synthetic_hierarchy, row)]
    return torch.stack([torch.full_like(rows[0], torch.nan), *rows[:15]]).double()


def test_it_follows_its_formula_row_by_row(synthetic_hierarchy, corrections):
    (plain, obedient), features = twins(synthetic_hierarchy), features_for(corrections)
    before, after = (model(features, interventions=corrections) for model in (plain, obedient))
    for row, network, ours in zip(
        corrections, before.logits.softmax(1), after.logits.softmax(1), strict=True
    ):
        likelihoods = torch.zeros(3).double()
        for label, (chances, shares) in enumerate(zip(obedient.chances, obedient.shares, strict=True)):
            for chance, share in zip(chances.tolist(), shares, strict=True):
                factors = [chance[c] if on else 1 - chance[c] for c, on in claims(synthetic_hierarchy, row)]
                likelihoods[label] += share * math.prod(max(factor, 1e-6) for factor in factors)
        expected = (network + math.exp(-6)) * likelihoods if given(row) else network
        assert_close(ours, expected / expected.sum())
    assert torch.equal(before.logits[0], after.logits[0])
    assert torch.equal(before.concept_probs, after.concept_probs)


@pytest.mark.parametrize("doubt", [False, True])
def test_a_row_does_not_depend_on_its_batch_and_its_terms_add_up(synthetic_hierarchy, corrections, doubt):
    model, features = twins(synthetic_hierarchy, doubt)[1], features_for(corrections)
    logits = model(features, interventions=corrections).logits
    alone = [model(x[None], interventions=c[None]).logits for x, c in zip(features, corrections, strict=True)]
    assert_close(logits, torch.cat(alone))
    reference, terms = contributions(
        model, model.encode(features), corrections, torch.rand(corrections.shape[1])
    )
    assert_close(reference + terms.sum(1), logits - logits.mean(1, keepdim=True))


@pytest.mark.parametrize("n_classes", [2, 300])
def test_a_class_own_concept_gives_that_class_however_rare_it_is(n_classes):
    labels = torch.cat([torch.arange(n_classes), torch.zeros(5000, dtype=torch.long)])
    with seeded(0):
        model = ObedientHiCEM(Hierarchy(map(str, range(n_classes))), 5, n_classes)
    model.remember(labels, torch.eye(n_classes)[labels])
    own = torch.eye(n_classes) / torch.eye(n_classes)  # NaN off the diagonal
    assert model(1000 * features_for(own), interventions=own).logits.argmax(1).tolist() == [*range(n_classes)]


def test_nothing_leaks_where_the_concepts_determine_the_class():
    tree = Hierarchy(Concept(name, [*"456"], [*"0123"]) for name in ("top", "bottom"))
    with seeded(0):
        model, digits = ObedientHiCEM(tree, 5, 13), torch.randint(7, (600, 2))
    concepts = torch.cat([digits > 3, torch.eye(7)[digits].roll(3, 2).flatten(1)], 1)
    examples = Examples(features_for(digits).float(), digits.sum(1), concepts)
    assert leakage(model, examples).own < 0.3
    assert leakage(model.remember(examples.labels, concepts), examples) == (1, 1)
