import shutil
from pathlib import Path

import numpy as np
import pytest
from synthetic_layouts import class_colour, write_awa2, write_awa2_images
from test_downloads import server  # noqa: F401

from hicem.datasets import awa2 as module
from hicem.datasets.awa2 import awa2
from hicem.support.downloads import MissingData

INNER = "Animals_with_Attributes2"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "awa2"


@pytest.fixture
def synthetic_truth(folder, monkeypatch):
    "A miniature that counts as a whole copy."
    monkeypatch.setattr(module, "_OFFICIAL", (4, 40))
    return write_awa2(folder, n_classes=4, per_class=10)


def test_classes_follow_the_file_and_each_image_has_one_role(folder, synthetic_truth):
    for clutter in ("._a.jpg", "Thumbs.db"):
        (folder / INNER / "JPEGImages/synthetic+animal+00" / clutter).write_bytes(b"")
    dataset = awa2(folder)
    assert (dataset.name, dataset.coverage, dataset.classes[0]) == ("AwA2", "", "synthetic animal 03")
    assert [len(split.images) for split in dataset.splits.values()] == [25, 7, 8]
    assert len({image.tobytes() for split in dataset.splits.values() for image in split.images}) == 40
    palette = 0.8 * np.array([class_colour(label, 4) for label in range(4)])
    for split in dataset.splits.values():
        colours = np.array([np.mean(image, axis=(0, 1)) for image in split.images])
        assert (np.abs(colours[:, None] - palette).sum(axis=2).argmin(axis=1) == split.labels).all()
        for name, values in zip(
            dataset.hierarchy.names[4:], [*split.concepts.T[4:], *split.bank.T], strict=True
        ):
            assert (values == synthetic_truth[name][split.labels]).all()
        assert (split.concepts[:, 0] == split.bank[:, :3].any(axis=1)).all()


def test_a_partial_copy_is_renumbered(folder, synthetic_truth):
    shutil.rmtree(folder / INNER / "JPEGImages/synthetic+animal+03")
    with pytest.raises(ValueError, match=r"'synthetic animal 03'.*allow_partial"):
        awa2(folder)
    dataset = awa2(folder, allow_partial=True)
    assert dataset.coverage == "3 of 4 classes, 30 of 40 images"
    black = dataset.train.concepts[:, dataset.hierarchy.index("black")]
    assert (black == synthetic_truth["black"][dataset.train.labels + 1]).all()


def test_the_continuous_matrix_is_not_taken_for_the_binary_one(folder, synthetic_truth):
    path = folder / INNER / "predicate-matrix-binary.txt"
    path.write_text(path.read_text().replace("1", "0.75"))
    with pytest.raises(ValueError, match=r"predicate-matrix-binary\.txt"):
        awa2(folder)


def test_a_download_adds_images_to_the_metadata(folder, synthetic_truth, tmp_path, server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(module, "AWA2_URL", f"{server.url}AwA2-data.zip")
    server.files["AwA2-data.zip"] = Path(shutil.make_archive(tmp_path / "a", "zip", folder)).read_bytes()
    labels = awa2(folder).test.labels
    shutil.rmtree(folder / INNER / "JPEGImages")
    with pytest.raises(MissingData, match=r"JPEGImages.*AwA2-data\.zip"):
        awa2(folder, allow_partial=True)
    server.hang_up_at = 5000
    with pytest.raises(MissingData, match=f"{server.url}AwA2"):
        awa2(folder, allow_download=True)
    server.hang_up_at = None
    assert (awa2(folder, allow_download=True).test.labels == labels).all()
    assert server.ranges == [None, "bytes=5000-"]


def test_an_archive_without_images_is_named(folder, synthetic_truth):
    shutil.rmtree(folder / INNER / "JPEGImages")
    shutil.make_archive(folder / "AwA2-data", "zip", folder, INNER)
    with pytest.raises(ValueError, match=r"AwA2-data\.zip.*JPEGImages"):
        awa2(folder)


def test_the_real_metadata_with_generated_images(real_data, folder):
    root = shutil.copytree(
        real_data("awa2") / INNER, folder / INNER, ignore=shutil.ignore_patterns("JPEGImages")
    )
    write_awa2_images(root, (root / "classes.txt").read_text().split()[1::2], 10, np.random.default_rng(0))
    dataset = awa2(folder, allow_partial=True)
    assert dataset.coverage == "500 of 37,322 images" and dataset.classes[:2] == ("antelope", "grizzly bear")

    matrix = np.loadtxt(root / "predicate-matrix-binary.txt") == 1
    groups = [[8, 9, 10], [18, 19, 20, 21, 22], [26, 27, 28, 29], [30, 31, 32]]
    bank = np.concatenate(groups)
    ungrouped = [column for column in [*range(33), 43, 44, 45] if column not in bank]
    concepts = np.column_stack([*(matrix[:, group].any(axis=1) for group in groups), matrix[:, ungrouped]])
    for split in dataset.splits.values():
        assert (split.concepts == concepts[split.labels]).all() and (
            split.bank == matrix[split.labels][:, bank]
        ).all()
    zebra = dataset.train.bank[dataset.train.labels == dataset.classes.index("zebra")][0]
    assert {"stripes", "hooves"} <= set(np.array(dataset.hierarchy.names[25:])[zebra])
