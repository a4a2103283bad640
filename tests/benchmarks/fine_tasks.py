"""The tasks on which fine labels from coarse ones are judged.

A task is a function from a folder of datasets to a `Task`. To add one, list it in `TASKS`.
"""

import argparse
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from hicem import ImageEncoder, TextEncoder
from hicem.datasets import mnist_add
from hicem.datasets.cub import cub
from hicem.datasets.imagenet import imagenet
from hicem.paper.names import project_root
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
    test: Part
    images: list | None = None  # the training pictures, where names are scored
    words: dict | None = None  # the words of each fine class's name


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
    dataset = cub(folder / "cub", rule="class", allow_partial=True)
    encoder = ImageEncoder("siglip", cache=project_root() / "runs/full/cache/features").fit()
    last_words = np.array([name.replace("_", " ").split()[-1].lower() for name in dataset.classes])
    parts = [
        Part(encoder.transform(s.images), last_words[s.labels], s.labels)
        for s in (dataset.train, dataset.test)
    ]
    return Task(
        f"CUB, {dataset.coverage}, under the last words of their names", encoder.backbone_.name, *parts
    )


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


def beside_another(folder):
    "Each digit has an unrelated one beside it, at half the contrast."
    task, rng = mnist(LOW_MIDDLE_HIGH, folder), np.random.default_rng(0)
    parts = [p._replace(features=np.hstack([p.features, rng.permutation(p.features) / 2])) for p in task[2:4]]
    parts = [part.take(slice(4000)) for part in parts]
    return Task(
        f"{task.data}; 4,000 rows, each with a second, fainter digit", f"{task.features} of each", *parts
    )


def small_digits(folder):
    pixels, digits = load_digits(return_X_y=True)
    whole, is_test = Part(pixels, digits % 2, digits), np.arange(len(digits)) % 4 == 0
    return Task("scikit-learn's digits, odd and even", "64 pixels", whole.take(~is_test), whole.take(is_test))


def uneven(load, folder):
    "Each fine class keeps between a fifth and all of its training examples."
    task, rng = load(folder), np.random.default_rng(1)
    fine = np.unique(task.train.fine, return_inverse=True)[1]
    kept = rng.random(len(fine)) < np.exp(rng.uniform(np.log(0.2), 0, fine.max() + 1))[fine]
    return task._replace(data=f"{task.data}; each cut to between 20% and 100%", train=task.train.take(kept))


LOW_MIDDLE_HIGH = [0, 0, 1, 1, 1, 2, 2, 2, 2, 2]
TASKS = {
    "Grocery": grocery,
    "Tiny ImageNet": tiny_imagenet,
    "CUB": birds,  # never used for tuning
    "Requests": requests,
    "MNIST": partial(mnist, LOW_MIDDLE_HIGH),
    "Small digits": small_digits,
    "Requests, uneven": partial(uneven, requests),
    "MNIST, uneven": partial(uneven, partial(mnist, LOW_MIDDLE_HIGH)),
    "MNIST, two in a row": beside_another,  # never used for tuning
}

SEEDS = [0, 1, 2]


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
