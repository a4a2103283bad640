"One training step of a HiCEM with 32 parents of 3 children, at CUB's sizes on CLIP features."

import torch
from harness import Result, median_seconds, milliseconds

from hicem.hierarchy import Concept, Hierarchy
from hicem.models.hicem import HiCEM, as_loop
from hicem.support.runtime import seeded
from hicem.training import Examples, Learner, TrainingSettings

BATCH_SIZE, N_FEATURES, N_CLASSES = 256, 768, 200
HIERARCHY = Hierarchy(Concept(f"parent {n}", ["1", "2", "3"]) for n in range(32))


class Loop(HiCEM):
    def encode(self, features):
        return [features]

    def decide(self, encoded, interventions=None):
        return as_loop(self, encoded[0], interventions)


def new_model(kind):
    with seeded(0):
        return kind(HIERARCHY, N_FEATURES, N_CLASSES)


def training_step(model, batch):
    "A function that takes the step of `train`, from RandInt to Adam, and returns its loss."
    learner = Learner(model, batch, TrainingSettings(), torch.Generator().manual_seed(0))
    corrections = model.rules.drop_overruled(batch.concepts)
    return lambda: learner.step(batch, corrections).item()


def floor_step(model, features):
    "A function that does what no form can avoid: the five large matrix products, and Adam."
    generators, head = model.generators.weight.detach(), model.head.weight.detach()
    top, bottleneck, logits = (torch.randn(size, BATCH_SIZE) for size in (len(generators), *head.T.shape))
    factors = [
        (generators, features.T),
        (head, bottleneck),
        (head.T, logits),
        (logits, bottleneck.T),
        (top, features),
    ]
    products = [left @ right for left, right in factors]
    grads = {weight: torch.randn_like(weight) for weight in model.parameters()}
    optimiser = torch.optim.Adam(grads, TrainingSettings().learning_rate, fused=True)

    def step():
        for (left, right), product in zip(factors, products, strict=True):
            torch.mm(left, right, out=product)
        for weight, grad in grads.items():
            weight.grad = grad
        optimiser.step()

    return step


def measure():
    torch.set_num_threads(1)  # as `train` does, at this size
    with seeded(0):
        synthetic_batch = Examples(
            torch.randn(BATCH_SIZE, N_FEATURES),
            torch.randint(N_CLASSES, (BATCH_SIZE,)),
            torch.randint(2, (BATCH_SIZE, len(HIERARCHY))).float(),
        )
    ours, loop = (training_step(new_model(kind), synthetic_batch) for kind in (HiCEM, Loop))
    for _ in range(3):
        assert abs(ours() / loop() - 1) < 1e-3, "the two forms did different work"
    floor = floor_step(new_model(HiCEM), synthetic_batch.features)
    seconds = median_seconds(15, calls=4, batched=ours, loop=loop, floor=floor)
    yield Result(
        "step, speed-up over the loop",
        seconds["loop"] / seconds["batched"],
        "x",
        at_least=2.5,
        detail=milliseconds(seconds, "batched", "loop", "floor"),
    )
