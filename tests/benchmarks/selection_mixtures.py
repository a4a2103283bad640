"""Scenes in which siblings occur together, made by adding up the features of several photographs.

They are synthetic: a backbone shown a real scene is only roughly additive.
"""

from functools import partial

import numpy as np
from fine_tasks import in_families, wordnet_families
from selection_cases import BACKBONES, Case, Entry, Part, describe

from hicem import ImageEncoder
from hicem.datasets.imagenet import imagenet
from hicem.support.downloads import data_folder

CHILDREN = [2, 3, 4, 5, 6]
PARENT_RATES = [0.1, 0.2, 0.3, 0.4, 0.5]
ROWS = {"train": 4000, "validation": 1000, "test": 1000}
ROOMS, CLUTTER = 5, 3


def any_number(rng, rows, count):
    "From one child to all, each number as likely as another."
    return rng.random((rows, count)).argsort(1) < rng.integers(1, count + 1, (rows, 1))


def own_rates(rng, rows, count):
    "Independent children, the rarest in a fifth of the examples and the commonest in nearly all."
    draws = rng.random((4 * rows, count)) < np.linspace(0.2, 0.9, count)
    return draws[draws.any(1)][:rows]


def scenes(rng, photos, classes, families, rooms, parents, draw, blend):
    "Each is a room, clutter and children. A thing is the mean of `blend` photographs: fewer means noisier."
    rows, others = len(parents), np.setdiff1d(classes, np.concatenate(families))
    children = [
        draw(rng, rows, len(family)) & has[:, None] for family, has in zip(families, parents.T, strict=True)
    ]
    shown = np.hstack([*children, rng.random((rows, len(others))) < CLUTTER / len(others)])
    features = rooms[rng.integers(len(rooms), size=rows)]
    for label, has in zip(np.concatenate([*families, others]), shown.T, strict=True):
        own = photos[classes == label]
        shares = rng.multinomial(blend, np.full(len(own), 1 / len(own)), has.sum()) / blend
        features[has] += rng.lognormal(0, 0.25, (has.sum(), 1)) * shares @ own
    features /= np.linalg.norm(features, axis=1, keepdims=True)  # a full scene shows each thing less
    return Part(features.astype(np.float32), parents.sum(1), parents, children)


def mixtures(draw, blend, seed, data_dir):
    "Five WordNet families as parents. The task is to count the parents, which says nothing of the children."
    dataset = imagenet(data_folder(data_dir) / "imagenet", allow_partial=True)
    encoder = ImageEncoder(BACKBONES["ImageNet"], whole=False).fit()
    pools = {role: in_families(dataset.splits[role], wordnet_families(dataset), encoder)[0] for role in ROWS}
    rng, unused, families = np.random.default_rng(seed), wordnet_families(dataset), {}
    for count in sorted(CHILDREN, reverse=True):
        name = str(rng.choice([name for name, classes in unused.items() if len(classes) >= count]))
        families[name] = rng.permutation(unused.pop(name))[:count]
    mean, std = pools["train"].features.mean(0), pools["train"].features.std(0)
    photos = {role: (pools[role].features - mean) / std for role in ROWS}
    rooms, rates, parts = rng.choice(photos["train"], ROOMS), rng.permutation(PARENT_RATES), {}
    for role, rows in ROWS.items():
        labels, parents = pools[role].fine, rng.random((rows, len(rates))) < rates
        kept = np.isin(labels, np.concatenate([*families.values(), *unused.values()]))
        pool = photos[role][kept], labels[kept]
        parts[role] = scenes(rng, *pool, list(families.values()), rooms, parents, draw, blend)
    data = f"synthetic sums of photographs from {describe(dataset)}"
    return Case(data, encoder.backbone_.name, list(families), parts)


MIXTURES = {
    "Mixtures, any number": Entry(partial(mixtures, any_number, 8)),
    "Mixtures, own rates": Entry(partial(mixtures, own_rates, 8)),
}
