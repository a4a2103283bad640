"""Judge fine labels from coarse ones, through HiCEMClassifier with its defaults.

With the default seeds, a task's record replaces the one in data/benchmarks/fine, which the guide to discovery
reads. With other seeds the run only prints. The targets of all the records are then checked; the status is 1
if one is missed.
"""

import argparse
import sys
import warnings
from copy import deepcopy
from time import process_time

import numpy as np
import pandas as pd
from fine_tasks import TASKS
from run import describe_machine
from selection_scores import best_k_means, one_to_one_f1
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

from hicem import HiCEMClassifier
from hicem.metrics import matched_accuracy
from hicem.paper.names import project_root
from hicem.paper.show.fine_summary import FINE_RECORDS, fine_targets
from hicem.support.downloads import data_folder
from hicem.support.provenance import library_versions
from hicem.support.storage import save_json

SEEDS = [0, 1, 2]


def f1_on_test(task, parents, found, groups):
    "The mean over the parents of the one-to-one F1. `groups` lists each parent's, whether predicted or not."
    scores = []
    for parent, own in groups.items():
        truth = task.test.fine[:, None] == np.unique(task.train.fine[task.train.coarse == parent])
        scores.append(one_to_one_f1((found[:, None] == own) & (parents == parent)[:, None], truth))
    return float(np.mean(scores))


def true_counts(part):
    return pd.Series(part.fine).groupby(part.coarse).nunique().to_dict()


def k_means(task, parents, fit):
    "`fit` clusters one parent. A test example takes the nearest centre in the parent that we predict."
    found, predicted, groups = np.zeros(len(task.train.fine), int), np.full(len(parents), -1), {}
    for parent in np.unique(task.train.coarse):
        members, first = task.train.coarse == parent, sum(map(len, groups.values()))
        fitted = fit(parent, task.train.features[members])
        found[members], groups[parent] = first + fitted.labels_, first + np.arange(fitted.n_clusters)
        predicted = np.where(parents == parent, first + fitted.predict(task.test.features), predicted)
    return {
        "matched": matched_accuracy(found, task.train.fine),
        "f1": f1_on_test(task, parents, predicted, groups),
    }


def own_labels(model):
    return model.fine_labels_["class"].to_numpy(str)


def with_answers(model, task, seed):
    "Three true answers for each fine class: to the questions of `ask`, or at random by nearest neighbour."
    (features, coarse, fine), count = task.train, 3 * len(set(task.train.fine))
    numbers, rows = np.unique(fine, return_inverse=True)[1], model.ask(features, count)
    answered = deepcopy(model).answer(features, {row: f"kind {numbers[row]}" for row in rows})
    chosen, nearest = (
        np.random.default_rng(seed).permutation(len(fine)) < count,
        coarse.astype(str).astype(object),
    )
    for parent in np.unique(coarse[chosen]):
        own = coarse == parent
        neighbour = KNeighborsClassifier(1, metric="cosine").fit(
            features[own & chosen], numbers[own & chosen]
        )
        nearest[own] = [f"kind {number}" for number in neighbour.predict(features[own])]
    found = {"ours, with answers": own_labels(answered), "random answers": nearest.astype(str)}
    return {method: {"matched": matched_accuracy(labels, fine)} for method, labels in found.items()}


def names(model, task):
    "For each group with an F1 of 0.5 or more: its true class's words, its name, and three suggestions."
    named = deepcopy(model).name_children(images=task.images)
    found, entries = own_labels(named), []
    for path, offers in named.suggested_names_.items():
        own = found == path
        label = np.bincount(task.train.fine[own]).argmax()
        if 4 * (own & (true := task.train.fine == label)).sum() >= own.sum() + true.sum():
            name = named.hierarchy_.names[named.hierarchy_.index(path)]
            given = None if name.isdecimal() else name
            entries.append({"words": sorted(task.words[label]), "given": given, "names": offers[:3]})
    return entries


def trial(task, seed):
    "One fit, and everything that is measured of it."
    (features, coarse, fine), counts, started = task.train, true_counts(task.train), process_time()
    model = HiCEMClassifier(random_state=seed).fit(features, coarse)
    seconds, found, parents = process_time() - started, own_labels(model), model.predict(task.test.features)
    groups = {parent: np.unique(found[coarse == parent]) for parent in counts}
    predicted, told = model.predict_fine(task.test.features)["class"].to_numpy(str), deepcopy(model)
    for path, count in zip(model.hierarchy_.paths, counts.values(), strict=False):
        told.split(features, path, count)  # the cut that n_children makes, without training again
    scores = {
        "ours": {
            "matched": matched_accuracy(found, fine),
            "f1": f1_on_test(task, parents, predicted, groups),
        },
        "ours, told": {"matched": matched_accuracy(own_labels(told), fine)},
        "k-means, silhouette": k_means(task, parents, lambda _, members: best_k_means(members, seed)),
        "k-means, told": k_means(
            task, parents, lambda p, own: KMeans(counts[p], n_init=3, random_state=seed).fit(own)
        ),
    }
    return {
        "seed": seed,
        "scores": scores | with_answers(model, task, seed),
        "counts": {str(parent): [counts[parent], len(groups[parent])] for parent in counts},  # true, found
        "accuracy": float((parents == task.test.coarse).mean()),
        "names": names(model, task) if task.images else [],
        "cpu_seconds": seconds,
    }


def run_task(name, seeds, folder):
    "The record of one task."
    task, trials = TASKS[name](folder), []
    for seed in seeds:
        trials.append(trial(task, seed))
        matched = {method: round(scores["matched"], 3) for method, scores in trials[-1]["scores"].items()}
        print(f"{name}, seed {seed}: {matched}, F1 {trials[-1]['scores']['ours']['f1']:.3f}", flush=True)
    return {
        "task": name,
        "data": task.data,
        "features": task.features,
        "sizes": {"train": list(task.train.features.shape), "test": len(task.test.fine)},
        "settings": HiCEMClassifier().get_params(),
        "versions": library_versions(),
        "machine": describe_machine().partition("\n")[0],
        "trials": trials,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {list(TASKS)}; the default is all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--data-dir", help="the folder of datasets; the default is $HICEM_DATA")
    options = parser.parse_args()
    if unknown := [name for name in options.tasks if name not in TASKS]:
        parser.error(f"there is no task {unknown[0]!r}; choose from {list(TASKS)}")
    for name in options.tasks or TASKS:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            record = run_task(name, options.seeds, data_folder(options.data_dir))
        if options.seeds == SEEDS:
            file = "-".join(name.lower().replace(",", "").split())
            save_json(project_root() / FINE_RECORDS / f"{file}.json", "benchmark", record)
    print((targets := fine_targets()).round(3).to_string())
    return 0 if targets["met"].all() else 1


if __name__ == "__main__":
    sys.exit(main())
