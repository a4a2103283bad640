"""TURTLE's sweep over 2 to 50 clusters, on two views of 5,000 embeddings of width 16.

The plain form, and the tuned one for every count, are timed over the first few of the 1,000 outer iterations,
which all do the same work. The search that stops early runs in full, silhouettes included, and is set
against the plain form's time for 1,000 iterations. It must choose the true number of groups.
"""

from copy import deepcopy
from time import perf_counter

import numpy as np
import torch
from harness import Result, kernel_result, median_seconds, milliseconds
from sklearn.metrics import silhouette_score

from hicem.splitting.silhouette import silhouettes
from hicem.splitting.turtle import Turtle, best_count, draw_batches, fit_plain
from hicem.splitting.turtle_steps import BatchedSteps, fit_tuned, soft_labels, stack_views
from hicem.support.runtime import seeded

ROWS, WIDTH, COUNTS, ITERATIONS = 5000, 16, range(2, 51), 3


def plain_sweep(starts, views):
    models = deepcopy(starts)
    for model in models:
        fit_plain(model, views, draw_batches(ROWS, ITERATIONS, seed=0))
    with torch.no_grad():
        return [model(views).mean(0) for model in models]


def tuned_sweep(starts, views, form=None):
    x, labels = stack_views(views), []
    for first in range(0, len(starts), 12):  # in the groups that `sweep` uses
        runs = fit_tuned(starts[first : first + 12], x, draw_batches(ROWS, ITERATIONS, seed=0), form)
        labels += soft_labels(runs, x)
    return labels


def measure():
    with seeded(0):
        groups = torch.randint(6, (ROWS,))
        synthetic_views = [torch.randn(6, WIDTH)[groups] + 0.5 * torch.randn(ROWS, WIDTH) for _ in range(2)]
        starts = [Turtle([WIDTH, WIDTH], count) for count in COUNTS]
    found = {}
    seconds = median_seconds(
        3,
        tuned=lambda: found.update(tuned=tuned_sweep(starts, synthetic_views)),
        batched=lambda: found.update(batched=tuned_sweep(starts, synthetic_views, BatchedSteps)),
        plain=lambda: found.update(plain=plain_sweep(starts, synthetic_views)),
    )
    for form in ("tuned", "batched"):
        gaps = torch.cat(found[form], dim=1) - torch.cat(found["plain"], dim=1)
        assert gaps.abs().mean() < 1e-6, f"the {form} form did different work"
    yield kernel_result("every count", seconds["tuned"], seconds["batched"])
    yield Result(
        "every count, speed-up over the plain form",
        seconds["plain"] / seconds["tuned"],
        "x",
        at_least=3,
        detail=f"{milliseconds(seconds, 'tuned', 'plain')}; {ITERATIONS} of 1,000 iterations on each side",
    )

    start, plain = perf_counter(), seconds["plain"] * 1000 / ITERATIONS
    count = best_count(synthetic_views, COUNTS, iterations=1000, seed=0, patience=10)
    early = perf_counter() - start
    detail = f"{early:.0f} s, against {plain:.0f} s"
    yield Result(
        "stopping early, speed-up over the plain form", plain / early, "x", at_least=15, detail=detail
    )
    yield Result("the count that it chose", count, "", at_least=6, at_most=6)

    view, labellings = synthetic_views[0].numpy(), np.stack([p.argmax(1) for p in found["tuned"][:11]])
    seconds = median_seconds(
        1,
        shared=lambda: found.update(shared=silhouettes(view, labellings)),
        sklearn=lambda: found.update(sklearn=[silhouette_score(view, labels) for labels in labellings]),
    )
    assert np.allclose(found["shared"], found["sklearn"], atol=1e-5), "the two scores differ"
    yield Result(
        "silhouettes, speed-up over scikit-learn",
        seconds["sklearn"] / seconds["shared"],
        "x",
        at_least=3,
        detail=f"{milliseconds(seconds, 'shared', 'sklearn')}; one view, 2 to 12 clusters",
    )
