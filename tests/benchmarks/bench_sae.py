"One training step of the SAE at the paper's settings, on 5,000 embeddings of width 16."

from copy import deepcopy

import torch
from harness import Result, kernel_result, median_seconds, milliseconds, peak_megabytes, resident_megabytes

from hicem.splitting.sae import Dictionary, dense_backward, finish_step, sae_optimiser, standardise_rows
from hicem.splitting.sae_steps import COMPILED, TILED, Objective, tuned_backward
from hicem.support.threads import sharing_the_machine

ROWS, WIDTH, DICT_SIZE, OBJECTIVE = 5000, 16, 12288, Objective()
SETTLING_STEPS = 30  # features die after 5, so by now the auxiliary loss is at work


def synthetic_embeddings(generator):
    "Noisy copies of a few points, like one side of a CEM's concept."
    centres = torch.randn(6, WIDTH, generator=generator)[torch.randint(6, (ROWS,), generator=generator)]
    return standardise_rows(centres + 0.5 * torch.randn(ROWS, WIDTH, generator=generator))


class Training:
    def __init__(self, x, generator):
        self.x, self.dictionary = x, Dictionary(WIDTH, DICT_SIZE, generator)
        self.optimiser, self.cutoff, self.losses = sae_optimiser(self.dictionary), 0.0, []

    def tuned_step(self, passes=COMPILED):
        loss, self.cutoff = tuned_backward(self.dictionary, self.x, OBJECTIVE, passes, self.cutoff)
        self.losses.append(loss)
        finish_step(self.dictionary, self.optimiser)

    def dense_step(self):
        self.losses.append(dense_backward(self.dictionary, self.x, OBJECTIVE))
        finish_step(self.dictionary, self.optimiser)


def measure():
    imports, generator = resident_megabytes(), torch.Generator().manual_seed(0)
    tuned = Training(synthetic_embeddings(generator), generator)
    for _ in range(SETTLING_STEPS):
        tuned.tuned_step()
    memory = peak_megabytes() - imports  # read before the dense form raises the peak

    dense, tiled, encoder = deepcopy(tuned), deepcopy(tuned), tuned.dictionary.encoder.detach()
    product = torch.empty(ROWS, DICT_SIZE)  # reused, or page faults would make the floor easy to approach
    seconds = sharing_the_machine()(median_seconds)(  # as in a fit
        5,
        tuned=tuned.tuned_step,
        tiled=lambda: tiled.tuned_step(TILED),
        dense=dense.dense_step,
        product=lambda: torch.mm(tuned.x, encoder, out=product),
    )
    dead = int((tuned.dictionary.idle >= OBJECTIVE.dead_after).sum())
    assert dead > OBJECTIVE.aux_k, "the auxiliary loss had no features to choose among"
    # Only the first shared step must agree: rounding soon changes which features are dead.
    losses = [form.losses[SETTLING_STEPS] for form in (tuned, tiled, dense)]
    assert max(losses) / min(losses) < 1.001, "the forms disagree"

    yield kernel_result("step", seconds["tuned"], seconds["tiled"])
    yield Result(
        "step, speed-up over the dense form",
        seconds["dense"] / seconds["tuned"],
        "x",
        at_least=25,
        detail=f"{milliseconds(seconds, 'tuned', 'dense')}; {dead} dead features",
    )
    yield Result(
        "step, time over the encoder product",
        seconds["tuned"] / seconds["product"],
        "x",
        at_most=7,
        detail=milliseconds(seconds, "tuned", "product"),
    )
    yield Result(
        "peak memory above the imports", memory, " MB", at_most=400, detail=f"imports {imports:.0f} MB"
    )
