from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tiny_clip import COLOURS, SHAPES, write_tiny_clip

from hicem.backbones.clip import clip
from hicem.backbones.resnet import tiny
from hicem.datasets.base import Sizes
from hicem.datasets.phrases import load_phrases
from hicem.datasets.shapes import shapes
from hicem.models.label_free import (
    LabelFreeSettings,
    NoConceptSurvives,
    TeacherScores,
    fit_elastic_net,
    fit_label_free,
    similarities,
)
from hicem.models.post_hoc import add_residual, fit_learned_pcbm, fit_pcbm
from hicem.naming.probes import name_concepts
from hicem.paper.run import baselines
from hicem.paper.run.experiments import Experiment
from hicem.paper.run.stages import Trial, Workspace

CHANCE = 1 / 48


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    "SHAPES with the tiny CLIP, which was trained on other images."
    folder, dataset, backbones = tmp_path_factory.mktemp("baselines"), shapes(Sizes(256, 60, 100)), {}
    for role, model in {"main": "ViT-L/14", "teacher": "ViT-B/16"}.items():
        write_tiny_clip(folder, model)
        backbones[role] = clip(model, folder, allow_download=False)
    experiment = Experiment("SHAPES", lambda sources: dataset, {}, feature_scale=0.3)
    phrases = load_phrases(dataset, folder)
    return Workspace(experiment, dataset, backbones, folder / "cache", torch.device("cpu"), phrases=phrases)


def changed(space, **changes):
    return Trial(replace(space, **changes), 0)


def test_the_probe_finds_the_right_names(space):
    # The tiny CLIP learns the rounder shapes poorly, so their words serve only as distractors.
    right, train = ["square", "triangle", *COLOURS], space.dataset.train
    scenes = [space.dataset.classes[label].split()[:2] for label in train.labels]
    labels = np.array([[word in scene for word in right] for scene in scenes])
    words = ["table", "river", "music", "yellow", "seven", "dog", *sorted(SHAPES + COLOURS)]
    embeddings = space.backbones["main"].encode_text(words, device="cpu")
    names = name_concepts(space.raw_features("main")["train"], labels, words, embeddings, device="cpu")
    assert [ranked[0].word for ranked in names] == right


def test_naming_refuses_what_it_cannot_name():
    features, labels = np.eye(3), np.array([[1, 1], [0, 1], [0, 1]])
    with pytest.raises(ValueError, match=r"Columns \[1\]"):
        name_concepts(features, labels, ["owl"], np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"shape \(1, 3\)"):
        name_concepts(features, labels[:, :1], ["owl"], np.ones((1, 4)))
    assert name_concepts(features, labels[:, :0], ["owl"], np.ones((1, 3))) == []


@pytest.mark.parametrize(
    ("recipe", "fit"),
    [
        (baselines.label_free_cbm, "fit_label_free"),
        (baselines.pcbm, "fit_pcbm"),
        (baselines.pcbm_h, "add_residual"),
        (baselines.learned_pcbm, "fit_learned_pcbm"),
    ],
)
def test_a_baseline_beats_chance_and_is_fitted_once(space, monkeypatch, recipe, fit):
    outcome = recipe(Trial(space, 0))
    assert outcome.metrics["task_accuracy"] > 5 * CHANCE
    monkeypatch.delattr(baselines, fit)
    assert recipe(Trial(space, 0)) == outcome


def test_label_free_scores_each_phrase_against_its_own_truth(space):
    outcome = baselines.label_free_cbm(Trial(space, 0))
    assert outcome.metrics["discovered_concept_auc"] > 0.8

    triangles = np.array(["triangle" in name for name in space.dataset.classes])
    dataset = replace(space.dataset, class_attributes={"other": ~triangles, "always": np.ones(48, bool)})
    phrases = space.phrases._replace(truths={"shape is a triangle": "other", "shape is red": "always"})
    reversed_outcome = baselines.label_free_cbm(changed(space, phrases=phrases, dataset=dataset))
    auc = next(entry["auc"] for entry in outcome.sub_concepts if entry["phrase"] == "shape is a triangle")
    assert reversed_outcome.metrics["discovered_concept_auc"] == pytest.approx(1 - auc)


def test_label_free_has_no_metrics_when_no_phrase_survives(space):
    def blank(split):
        black = split.images[0].point(lambda value: 0)
        return replace(split, images=replace(split.images, open=lambda row: black, identity="black"))

    dataset = replace(space.dataset, validation=blank(space.dataset.validation))
    outcome = baselines.label_free_cbm(changed(space, dataset=dataset))
    assert outcome.metrics == {"task_accuracy": None, "discovered_concept_auc": None}


def test_label_free_takes_the_cutoff_with_the_best_validation_accuracy(space):
    def outcome(*cutoffs, dataset=space.dataset):
        experiment = replace(space.experiment, presence_cutoffs=cutoffs)
        return baselines.label_free_cbm(Trial(replace(space, experiment=experiment, dataset=dataset), 0))

    teacher = space.raw_features("teacher")["train"]
    cosines = similarities(teacher, baselines.embedded_text(space, "teacher", space.phrases.label_free))
    keeps_one = float(np.sort(np.sort(cosines, axis=0)[-5:].mean(0))[-2:].mean())
    assert len(outcome(keeps_one).sub_concepts) == 1
    assert outcome(2.0, keeps_one, 0.26).metrics["presence_cutoff"] == 0.26

    # Where no validation example can be got right the fits tie, whatever the test set says.
    hopeless = replace(space.dataset.validation, labels=np.full_like(space.dataset.validation.labels, -1))
    tied = outcome(keeps_one, 0.26, dataset=replace(space.dataset, validation=hopeless))
    assert tied.metrics["presence_cutoff"] == keeps_one


def test_fewer_phrases_are_a_new_fit_and_a_narrower_bottleneck(space):
    narrow = changed(space, phrases=space.phrases._replace(post_hoc=("background is red",)))
    accuracies = [baselines.pcbm(trial).metrics["task_accuracy"] for trial in (narrow, Trial(space, 0))]
    assert accuracies[0] < accuracies[1] / 2


def test_text_baselines_need_a_text_encoder(space):
    with pytest.raises(ValueError, match="cannot encode text"):
        baselines.pcbm(changed(space, backbones={"main": tiny()}))


def test_the_learned_pcbm_never_reads_the_bank(space, tmp_path):
    splits = {name: replace(s, bank=np.zeros_like(s.bank)) for name, s in space.dataset.splits.items()}
    expected = baselines.learned_pcbm(Trial(space, 0))
    assert (
        baselines.learned_pcbm(changed(space, dataset=replace(space.dataset, **splits), cache=tmp_path))
        == expected
    )


def synthetic_task(seed, classes=(0, 1, 2), size=400):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 6)) + 0.5 * rng.normal(size=(size, 1))
    noisy = features[:, : len(classes)] + rng.gumbel(size=(size, len(classes)))
    return features, np.array(classes)[noisy.argmax(1)]


@pytest.mark.parametrize(
    ("strength", "l1_ratio"), [(0.0002 / 0.99, 0.99), (0.03, 0.99), (0.1, 0.5), (0.1, 0.0)]
)
def test_the_elastic_net_agrees_with_scikit_learn(strength, l1_ratio):
    features, labels = synthetic_task(1)
    settings = LabelFreeSettings(strength=strength, l1_ratio=l1_ratio, max_epochs=1000, tolerance=1e-7)
    weight, bias = fit_elastic_net(torch.tensor(features), torch.tensor(labels), 3, settings)
    theirs = LogisticRegression(
        C=1 / (len(labels) * strength),
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-8,
        max_iter=20_000,
        random_state=0,
    ).fit(features, labels)
    probs = (torch.tensor(features) @ weight.T + bias).softmax(1)
    np.testing.assert_allclose(probs, theirs.predict_proba(features), atol=1e-3)
    # Only the penalty settles a shift common to all classes, and the paper's is too weak to do so quickly.
    if strength > 0.01:
        np.testing.assert_allclose(weight, theirs.coef_, atol=2e-3)
        assert ((weight.numpy() == 0) == (theirs.coef_ == 0)).all()


def test_label_free_is_seeded_and_standardised():
    features, labels = synthetic_task(2)
    teacher = TeacherScores(features, 0.25 + 0.05 * features[:, :3])
    settings = LabelFreeSettings(
        projection_steps=60, projection_batch=100, imitation_cutoff=-1, tolerance=1e-2
    )
    first, again, other = (
        fit_label_free(teacher, teacher, labels, 3, settings, seed=seed, device="cpu") for seed in (0, 0, 1)
    )
    assert all(map(np.array_equal, first, again)) and not np.array_equal(first.projection, other.projection)
    scores = first.concept_scores(features)
    np.testing.assert_allclose([scores.mean(0), scores.std(0, ddof=1)], [[0] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize(("level", "measure"), [(0.25, "top-five"), (0.5, "cubed cosine")])
def test_label_free_says_which_filter_left_nothing(level, measure):
    features, labels = synthetic_task(3)
    teacher = TeacherScores(features, np.full((len(labels), 2), level))
    with pytest.raises(NoConceptSurvives, match=measure):
        fit_label_free(teacher, teacher, labels, 3)


@pytest.mark.parametrize("classes", [(1, 3), (0, 2, 3), (0, 1, 2, 3)])
def test_pcbms_predict_as_scikit_learn_does_whichever_classes_occur(classes):
    features, labels = synthetic_task(4, classes)
    model = fit_pcbm(features, labels, 4, 4 * np.eye(6)[:4], seed=5)
    theirs = SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=1e-5, l1_ratio=0.99, max_iter=10_000, random_state=5
    )
    assert (
        model.logits(features).argmax(1) == theirs.fit(features[:, :4], labels).predict(features[:, :4])
    ).all()

    hybrid = add_residual(model, features, labels, device="cpu")
    assert np.array_equal(hybrid.weight, model.weight) and np.isfinite(hybrid.residual).all()
    assert set(hybrid.logits(features).argmax(1)) <= set(classes)

    concepts = np.column_stack([features[:, :2] > 0, np.ones(len(labels), bool)])
    learned = fit_learned_pcbm(features + 3, labels, 4, concepts)
    scores = learned.concept_scores(features + 3)
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(scores, labels)
    assert (learned.logits(features + 3).argmax(1) == theirs.predict(scores)).all()
    assert not learned.vectors[2].any()
