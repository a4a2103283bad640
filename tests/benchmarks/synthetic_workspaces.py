"Synthetic datasets of any size whose features are already in the cache, so that no image is needed."

from dataclasses import replace

import numpy as np
import torch

from hicem.backbones.features import SHARD_SIZE, shard_paths
from hicem.backbones.resnet import tiny
from hicem.datasets.base import Dataset, Images, Split
from hicem.hierarchy import Concept, Hierarchy
from hicem.paper.run.experiments import Experiment
from hicem.paper.run.stages import Workspace
from hicem.support.storage import save_arrays
from hicem.training import TrainingSettings

CPU, KINDS = torch.device("cpu"), 4


def no_image(index):
    raise AssertionError("the features should have come from the cache")


def synthetic_workspace(folder, sizes, n_features, n_concepts, n_classes, **settings):
    """A workspace without a bank, and each class's kind of each concept, 0 where it lacks the concept.

    The first concept covers 22% of the classes, as ImageNet's largest does, and each later one fewer.
    """
    rng, backbone, splits = np.random.default_rng(0), tiny(), []
    shares = np.geomspace(0.22, 0.02, n_concepts)
    ranks = rng.permuted(np.tile(np.arange(n_classes)[:, None], n_concepts), axis=0)
    kinds = (1 + ranks % KINDS) * (ranks < shares * n_classes)
    directions = rng.normal(size=(n_concepts, 1 + KINDS, n_features)) * (np.arange(1 + KINDS) > 0)[:, None]
    centres = 0.5 * directions[range(n_concepts), kinds].sum(1) + 0.1 * rng.normal(
        size=(n_classes, n_features)
    )
    for number, size in enumerate(sizes):
        images, labels = Images(size, no_image, f"synthetic {number}"), rng.integers(n_classes, size=size)
        for shard, path in enumerate(shard_paths(images, backbone, folder / "features", CPU)):
            means = centres[labels[shard * SHARD_SIZE :][:SHARD_SIZE]].astype(np.float32)
            save_arrays(path, "features", {"features": means + rng.standard_normal(means.shape, np.float32)})
        splits.append(Split(images, labels, (kinds > 0)[labels], np.zeros((size, 0), bool)))
    hierarchy = Hierarchy(f"concept {n}" for n in range(n_concepts))
    dataset = Dataset("synthetic", "synthetic", tuple(map(str, range(n_classes))), hierarchy, *splits)
    settings = {"feature_scale": 0.3, "training": TrainingSettings(max_epochs=1)} | settings
    experiment = Experiment(dataset.name, lambda _: dataset, {}, **settings)
    return Workspace(experiment, dataset, {"main": backbone, "second": backbone}, folder, CPU), kinds


def with_bank(workspace, kinds):
    "`workspace` with a bank on both sides of its first concept: its kinds, and the second concept's."
    dataset, names = workspace.dataset, [str(kind) for kind in range(1, 1 + KINDS)]
    positive, negative = (kinds[:, [concept]] == np.arange(1, 1 + KINDS) for concept in (0, 1))
    bank = np.hstack([positive, negative & (kinds[:, [0]] == 0)])
    first, *others = dataset.hierarchy.names
    hierarchy = Hierarchy([Concept(first, names, [f"other {name}" for name in names]), *others])
    splits = {name: replace(split, bank=bank[split.labels]) for name, split in dataset.splits.items()}
    return replace(workspace, dataset=replace(dataset, hierarchy=hierarchy, **splits))
