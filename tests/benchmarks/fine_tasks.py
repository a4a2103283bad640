"""The tasks on which fine labels from coarse ones are judged.

A task is a function from a folder of datasets to a `Task`. To add one, list it in `TASKS`.
"""

import argparse
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from hicem import ImageEncoder, TextEncoder
from hicem.datasets import mnist_add
from hicem.datasets.cub import cub
from hicem.datasets.imagenet import imagenet
from hicem.support.downloads import data_folder


class Part(NamedTuple):
    features: np.ndarray
    coarse: np.ndarray
    fine: np.ndarray  # never shown to a method, except as a person's answers

    def take(self, rows):
        return Part(*(array[rows] for array in self))


class Task(NamedTuple):
    data: str
    features: str
    train: Part
    test: Part | None = None
    images: list | None = None  # the training pictures, where names are scored
    words: dict | None = None  # the words of each fine class's name
    beside: Part | None = None  # a second item for each training row


def from_table(table, features, coarse, fine):
    whole = Part(features, table[coarse].to_numpy(str), (table[coarse] + "/" + table[fine]).to_numpy(str))
    return [whole.take((table["split"] == split).to_numpy()) for split in ("train", "test")]


def grocery(folder):
    table, encoder = pd.read_csv(folder / "grocery/truth.csv"), ImageEncoder("siglip", whole=True)
    features = encoder.fit_transform([folder / "grocery" / name for name in table["image"]])
    data = "Grocery Store Dataset (Klasson et al.), 11 classes, 44 varieties"
    return Task(data, encoder.backbone_.name, *from_table(table, features, "coarse", "fine"))


def requests(folder):
    table, encoder = pd.read_csv(folder / "requests/requests.csv"), TextEncoder()
    parts = from_table(table, encoder.fit_transform(table["text"]), "scenario", "intent")
    return Task("HWU64 (Liu et al.), fold 1, 18 scenarios, 64 intents", encoder.model, *parts)


def wordnet_families(dataset):
    "The paper's concepts that hold 3 to 10 classes, in its order, less any that overlaps an earlier one."
    families, taken = {}, set()
    for name, holds in zip(dataset.hierarchy.names, dataset.train.concepts.T, strict=True):
        classes = np.unique(dataset.train.labels[holds]).tolist()
        if 3 <= len(classes) <= 10 and taken.isdisjoint(classes):
            families[name] = classes
            taken.update(classes)
    return families


def in_families(split, families, encoder):
    "The part of an ImageNet split that lies in `families`, with its class numbers, and its pictures."
    parent = {label: name for name, labels in families.items() for label in labels}
    rows = np.flatnonzero(np.isin(split.labels, [*parent]))
    images, labels = [split.images[row] for row in rows], split.labels[rows]
    return Part(encoder.transform(images), np.array([*map(parent.get, labels)]), labels), images


def tiny_imagenet(folder):
    dataset, encoder = (
        imagenet(folder / "imagenet", allow_partial=True),
        ImageEncoder("dinov2-small-112", whole=False).fit(),
    )
    families = wordnet_families(dataset)
    (train, images), (test, _) = (in_families(s, families, encoder) for s in (dataset.train, dataset.test))
    words = {n: set(name.lower().replace(",", " ").split()) for n, name in enumerate(dataset.classes)}
    data = f"Tiny ImageNet, {len(set(train.fine))} classes under {len(families)} WordNet parents"
    return Task(data, encoder.backbone_.name, train, test, images, words)


def birds(folder):
    "The training pictures of the species whose names share a last word with two others or more."
    dataset, encoder = (
        cub(folder / "cub", rule="class", allow_partial=True),
        ImageEncoder("dinov2-small-112", whole=False),
    )
    species = dataset.train.labels
    families = np.array([name.replace("_", " ").split()[-1].lower() for name in dataset.classes])[species]
    rows = np.flatnonzero(pd.Series(species).groupby(families).transform("nunique") >= 3)
    train = Part(
        encoder.fit_transform([dataset.train.images[row] for row in rows]), families[rows], species[rows]
    )
    data = f"CUB, {len(set(train.fine))} species under {len(set(train.coarse))} last words of their names"
    return Task(data, encoder.backbone_.name, train)


def mnist(parent_of, folder):
    "Fitted on MNIST's 10,000 test digits, and scored on 10,000 of its training digits."
    arrays = [
        mnist_add._read_idx(n, mnist_add._find(n, folder / "mnist", False)) for n in mnist_add.MNIST_SHA256
    ]
    pixels = [arrays[n][:10_000].reshape(10_000, -1) / np.float32(255) for n in (2, 0)]
    labels, components = [arrays[n][:10_000] for n in (3, 1)], PCA(64, random_state=0).fit(pixels[0])
    parts = [
        Part(components.transform(x), np.array(parent_of)[y], y) for x, y in zip(pixels, labels, strict=True)
    ]
    return Task(f"MNIST, whose digits 0 to 9 have the parents {parent_of}", "64 principal components", *parts)


def small_digits(folder):
    pixels, digits = load_digits(return_X_y=True)
    whole, is_test = Part(pixels, digits % 2, digits), np.arange(len(digits)) % 4 == 0
    return Task("scikit-learn's digits, odd and even", "64 pixels", whole.take(~is_test), whole.take(is_test))


def long_tailed(least, load, folder):
    "Each class's kinds, in a random order, keep shares that fall geometrically to `least`; 10 rows at least."
    task, rng, kept = load(folder), np.random.default_rng(1), []
    for parent in np.unique(task.train.coarse):
        kinds = rng.permutation(np.unique(task.train.fine[task.train.coarse == parent]))
        for kind, share in zip(kinds, np.geomspace(1, least, len(kinds)), strict=True):
            rows = rng.permutation(np.flatnonzero(task.train.fine == kind))
            kept.extend(rows[: max(10, round(share * len(rows)))])
    return Task(task.data, task.features, task.train.take(np.sort(kept)))


def some(load, folder):
    "At most 4,000 of the training rows."
    task = load(folder)
    return Task(
        task.data,
        task.features,
        task.train.take(np.random.default_rng(0).permutation(len(task.train.fine))[:4000]),
    )


DOMAINS = {
    "planning": ["alarm", "calendar", "datetime", "email", "lists"],
    "leisure": ["audio", "music", "play", "recommendation"],
    "errands": ["cooking", "iot", "takeaway", "transport"],
    "talk": ["general", "news", "qa", "social", "weather"],
}


def in_domains(load, folder):
    "Few classes, with many kinds in each."
    task, domain = some(load, folder), {name: domain for domain, names in DOMAINS.items() for name in names}
    train = task.train._replace(coarse=np.array([*map(domain.get, task.train.coarse)]))
    return task._replace(data=f"{task.data}; the scenarios joined in 4 domains", train=train)


def one_class(load, folder):
    task = some(load, folder)
    return task._replace(train=task.train._replace(coarse=np.full(len(task.train.fine), "all")))


def two_items(load, folder):
    "Each row's features are followed by those of another, and it has a concept for each one's class."
    task = some(load, folder)
    return task._replace(beside=task.train.take(np.random.default_rng(2).permutation(len(task.train.fine))))


EVEN = {
    "Grocery": cache(grocery),
    "Tiny ImageNet": cache(tiny_imagenet),
    "CUB": cache(birds),  # never used for tuning
    "Requests": cache(requests),
    "MNIST": cache(partial(mnist, [0, 0, 1, 1, 1, 2, 2, 2, 2, 2])),
    "Small digits": small_digits,
}
EVEN["Domains"] = partial(in_domains, EVEN["Requests"])
TWINS = {"long tail": partial(long_tailed, 1 / 5), "steep tail": partial(long_tailed, 1 / 20)}
TASKS = {
    **EVEN,
    **{f"{name}, {twin}": partial(make, load) for twin, make in TWINS.items() for name, load in EVEN.items()},
    **{f"{name}, two items": partial(two_items, EVEN[name]) for name in ("Grocery", "Requests", "MNIST")},
    **{f"{name}, one class": partial(one_class, EVEN[name]) for name in ("Grocery", "Requests")},
}

SEEDS = [0, 1, 2]


def samples(task, seeds):
    "For each seed: itself, its generator, and at most 4,000 of the training rows in a random order."
    for seed in seeds:
        rng = np.random.default_rng(seed)
        yield seed, rng, task.train.take(rng.permutation(len(task.train.fine))[:4000])


def on_real_tasks(run_task, description):
    "A benchmark's command, which gives its exit status. `run_task` says whether a task met its targets."
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--data-dir", help="the folder of datasets; the default is $HICEM_DATA")
    options = parser.parse_args()
    passed = [
        run_task(name, options.seeds, data_folder(options.data_dir)) for name in ("Grocery", "Requests")
    ]
    return 0 if all(passed) else 1
