"""The data on which selection without fine labels is judged.

A case is a function from a seed and a folder of datasets to a `Case`. To add one, list it in `CASES`.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from fine_tasks import in_families, wordnet_families

from hicem import ImageEncoder
from hicem.datasets.base import Sizes
from hicem.datasets.imagenet import imagenet
from hicem.datasets.mnist_add import mnist_add, official_digits
from hicem.datasets.shapes import shapes
from hicem.hierarchy import Side
from hicem.paper.run.parameters import make_request
from hicem.paper.run.profiles import by_name
from hicem.paper.run.stages import Workspace
from hicem.support.downloads import data_folder


class Part(NamedTuple):
    "One split of a case."

    features: np.ndarray
    labels: np.ndarray
    parents: np.ndarray  # (examples, parents), boolean
    children: list[np.ndarray]  # for each parent, (examples, true children), boolean; never shown to a method

    def take(self, rows):
        return Part(*(array[rows] for array in self[:3]), [truth[rows] for truth in self.children])


@dataclass(frozen=True)
class Case:
    data: str
    backbone: str
    parents: list[str]
    parts: dict[str, Part]  # train, validation and test


BACKBONES = {
    "MNIST-ADD": "resnet18-fine-grid",
    "SHAPES": "resnet18-fine-grid",
    "ImageNet": "dinov2-small-112",
}

SIZES = Sizes(validation=1000, test=2000)
LOADERS = {
    "MNIST-ADD": lambda sources: mnist_add(official_digits(sources.folder / "mnist"), SIZES),
    "SHAPES": lambda sources: shapes(SIZES),
}


def encoded(name, data_dir):
    "A dataset, its backbone's name and its features, through the full profile's cache."
    request = make_request("full", name, data_dir=data_dir, allow_partial=True)
    (experiment,) = request.profile.experiments
    make_backbone = by_name(BACKBONES[name]) if name in BACKBONES else experiment.backbones["main"]
    dataset, backbone = LOADERS.get(name, experiment.load)(request.sources), make_backbone(request.sources)
    space = Workspace(experiment, dataset, {"main": backbone}, request.folder / "cache", request.device)
    return dataset, backbone.name, space.raw_features("main")


def describe(dataset):
    return "; ".join(filter(None, [dataset.source, dataset.coverage]))


def with_bank(name, seed, data_dir):
    "The dataset's own task and concepts. The true children are the positive ones of its concept bank."
    dataset, backbone, features = encoded(name, data_dir)
    tree = dataset.hierarchy
    columns = [np.array(tree.children(Side(top, True)), int) - tree.n_top for top in range(tree.n_top)]
    parts = {
        role: Part(features[role], split.labels, split.concepts, [split.bank[:, own] for own in columns])
        for role, split in dataset.splits.items()
    }
    return Case(describe(dataset), backbone, list(tree.names[: tree.n_top]), parts)


def lone_classes(dataset):
    "Every eighth class outside those families, as a family of its own."
    taken = {label for classes in wordnet_families(dataset).values() for label in classes}
    others = [label for label in range(len(dataset.classes)) if label not in taken]
    return {dataset.classes[label]: [label] for label in others[::8]}


def photographs(choose_families, seed, data_dir):
    "ImageNet with the parent as the task label, so that the label says nothing about the children."
    dataset = imagenet(data_folder(data_dir) / "imagenet", allow_partial=True)
    families, encoder, parts = (
        choose_families(dataset),
        ImageEncoder(BACKBONES["ImageNet"], whole=False).fit(),
        {},
    )
    for role, split in dataset.splits.items():
        features, _, labels = in_families(split, families, encoder)[0]
        members = [labels[:, None] == classes for classes in families.values()]
        parents = np.column_stack([truth.any(1) for truth in members])
        children = [truth if truth.shape[1] > 1 else truth[:, :0] for truth in members]
        parts[role] = Part(features, parents.argmax(1), parents, children)
    return Case(describe(dataset), encoder.backbone_.name, list(families), parts)


def childless(features, labels, parents):
    return Part(features, labels, parents, [parents[:, :0]] * parents.shape[1])


def leaves(name, parents, seed, data_dir):
    "Concepts from the bottom of a bank, as parents. The seed draws 4,000 of the training examples."
    dataset, backbone, features = encoded(name, data_dir)
    columns = [dataset.hierarchy.names.index(parent) - dataset.hierarchy.n_top for parent in parents]
    parts = {
        role: childless(features[role], split.labels, split.bank[:, columns])
        for role, split in dataset.splits.items()
    }
    rows = np.random.default_rng(seed).permutation(len(dataset.train.labels))[:4000]
    case = Case(describe(dataset), backbone, parents, parts)
    return replace(case, parts=parts | {"train": parts["train"].take(rows)})


WIDTH, PARENTS, ROWS = 64, 4, {"train": 2000, "validation": 500, "test": 500}


def heavy_tailed(rng, parents):
    return rng.normal(size=(len(parents), WIDTH)) / np.sqrt(rng.chisquare(4, (len(parents), 1)) / 4)


def stretched(rng, parents):
    "Each parent varies along two axes of its own, but continuously."
    noise = rng.normal(size=(len(parents), WIDTH))
    noise[:, : 2 * PARENTS] *= 1 + 3 * parents.repeat(2, axis=1)
    return noise


def clustered_elsewhere(rng, parents):
    "Four plain clusters, each as common without a parent as with it."
    return rng.normal(size=(len(parents), WIDTH)) + 8 * np.eye(WIDTH)[rng.integers(4, size=len(parents))]


NOISES = {
    "Gaussian": lambda rng, parents: rng.normal(size=(len(parents), WIDTH)),
    "uniform": lambda rng, parents: rng.uniform(-2, 2, (len(parents), WIDTH)),
    "skewed": lambda rng, parents: rng.exponential(size=(len(parents), WIDTH)),
    "heavy-tailed": heavy_tailed,
    "stretched": stretched,
    "clustered elsewhere": clustered_elsewhere,
}


def synthetic(noise, seed, data_dir=None, exclusive=False):
    "Parents that each shift correlated noise. If they are independent, the task is to count them."
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(WIDTH, WIDTH)) / np.sqrt(np.arange(1, WIDTH + 1))[:, None]
    shifts, parts = 1.5 * rng.normal(size=(PARENTS, WIDTH)), {}
    for role, size in ROWS.items():
        parents = rng.random((size, PARENTS)) < np.linspace(0.1, 0.6, PARENTS)
        if exclusive:
            parents = np.eye(PARENTS, dtype=bool)[rng.choice(PARENTS, size, p=[0.1, 0.2, 0.3, 0.4])]
        features = NOISES[noise](rng, parents) @ mixing + parents @ shifts
        labels = parents.argmax(1) if exclusive else parents.sum(1)
        parts[role] = childless(features.astype(np.float32), labels, parents)
    return Case(f"synthetic, {noise}", "none", [f"parent {n}" for n in range(PARENTS)], parts)


class Entry(NamedTuple):
    "A case and its targets."

    load: partial
    f1: float | None = None  # at least
    lead: float | None = None  # at least this far above the better k-means
    unsplit: float | None = None  # at least this share of the parents gets no children


SHAPES_LEAVES = ["shape is a triangle", "shape is a circle", "shape is red", "background is blue"]
DIGIT_LEAVES = ["top digit is 0", "top digit is 5", "bottom digit is 3", "bottom digit is 6"]
CASES = {
    "MNIST-ADD": Entry(partial(with_bank, "MNIST-ADD"), f1=0.85),
    "SHAPES": Entry(partial(with_bank, "SHAPES"), f1=0.80),
    "ImageNet": Entry(partial(photographs, wordnet_families), lead=0.15),
    "PseudoKitchens": Entry(partial(with_bank, "PseudoKitchens")),
    **{f"Synthetic, {noise}": Entry(partial(synthetic, noise), unsplit=0.9) for noise in NOISES},
    **{
        f"Synthetic classes, {noise}": Entry(partial(synthetic, noise, exclusive=True), unsplit=0.9)
        for noise in NOISES
    },
    "One shape or colour": Entry(partial(leaves, "SHAPES", SHAPES_LEAVES), unsplit=0.9),
    # No target for these two: a digit has styles and a class has kinds, which nobody has labelled.
    "One digit": Entry(partial(leaves, "MNIST-ADD", DIGIT_LEAVES)),
    "One ImageNet class": Entry(partial(photographs, lone_classes)),
}
