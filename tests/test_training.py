import pytest
import torch
from torch.testing import assert_close

from hicem.evaluation import hits_under_corrections
from hicem.hierarchy import Concept, Hierarchy
from hicem.models.flat import CBM, CEM
from hicem.models.hicem import HiCEM
from hicem.support.runtime import seeded
from hicem.training import Examples, JointLoss, TrainingSettings, predict, train

MEALS = Hierarchy([Concept("fruit", ["apple", "pear"], ["bread"])])
every_model = pytest.mark.parametrize("kind", [CBM, CEM, HiCEM])


def synthetic_examples():
    with seeded(0):
        food = torch.randint(3, (65,))  # the last batch has one row
        concepts = torch.column_stack([food < 2, food[:, None] == torch.arange(3)]).float()
        return Examples(concepts + 0.3 * torch.randn(65, 4), food, concepts)


def fit(kind, examples=None, validation=None, *, seed=0, device="cpu", **settings):
    with seeded(0):
        model = kind(MEALS, 4, 3)
    settings = TrainingSettings(**{"max_epochs": 3, "batch_size": 32, "learning_rate": 0.01} | settings)
    examples, validation = examples or synthetic_examples(), validation or synthetic_examples()
    train(model, examples, validation, settings, seed=seed, device=device)
    return model


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


@every_model
def test_a_seed_fixes_the_weights_and_nothing_else_is_disturbed(kind):
    state, examples = torch.get_rng_state(), synthetic_examples()
    first = fit(kind, examples)
    assert torch.equal(state, torch.get_rng_state()) and all(map(torch.equal, examples, synthetic_examples()))
    assert same_weights(first, fit(kind)) and not same_weights(first, fit(kind, seed=1))


@pytest.mark.parametrize(
    "change",
    [
        {"max_epochs": 2},
        {"batch_size": 16},
        {"learning_rate": 0.02},
        {"concept_loss_weight": 1},
        {"intervention_rate": 0},
        {"balance_classes": True},
        {"balance_concepts": True},
    ],
    ids=str,
)
def test_each_setting_reaches_the_weights(change):
    assert not same_weights(fit(HiCEM), fit(HiCEM, **change))


def test_a_black_box_learns_nothing_from_concept_labels():
    examples, black_box = synthetic_examples(), {"concept_loss_weight": 0, "intervention_rate": 0}
    flipped = examples._replace(concepts=1 - examples.concepts)
    assert same_weights(fit(CEM, **black_box), fit(CEM, flipped, flipped, **black_box))


def test_unknown_labels_teach_nothing():
    examples = synthetic_examples()
    unknown = examples._replace(concepts=examples.concepts * torch.nan)
    with_loss = fit(HiCEM, unknown, unknown, balance_concepts=True)
    without = fit(HiCEM, unknown, concept_loss_weight=0)
    # The two graphs differ, and so may their rounding. Reading unknown as absent would move weights by 0.1.
    torch.testing.assert_close(with_loss.state_dict(), without.state_dict(), rtol=0, atol=1e-6)


def test_the_loss_agrees_with_a_sum_over_examples():
    features, labels, concepts = synthetic_examples()
    concepts[::3, 1:] = torch.nan
    settings = TrainingSettings(balance_classes=True, balance_concepts=True)
    prediction = predict(fit(HiCEM), features)
    weights = torch.stack([(labels != label).sum() / (labels == label).sum() for label in labels])
    task = -(weights * prediction.logits.log_softmax(1)[range(65), labels]).sum() / weights.sum()
    concept = 0
    for probs, truth in zip(prediction.concept_probs.T, concepts.T, strict=True):
        present, absent = probs[truth == 1], probs[truth == 0]
        concept -= len(absent) / len(present) * present.log().sum() + (1 - absent).log().sum()
    for loss in (
        JointLoss(Examples(features, labels, concepts), 3, settings),
        JointLoss.balanced(labels, concepts, 3),
    ):
        assert_close(loss(prediction, labels, concepts), task + 10 * concept / concepts.numel())


@every_model
def test_absent_classes_constant_concepts_and_disagreeing_labels_still_train(kind):
    features, labels, concepts = synthetic_examples()
    odd = Examples(features, 0 * labels, torch.tensor([0.0, 1, 1, 1]).expand_as(concepts))
    model = fit(kind, odd, odd, balance_classes=True, balance_concepts=True, max_epochs=30)
    assert (predict(model, features).logits.argmax(1) == 0).all()


@pytest.mark.parametrize("role", ["training", "validation"])
@pytest.mark.parametrize(
    ("part", "value"),
    [("features", torch.nan), ("features", torch.inf), ("labels", 3), ("labels", -1), ("concepts", 0.5)],
)
def test_a_bad_row_is_named(role, part, value):
    data = {"training": synthetic_examples(), "validation": synthetic_examples()}
    getattr(data[role], part)[17] = value
    with pytest.raises(ValueError, match=f"Row 17 of the {role} data has a {part[:-1]}"):
        fit(CEM, *data.values())


@pytest.mark.parametrize("lengths", [(65, 64, 65), (0, 0, 0)], ids=str)
def test_uneven_or_empty_data_is_refused(lengths):
    with pytest.raises(ValueError, match=r"training .*\(65, 4\)" if lengths[0] else "training"):
        fit(CEM, Examples(*(part[:n] for part, n in zip(synthetic_examples(), lengths, strict=True))))


@pytest.mark.parametrize("name", ["max_epochs", "learning_rate", "intervention_rate", "concept_loss_weight"])
@pytest.mark.parametrize("value", [-1, float("nan")])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        TrainingSettings(**{name: value})


@pytest.mark.parametrize("kind", [CEM, HiCEM])
def test_divergence_is_reported_with_a_remedy(kind):
    with pytest.raises(ValueError, match="learning_rate"):
        fit(kind, learning_rate=1e30)


@every_model
def test_predictions_and_curves_do_not_depend_on_the_batch_size(kind):
    model, examples = fit(kind), synthetic_examples()
    assert_close(tuple(predict(model, examples.features, 8)), tuple(predict(model, examples.features)))
    assert torch.equal(*(hits_under_corrections(model, examples, [1, 2], size) for size in (8, 100)))


@every_model
def test_a_curve_ends_at_the_same_point_in_any_order_and_skips_unknown_labels(kind):
    model, examples = fit(kind), synthetic_examples()
    examples.concepts[::2] = 1 - examples.concepts[::2]  # now siblings co-occur, and disagree with parents
    examples.concepts[:, 2] = torch.nan
    forwards, backwards = (
        hits_under_corrections(model, examples, order) for order in ([0, 1, 2, 3], [3, 2, 1, 0])
    )
    assert torch.equal(forwards[-1], backwards[-1]) and not torch.equal(forwards[0], forwards[-1])
    assert torch.equal(forwards[2], forwards[3])


@every_model
def test_training_on_an_accelerator_follows_the_cpu(accelerator, kind):
    model, examples = fit(kind, device=accelerator, balance_classes=True), synthetic_examples()
    expected = predict(fit(kind, balance_classes=True), examples.features)
    assert_close(tuple(predict(model, examples.features)), tuple(expected), rtol=0.01, atol=0.01)
    assert hits_under_corrections(model, examples, [0]).shape == (2, 65)


@every_model
@pytest.mark.parametrize("block", [7, 64])
def test_the_weights_do_not_depend_on_the_size_of_the_blocks(kind, block, monkeypatch):
    examples = synthetic_examples()
    examples.concepts[::3, 0] = 0  # these parents overrule their children
    whole = fit(kind, examples, balance_concepts=True)
    monkeypatch.setattr("hicem.training._BLOCK", block)
    assert same_weights(whole, fit(kind, examples, balance_concepts=True))
    examples.features[64] = torch.nan
    with pytest.raises(ValueError, match="Row 64 of the training data"):
        fit(kind, examples)
