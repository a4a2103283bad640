"The models, the loss and RandInt in a user's own loop, with a backbone that is being fine-tuned."

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from hicem import CBM, CEM, Concept, HiCEM, Hierarchy
from hicem.support.runtime import seeded
from hicem.training import Examples, JointLoss, Learner, TrainingSettings, random_interventions

MEALS = Hierarchy([Concept("fruit", ["apple", "pear"], ["bread"])])
every_model = pytest.mark.parametrize("kind", [CBM, CEM, HiCEM])


def synthetic_plates():
    "Images whose brightest channel says which food they show; the concept labels are booleans."
    with seeded(0):
        food = torch.randint(3, (96,))
        images = F.one_hot(food)[..., None, None] + torch.randn(96, 3, 4, 4)
    return images, food, torch.column_stack([food < 2, F.one_hot(food) == 1])


@every_model
@pytest.mark.parametrize("precision", ["float32", "float64", "autocast", "autocast in the backbone only"])
def test_a_backbone_is_fine_tuned_through_the_model(kind, precision):
    images, labels, concepts = synthetic_plates()
    concepts[::8, 0] = ~concepts[::8, 0]  # these disagree with their children
    dtype, loss = torch.float64 if precision == "float64" else torch.float32, JointLoss()
    with seeded(0):
        backbone = nn.Sequential(nn.Conv2d(3, 5, 4), nn.Flatten()).to(dtype)
        model, untuned = kind(MEALS, 5, 3).to(dtype), backbone[0].weight.clone()
        optimiser = torch.optim.Adam([*backbone.parameters(), *model.parameters()], 0.03)
        for _ in range(80):
            with torch.autocast("cpu", enabled="autocast" in precision):
                features = backbone(images.to(dtype))
            with torch.autocast("cpu", enabled=precision == "autocast"):
                prediction = model(features, interventions=random_interventions(model, concepts))
                value = loss(prediction, labels, concepts)
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
    assert value.dtype == prediction.concept_probs.dtype == dtype
    assert not torch.allclose(backbone[0].weight, untuned, atol=0.05)
    assert (model(backbone(images.to(dtype))).logits.argmax(1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("gradients", [True, False])
def test_the_default_loss_is_the_two_cross_entropies(gradients):
    images, labels, concepts = synthetic_plates()
    with torch.set_grad_enabled(gradients), seeded(0):
        prediction = HiCEM(MEALS, 48, 3)(images.flatten(1))
    task = F.cross_entropy(prediction.logits, labels)
    concept = F.binary_cross_entropy(prediction.concept_probs, concepts.float())
    assert_close(JointLoss()(prediction, labels, concepts), task + 10 * concept)
    lighter = JointLoss(settings=TrainingSettings(concept_loss_weight=2))
    assert_close(lighter(prediction, labels, concepts), task + 2 * concept)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (CBM, {}),
        (CEM, {}),
        (HiCEM, {}),
        (HiCEM, dict(feature_dropout=0.4, swap_share=0.25, side_dropout=True)),
    ],
)
def test_ones_own_steps_are_the_packages(kind, options):
    images, labels, concepts = synthetic_plates()
    concepts[::8, 0] = ~concepts[::8, 0]
    batch = Examples(images.flatten(1).double(), labels, concepts.double())
    settings = TrainingSettings(balance_classes=True, balance_concepts=True)
    with seeded(0):
        own = kind(MEALS, 48, 3, **options).double()
    learner = Learner(deepcopy(own), batch, settings, torch.Generator().manual_seed(0))
    loss, generator = JointLoss.balanced(labels, concepts, 3), torch.Generator().manual_seed(0)
    optimiser = torch.optim.Adam(own.parameters(), settings.learning_rate)
    for step in range(4):
        with seeded(step):
            learner.step(batch, own.rules.drop_overruled(batch.concepts))
        with seeded(step):
            interventions = random_interventions(own, concepts, generator=generator)
            optimiser.zero_grad()
            loss(own(batch.features, interventions=interventions), labels, concepts).backward()
            optimiser.step()
    assert_close(own.state_dict(), learner.model.state_dict())


@pytest.mark.parametrize("rate", [0.5, 1])
def test_labels_that_contradict_each_other_in_any_tree_can_be_trained_on(
    synthetic_hierarchy, synthetic_interventions, rate
):
    with seeded(0):
        model = HiCEM(synthetic_hierarchy, 2, 3, side_dropout=True)
        prediction = model(
            torch.ones(32, 2), interventions=random_interventions(model, synthetic_interventions, rate)
        )
    assert JointLoss()(prediction, torch.zeros(32).long(), synthetic_interventions).isfinite()


@pytest.mark.parametrize("rate", [0, 0.25, 1])
def test_true_labels_are_revealed_at_the_rate(rate):
    concepts = synthetic_plates()[2].repeat(40, 1)
    revealed = random_interventions(CEM(MEALS, 2, 3), concepts, rate, torch.Generator().manual_seed(0))
    known = ~revealed.isnan()
    assert torch.equal(revealed[known], concepts[known].float())
    assert known.float().mean().item() == pytest.approx(rate, abs=0.015)


@pytest.mark.parametrize(
    ("concepts", "named"),
    [
        (torch.zeros(3, 1), r"concepts .*\(3, 4\)"),
        (torch.zeros(3), r"concepts .*\(3, 4\)"),
        (torch.tensor([0, 1, -1])[:, None].expand(3, 4), "concepts .*row 2"),
        (torch.tensor([0, 0.5, 1])[:, None].expand(3, 4), "concepts .*row 1"),
    ],
)
def test_bad_concept_labels_are_named(concepts, named):
    model = HiCEM(MEALS, 2, 3)
    with pytest.raises(ValueError, match=named):
        random_interventions(model, concepts)
    with pytest.raises(ValueError, match=named):
        JointLoss()(model(torch.ones(3, 2)), torch.arange(3), concepts)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="rate"):
        random_interventions(CEM(MEALS, 2, 3), torch.zeros(3, 4), rate=25)
    with pytest.raises(ValueError, match=r"JointLoss\.balanced"):
        JointLoss(settings=TrainingSettings(balance_concepts=True))
