from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from hicem.hierarchy import Concept, Hierarchy, hierarchy_from_json, hierarchy_to_json
from hicem.models.hicem import HiCEM, as_loop
from hicem.support.runtime import seeded
from hicem.training import Examples, Learner, TrainingSettings, random_interventions, train


@pytest.fixture
def model(synthetic_hierarchy, seed):
    with seeded(seed):
        return HiCEM(
            synthetic_hierarchy, 6, 3, embedding_size=4, head="linear" if seed % 3 else "mlp"
        ).double()


@pytest.fixture
def synthetic_features(synthetic_interventions, seed):
    return (
        2
        * torch.randn(len(synthetic_interventions), 6, generator=torch.Generator().manual_seed(seed)).double()
    )


def gradients(prediction, inputs):
    "The gradients of a random mixture of all the outputs."
    generator = torch.Generator().manual_seed(0)
    loss = sum((output * torch.randn(output.shape, generator=generator)).sum() for output in prediction)
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


def predicted(model, features, interventions):
    "Without the check for contradictions, as in training."
    return model.decide(model.encode(features), interventions)


@pytest.mark.parametrize("corrected", [False, True], ids=["uncorrected", "corrected"])
def test_the_model_is_the_loop(model, synthetic_features, synthetic_interventions, corrected):
    features = synthetic_features.requires_grad_()
    ours = predicted(model, features, synthetic_interventions if corrected else None)
    looped = as_loop(
        model, features, synthetic_interventions if corrected else synthetic_interventions * torch.nan
    )
    assert_close(tuple(ours), tuple(looped), rtol=1e-10, atol=1e-12)
    inputs = [features, *model.parameters()]
    assert_close(gradients(ours, inputs), gradients(looped, inputs), rtol=1e-8, atol=1e-10)


KITCHEN = Hierarchy([Concept("a", [Concept("b", ["c", "d"], ["e"]), "f"], ["g", "h"]), "i"])


def synthetic_batch(rows, dtype=torch.float32):
    with seeded(rows):
        concepts = torch.tensor([0, 1, torch.nan])[torch.randint(3, (rows, len(KITCHEN)))]
        return Examples(torch.randn(rows, 6).to(dtype), torch.randint(3, (rows,)), concepts.to(dtype))


@pytest.mark.parametrize(("width", "rows"), [(1, 1), (16, 77)])
def test_the_model_is_the_loop_in_single_precision(width, rows):
    with seeded(0):
        model = HiCEM(KITCHEN, 6, 3, embedding_size=width)
    features, _, interventions = synthetic_batch(rows)
    ours, looped = predicted(model, features, interventions), as_loop(model, features, interventions)
    assert_close(tuple(ours), tuple(looped), rtol=1e-4, atol=1e-5)
    inputs = list(model.parameters())
    assert_close(gradients(ours, inputs), gradients(looped, inputs), rtol=1e-3, atol=1e-3)


class Meddling(HiCEM):
    "Changes the features and the interventions on their way, as a user's subclass might."

    def encode(self, features):
        return super().encode(features / 2)

    def decide(self, encoded, given=None):
        return super().decide(encoded, given.nan_to_num().masked_fill(given == 0, torch.nan))


def test_training_steps_follow_the_plain_derivation():
    batch, settings = synthetic_batch(40, torch.float64), TrainingSettings(balance_concepts=True)
    with seeded(0):
        ours = Meddling(KITCHEN, 6, 3).double()
    plain, generator = deepcopy(ours), torch.Generator().manual_seed(0)
    learner = Learner(ours, batch, settings, torch.Generator().manual_seed(0))
    optimiser = torch.optim.Adam(plain.parameters(), settings.learning_rate)
    weights = torch.where(batch.concepts == 1, learner.loss.positive_weights, batch.concepts == 0).double()
    for _ in range(5):
        hidden = torch.rand(batch.concepts.shape, generator=generator) >= settings.intervention_rate
        logits, probs, _ = plain.decide(
            plain.encode(batch.features), batch.concepts.masked_fill(hidden, torch.nan)
        )
        loss = F.cross_entropy(logits, batch.labels)
        loss = loss + settings.concept_loss_weight * F.binary_cross_entropy(
            probs, batch.concepts.nan_to_num(), weights
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        assert_close(learner.step(batch, batch.concepts), loss.detach(), rtol=1e-10, atol=0)
    assert_close(ours.state_dict(), plain.state_dict())


def test_divergence_reaches_the_loss():
    model, batch = HiCEM(KITCHEN, 6, 3), synthetic_batch(20)
    model.scorer.bias.data.fill_(torch.nan)
    assert Learner(model, batch, TrainingSettings(), torch.Generator()).step(batch, batch.concepts).isnan()


def test_a_correction_touches_its_own_example_and_call_only(
    model, synthetic_features, synthetic_interventions
):
    before = model(synthetic_features)
    together = model.decide(model.encode(synthetic_features), synthetic_interventions)
    for rows in (slice(0, 1), slice(20, 21), slice(25, 32)):
        alone = model.decide(model.encode(synthetic_features[rows]), synthetic_interventions[rows])
        assert_close(alone.logits, together.logits[rows])
    assert not torch.equal(together.logits, before.logits)
    assert torch.equal(together.concept_probs, before.concept_probs)
    assert torch.equal(model(synthetic_features).logits, before.logits)


def test_the_tree_and_the_state_dict_are_the_whole_model(model, synthetic_features, seed):
    tree = hierarchy_from_json(hierarchy_to_json(model.hierarchy))
    restored = HiCEM(tree, 6, 3, embedding_size=4, head="linear" if seed % 3 else "mlp").double()
    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored(synthetic_features).logits, model(synthetic_features).logits)


def test_saturated_scores_stay_probabilities(model, synthetic_features):
    probs = model.float()(1e5 * synthetic_features.float()).concept_probs
    assert ((probs >= 0) & (probs <= 1)).all()


def test_an_accelerator_agrees_with_the_cpu(accelerator):
    with seeded(0):
        model = HiCEM(Hierarchy([Concept("a", [Concept("b", ["c"], ["d"]), "e"], ["f"]), "g"]), 6, 3)
        features, interventions = (
            torch.randn(32, 6),
            torch.tensor([0, 1, torch.nan])[torch.randint(3, (32, 7))],
        )
    expected = as_loop(model, features, interventions)
    model.to(accelerator)
    prediction = model.decide(model.encode(features.to(accelerator)), interventions.to(accelerator))
    assert_close(tuple(prediction), tuple(expected), rtol=1e-3, atol=1e-4, check_device=False)


def twins(**regularisers):
    "A HiCEM with the regularisers, and one with the same weights and none."
    with seeded(0):
        ours, plain = HiCEM(KITCHEN, 6, 3, **regularisers), HiCEM(KITCHEN, 6, 3)
    plain.load_state_dict(ours.state_dict())
    return ours, plain


every_regulariser = pytest.mark.parametrize(
    "setting", [{"feature_dropout": 0.4}, {"swap_share": 0.25}, {"side_dropout": True}], ids=str
)


@every_regulariser
def test_a_regulariser_acts_only_in_training_mode_with_gradients(setting):
    (ours, plain), (features, _, concepts) = twins(**setting), synthetic_batch(40)

    def logits(model):
        with seeded(0):
            return model(features, interventions=random_interventions(model, concepts)).logits

    assert not torch.equal(logits(ours), logits(plain))
    with torch.no_grad():
        assert torch.equal(logits(ours), logits(plain))
    assert torch.equal(logits(ours.eval()), logits(plain))


@every_regulariser
def test_a_regulariser_set_between_phases_reaches_the_training_of_a_model_left_in_eval_mode(setting):
    (built, changed), (_, plain), examples = twins(**setting), twins(), synthetic_batch(40)
    setattr(changed.eval(), *next(iter(setting.items())))
    for model in (built, changed, plain):
        with seeded(0):
            train(model, examples, examples, TrainingSettings(max_epochs=2), device="cpu")
    assert torch.equal(built.head.weight, changed.head.weight)
    assert not torch.equal(built.head.weight, plain.head.weight)


def test_swapped_examples_keep_their_probabilities_and_take_their_neighbours_embeddings():
    (ours, plain), features = twins(swap_share=0.25), synthetic_batch(8).features
    # With every concept set, an embedding owes nothing to probabilities.
    absent = torch.zeros(8, len(KITCHEN))
    swapped, own = predicted(ours, features, absent), as_loop(plain, features, absent)
    assert_close(swapped.concept_probs, own.concept_probs)
    assert_close(swapped.embeddings, own.embeddings[[7, 0, 2, 3, 4, 5, 6, 7]])


@pytest.mark.parametrize("name", ["feature_dropout", "swap_share", "side_dropout"])
@pytest.mark.parametrize("value", [-0.1, 1.5, float("nan"), "0.4", None])
def test_a_bad_regulariser_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        HiCEM(KITCHEN, 6, 3, **{name: value})
