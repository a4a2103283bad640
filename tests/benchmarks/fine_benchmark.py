"""Judge fine labels from coarse ones, through HiCEMClassifier with its defaults.

With the default seeds, a task's record replaces the one in data/benchmarks/fine, which the guide to discovery
reads. With other seeds the run only prints. The targets of all the records are then checked; the status is 1
if one is missed. The peer needs `pip install umap-learn`.
"""

import argparse
import sys
import warnings
from copy import deepcopy

import numpy as np
import pandas as pd
from fine_tasks import TASKS
from run import describe_machine
from selection_scores import best_k_means, one_to_one_f1
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import pairwise_distances_argmin

from hicem import HiCEMClassifier, Hierarchy
from hicem.estimator.discovery import split_concepts
from hicem.estimator.repeats import find_repeats
from hicem.hierarchy import Side
from hicem.metrics import matched_accuracy
from hicem.paper.names import project_root
from hicem.paper.show.fine_summary import FINE_RECORDS, fine_targets
from hicem.support.downloads import data_folder
from hicem.support.provenance import library_versions
from hicem.support.storage import save_json

SEEDS = [0, 1, 2]


def true_counts(part):
    return pd.Series(part.fine).groupby(part.coarse).nunique().to_dict()


def scored(part, found):
    "Matched accuracy, and the mean over the classes of the one-to-one F1."
    f1, groups = [], np.unique(found, return_inverse=True)[1]
    for members in (part.coarse == parent for parent in np.unique(part.coarse)):
        own, kinds = groups[members], part.fine[members]
        f1.append(one_to_one_f1(own[:, None] == np.unique(own), kinds[:, None] == np.unique(kinds)))
    paths = np.unique(part.coarse, return_inverse=True)[1] * len(groups) + groups
    return {"matched": matched_accuracy(paths, part.fine), "f1": float(np.mean(f1))}


def umap_hdbscan(features, seed):
    "With BERTopic's settings. So that every row has a group, an outlier joins the nearest row that has one."
    from umap import UMAP

    points = UMAP(15, 5, "cosine", min_dist=0.0, random_state=seed, n_jobs=1).fit_transform(features)
    groups = HDBSCAN(10, copy=True).fit_predict(points)
    if (placed := groups >= 0).any():
        return groups[placed][pairwise_distances_argmin(points, points[placed])]
    return groups


def peers(part, seed):
    "Each clusters one class at a time, in the item's own features."
    counts, scores = true_counts(part), {}
    methods = {
        "k-means, told": lambda own, count: KMeans(count, n_init=3, random_state=seed).fit_predict(own),
        "k-means, silhouette": lambda own, _: best_k_means(own, seed).labels_,
        "UMAP, HDBSCAN": lambda own, _: umap_hdbscan(own, seed),
    }
    for name, method in methods.items():
        found = np.zeros(len(part.fine), int)
        for parent, count in counts.items():
            members = part.coarse == parent
            found[members] = method(part.features[members], count)
        scores[name] = scored(part, found)
    return scores


def own_labels(model):
    return model.fine_labels_["class"].to_numpy(str)


def cut_into(model, features, counts):
    "The cut that n_children makes, without training again."
    model = deepcopy(model)
    for path, count in zip(model.hierarchy_.paths, counts, strict=False):
        model.split(features, path, count)
    return model


def with_answers(model, part):
    "One and a half true answers for each kind: to `ask`, or for the typical row of each of as many groups."
    (features, coarse, fine), count = part, round(1.5 * len(set(part.fine)))
    numbers, rows = np.unique(fine, return_inverse=True)[1], model.ask(features, count)
    answered = deepcopy(model).answer(features, {row: f"kind {numbers[row]}" for row in rows})
    shares = np.unique(coarse, return_counts=True)[1] / len(coarse)
    cut = cut_into(model, features, [max(1, round(count * share)) for share in shares])
    paths, groups = np.unique(own_labels(cut), return_inverse=True)
    typical = np.array([cut.prototypes(path, 1).row.iloc[0] for path in paths])
    return {
        "ours, with answers": scored(part, own_labels(answered)),
        "typical rows": scored(part, fine[typical][groups]),
    }


def f1_on_test(model, task):
    "The mean over the classes of the one-to-one F1 of `predict_fine`."
    predicted, scores = model.predict_fine(task.test.features)["class"].to_numpy(str), []
    for members in (task.train.coarse == parent for parent in np.unique(task.train.coarse)):
        groups, kinds = np.unique(own_labels(model)[members]), np.unique(task.train.fine[members])
        scores.append(one_to_one_f1(predicted[:, None] == groups, task.test.fine[:, None] == kinds))
    return float(np.mean(scores))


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


def from_classes(task, seed):
    "One fit, and everything that is measured of it. The groups do not depend on how long it trains."
    features, brief = task.train.features, {} if task.test else {"max_epochs": 1}
    model = HiCEMClassifier(random_state=seed, **brief).fit(features, task.train.coarse)
    scores = {"ours": scored(task.train, own_labels(model))} | with_answers(model, task.train)
    extras = {"names": names(model, task) if task.images else []}
    if task.test:
        scores["ours"]["test f1"] = f1_on_test(model, task)
        told = cut_into(model, features, true_counts(task.train).values())
        scores["ours, told"] = scored(task.train, own_labels(told))
    return own_labels(model), scores, extras


def from_concepts(task, seed):
    "The groups of the first item, where each item's class is a concept. No network is trained."
    items = [item for item in (task.train, task.beside) if item]
    features, tables = np.hstack([item.features for item in items]), [pd.get_dummies(i.coarse) for i in items]
    concepts, copies = (
        np.hstack(tables).astype(np.float32),
        find_repeats(features, tables[0].to_numpy().argmax(1)).copies,
    )
    hierarchy = Hierarchy([f"concept {column}" for column in range(concepts.shape[1])])
    tree = split_concepts(hierarchy, features, concepts, copies=copies, random_state=seed)
    columns = [
        child for top in range(tables[0].shape[1]) for child in tree.hierarchy.children(Side(top, True))
    ]
    found = np.column_stack([np.zeros(len(features)), tree.activations[:, columns]]).argmax(1)
    return found, {"ours": scored(task.train, found)}, {}


def trial(task, seed, with_peers):
    counts = true_counts(task.train)
    found, scores, extras = (from_concepts if task.beside or len(counts) == 1 else from_classes)(task, seed)
    counts = {
        str(p): [count, len(set(found[task.train.coarse == p]))] for p, count in counts.items()
    }  # true, found
    scores |= peers(task.train, seed) if with_peers else {}
    return {"seed": seed, "scores": scores, "counts": counts, **extras}


def run_task(name, seeds, folder):
    "The record of one task."
    task, trials = TASKS[name](folder), []
    for seed in seeds:
        trials.append(trial(task, seed, with_peers=not trials))  # they take most of the time
        f1 = {method: round(scores["f1"], 3) for method, scores in trials[-1]["scores"].items()}
        print(f"{name}, seed {seed}: F1 {f1}", flush=True)
    return {
        "task": name,
        "data": task.data,
        "features": task.features,
        "sizes": {"train": list(task.train.features.shape)},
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
