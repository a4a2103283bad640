"One training step of a HiCEM with 32 parents of 3 children, at CUB's sizes on CLIP features."

from copy import deepcopy

import torch
from harness import Result, median_seconds, milliseconds

from hicem.hierarchy import Concept, Hierarchy
from hicem.models.hicem import HiCEM, as_loop
from hicem.runtime import seeded
from hicem.training import Examples, JointLoss, TrainingSettings, random_marks

BATCH_SIZE, N_FEATURES, N_CLASSES = 256, 768, 200
HIERARCHY = Hierarchy(Concept(f"parent {n}", ["1", "2", "3"]) for n in range(32))


def batched(model, features, marks):
    return model.decide(model.encode(features), marks)


def training_step(forward, model, batch):
    "A function that takes the step of `train`, from RandInt to Adam, and returns its loss."
    settings, generator = TrainingSettings(), torch.Generator().manual_seed(0)
    joint_loss, corrections = (
        JointLoss(batch, N_CLASSES, settings),
        model.rules.drop_overruled(batch.concepts),
    )
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True)

    def step():
        marks = random_marks(corrections, settings.intervention_rate, generator)
        loss = joint_loss(forward(model, batch.features, marks), batch.labels, batch.concepts)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def measure():
    with seeded(0):
        model = HiCEM(HIERARCHY, N_FEATURES, N_CLASSES)
        synthetic_batch = Examples(
            torch.randn(BATCH_SIZE, N_FEATURES),
            torch.randint(N_CLASSES, (BATCH_SIZE,)),
            torch.randint(2, (BATCH_SIZE, len(HIERARCHY))).float(),
        )
    ours, loop = (training_step(form, deepcopy(model), synthetic_batch) for form in (batched, as_loop))
    for _ in range(3):
        assert abs(ours() / loop() - 1) < 1e-3, "the two forms did different work"
    seconds = median_seconds(15, calls=4, batched=ours, loop=loop)
    yield Result(
        "step, speed-up over the loop",
        seconds["loop"] / seconds["batched"],
        "x",
        at_least=4,
        detail=milliseconds(seconds, "batched", "loop"),
    )
