import pytest
import torch
from torch.testing import assert_close

from hicem.hierarchy import Concept, Hierarchy, hierarchy_from_json, hierarchy_to_json
from hicem.models.hicem import HiCEM, as_loop
from hicem.runtime import seeded


@pytest.fixture
def model(synthetic_hierarchy, seed):
    with seeded(seed):
        return HiCEM(
            synthetic_hierarchy, 6, 3, embedding_size=4, head="linear" if seed % 3 else "mlp"
        ).double()


@pytest.fixture
def synthetic_features(synthetic_marks, seed):
    return 2 * torch.randn(len(synthetic_marks), 6, generator=torch.Generator().manual_seed(seed)).double()


def gradients(prediction, inputs):
    "The gradients of a random mixture of all the outputs."
    generator = torch.Generator().manual_seed(0)
    loss = sum((output * torch.randn(output.shape, generator=generator)).sum() for output in prediction)
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("corrected", [False, True], ids=["uncorrected", "corrected"])
def test_the_batched_model_is_the_loop(model, synthetic_features, synthetic_marks, corrected):
    features = synthetic_features.requires_grad_()
    batched = model.decide(model.encode(features), synthetic_marks if corrected else None)
    looped = as_loop(model, features, synthetic_marks if corrected else synthetic_marks * torch.nan)
    assert_close(tuple(batched), tuple(looped), rtol=1e-10, atol=1e-12)
    inputs = [features, *model.parameters()]
    assert_close(gradients(batched, inputs), gradients(looped, inputs), rtol=1e-8, atol=1e-10)


def test_a_correction_touches_its_own_example_and_call_only(model, synthetic_features, synthetic_marks):
    before = model(synthetic_features)
    together = model.decide(model.encode(synthetic_features), synthetic_marks)
    for rows in (slice(0, 1), slice(20, 21), slice(25, 32)):
        alone = model.decide(model.encode(synthetic_features[rows]), synthetic_marks[rows])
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
        features, marks = torch.randn(32, 6), torch.tensor([0, 1, torch.nan])[torch.randint(3, (32, 7))]
    expected = as_loop(model, features, marks)
    model.to(accelerator)
    prediction = model.decide(model.encode(features.to(accelerator)), marks.to(accelerator))
    assert_close(tuple(prediction), tuple(expected), rtol=1e-3, atol=1e-4, check_device=False)
