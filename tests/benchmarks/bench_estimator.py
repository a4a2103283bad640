"""`HiCEMClassifier` with its defaults: time to fit, accuracy beside a plain CEM, and gain from corrections.

The last two use the selection benchmark's real cases, and are measured only if HICEM_DATA is set.
"""

import os
from time import perf_counter, process_time

import numpy as np
import torch
from harness import Result
from selection_cases import CASES
from selection_scores import pair_children

from hicem import HiCEMClassifier
from hicem.hierarchy import Hierarchy, Side
from hicem.models.flat import CEM
from hicem.progress import say
from hicem.training import predict

SEEDS = range(3)


def fit_time():
    "Five independent concepts, each with three kinds. The class depends on the kinds of two."
    rng = np.random.default_rng(0)
    kinds = rng.integers(1, 4, (10_000, 5)) * (rng.random((10_000, 5)) < 0.5)
    synthetic = 0.2 * rng.normal(size=(5, 4, 768))[range(5), kinds].sum(1) + rng.normal(size=(10_000, 768))
    start, start_cpu = perf_counter(), process_time()
    model = HiCEMClassifier(random_state=0).fit(synthetic, kinds[:, :2] @ [4, 1], concepts=kinds > 0)
    detail = f"{process_time() - start_cpu:.0f} s of processor time; {len(model.sub_concepts_)} of 15 kinds"
    return Result("fit, 10,000 x 768, 5 concepts", perf_counter() - start, " s", at_most=120, detail=detail)


def true_corrections(model, train, test):
    "Each found child's true test values: those of the true child that it is paired with in training."
    found, hierarchy = model.training_concepts_.to_numpy() == 1, model.hierarchy_
    marks = np.full((len(test.labels), len(hierarchy)), np.nan)
    for parent, (seen, truth) in enumerate(zip(train.children, test.children, strict=True)):
        columns = np.array(hierarchy.children(Side(parent, True)), int)
        ours, theirs, _ = pair_children(found[:, columns], seen)
        marks[:, columns[ours]] = truth[:, theirs]
    return marks


def plain_cem_predictions(model, train, test):
    "From the CEM that `fit` began with, trained again."
    state = model._state
    trainer = model._trainer(state.scaling(train.features).float(), state.targets, state.seed)
    provided = Hierarchy(model.hierarchy_.names[: model.hierarchy_.n_top])
    cem = trainer.fit(CEM, provided, train.parents.astype(np.float32))
    return model.classes_[torch.argmax(predict(cem, state.scaling(test.features).float()).logits, 1).numpy()]


def accuracies(name, seed):
    "Test accuracy in percent: the CEM's, the HiCEM's, and the HiCEM's with its sub-concepts corrected."
    parts = CASES[name].load(seed, os.environ["HICEM_DATA"]).parts
    train, test = parts["train"], parts["test"]
    model = HiCEMClassifier(random_state=seed).fit(train.features, train.labels, concepts=train.parents)
    predictions = [
        plain_cem_predictions(model, train, test),
        model.predict(test.features),
        model.predict(test.features, interventions=true_corrections(model, train, test)),
    ]
    scores = [100 * np.mean(predicted == test.labels) for predicted in predictions]
    say(f"{name}, seed {seed}, {len(model.sub_concepts_)} sub-concepts: {np.round(scores, 1)}")
    return scores


def measure():
    yield fit_time()
    if not os.environ.get("HICEM_DATA"):
        say("HICEM_DATA is unset, so the estimator's accuracy is not measured.")
        return
    for name in ("MNIST-ADD", "SHAPES", "ImageNet"):
        cem, hicem, corrected = np.mean([accuracies(name, seed) for seed in SEEDS], axis=0)
        yield Result(
            f"{name}, lead over the CEM",
            hicem - cem,
            " points",
            -1,
            detail=f"CEM {cem:.1f}%, HiCEM {hicem:.1f}%",
        )
        yield Result(
            f"{name}, gain from corrections", corrected - hicem, " points", 0, detail=f"to {corrected:.1f}%"
        )
