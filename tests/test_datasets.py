from itertools import combinations

import numpy as np
import pytest

from hicem.datasets.base import Sizes
from hicem.datasets.mnist_add import Digits, Pools, mnist_add, official_digits
from hicem.datasets.shapes import shapes

SHAPES = ["square", "circle", "triangle", "hexagon"]
COLOURS = {"red": (255, 0, 0), "green": (0, 128, 0), "blue": (0, 0, 255), "purple": (128, 0, 128)}
# Flat digits whose grey level spells out their split and their value.
SYNTHETIC_POOLS = Pools(
    "synthetic",
    tuple(
        Digits(np.uint8(10 * part + np.arange(7))[:, None, None] * np.ones((28, 28), np.uint8), np.arange(7))
        for part in range(3)
    ),
)
both_datasets = pytest.mark.parametrize(
    "make", [shapes, lambda *settings: mnist_add(SYNTHETIC_POOLS, *settings)], ids=["SHAPES", "MNIST-ADD"]
)


def true_names(dataset, split, row):
    return set(np.array(dataset.hierarchy.names)[np.concatenate([split.concepts[row], split.bank[row]])])


def test_mnist_add_pictures_show_their_labels_and_come_from_their_own_pool():
    dataset = mnist_add(SYNTHETIC_POOLS, Sizes(30, 30, 30))
    for part, split in enumerate(dataset.splits.values()):
        for row, image in enumerate(split.images):
            digits = {
                place: image.getpixel((128, y))[0] - 10 * part for place, y in [("top", 64), ("bottom", 192)]
            }
            names = {f"{place} digit is {digit}" for place, digit in digits.items()}
            names |= {f"{place} digit > 3" for place, digit in digits.items() if digit > 3}
            assert true_names(dataset, split, row) == names and split.labels[row] == sum(digits.values())


def test_the_official_splits_share_no_digit_image(real_data):
    pools = official_digits(real_data("mnist")).splits
    for first, second in combinations([{digit.tobytes() for digit in pool.pixels} for pool in pools], 2):
        assert first.isdisjoint(second)
    train, validation, test = pools
    assert np.bincount(test.values).tolist() == [980, 1135, 1032, 1010, 982, 892, 958]
    assert len(train.values) + len(validation.values) == 41935
    assert len(train.values) / len(validation.values) == pytest.approx(4, rel=0.05)


def read_scene(image):
    "The shape, its colour and the background's, from the pixels that the litter leaves visible."
    pixels = np.asarray(image)[::2, ::2]
    masks = {name: (pixels == rgb).all(2) for name, rgb in COLOURS.items()}
    y, x = np.mgrid[-128:128:2, -128:128:2]
    colour, background = (
        max(masks, key=lambda name: masks[name][region].sum())
        for region in (np.hypot(x, y) < 48, np.hypot(x, y) > 102)
    )

    def inside(corners):
        normals = 2 * np.pi * np.arange(corners) / corners  # the first points down, at the flat bottom edge
        return np.all([x * np.sin(a) + y * np.cos(a) <= 100 * np.cos(np.pi / corners) for a in normals], 0)

    outlines = dict(zip(SHAPES, [inside(4), np.hypot(x, y) <= 100, inside(3), inside(6)], strict=True))
    errors = {name: np.where(area, masks[background], masks[colour]).sum() for name, area in outlines.items()}
    return min(errors, key=errors.get), colour, background


def test_every_shapes_class_follows_the_papers_formula():
    dataset = shapes(Sizes(500, 1, 1))
    labels, rows = np.unique(dataset.train.labels, return_index=True)
    assert len(labels) == 48
    for label, row in zip(labels, rows, strict=True):
        shape, colour, background = read_scene(dataset.train.images[row])
        others = [other for other in COLOURS if other != colour]
        assert label == SHAPES.index(shape) + 4 * list(COLOURS).index(colour) + 16 * others.index(background)
        assert dataset.classes[label] == f"{colour} {shape} on {background}"
        names = {f"shape is a {shape}"} | (set() if shape == "circle" else {"polygon"})
        for part, name in [("shape", colour), ("background", background)]:
            names |= {f"{part} is {name}", f"{'light' if name in ('red', 'green') else 'dark'} {part}"}
        assert true_names(dataset, dataset.train, row) == names


@both_datasets
def test_each_bank_concept_holds_only_on_its_side_of_its_parent(make):
    dataset = make(Sizes(300, 1, 1))
    for column, holds in zip(dataset.hierarchy.sub_concepts, dataset.train.bank.T, strict=True):
        side = dataset.hierarchy.side_of(column)
        assert set(dataset.train.concepts[holds, side.concept]) == {side.positive}


@both_datasets
def test_a_seed_fixes_the_images_and_the_identity_tells_them_apart(make):
    def drawn(images):
        return [image.tobytes() for image in images]

    first, again, other = (make(Sizes(train, 4, 4), seed) for train, seed in [(4, 1), (9, 1), (4, 2)])
    assert drawn(first.test.images) == drawn(again.test.images) != drawn(other.test.images)
    assert first.test.images.identity == again.test.images.identity
    assert len({split.images.identity for data in (first, other) for split in data.splits.values()}) == 6


@pytest.mark.parametrize("size", [0, -1])
def test_a_split_without_examples_is_named(size):
    with pytest.raises(ValueError, match="validation split needs at least one example"):
        Sizes(validation=size)
