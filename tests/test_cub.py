import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from synthetic_layouts import CUB_PARTS, DARK, LIGHT, write_cub
from test_downloads import server  # noqa: F401

from hicem.datasets import cub as module
from hicem.datasets import photos
from hicem.datasets.cub import cub
from hicem.support.downloads import MissingData

VOTES = "CUB_200_2011/attributes/image_attribute_labels.txt"
PERCENTAGES = "CUB_200_2011/attributes/class_attribute_labels_continuous.txt"


@pytest.fixture(scope="module")
def synthetic_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cub")
    return folder, write_cub(folder, n_classes=4, per_class=10, noise=0.4)


@pytest.fixture
def folder(synthetic_original, tmp_path, monkeypatch):
    "A miniature that counts as a whole copy."
    monkeypatch.setattr(module, "_OFFICIAL", (4, 40))
    return shutil.copytree(synthetic_original[0], tmp_path / "cub")


def opened_files(split):
    "The path of each image in a split."
    with pytest.MonkeyPatch.context() as patch:
        paths = []
        patch.setattr(photos.Image, "open", lambda path: paths.append(Path(path)) or Image.new("L", (1, 1)))
        list(split.images)
    return paths


def rows_of(split):
    return [int(path.stem.removeprefix("Bird_")) for path in opened_files(split)]


def identities(dataset):
    return [split.images.identity for split in dataset.splits.values()]


def test_the_official_test_set_is_kept_and_a_fifth_of_the_rest_validates(folder):
    dataset = cub(folder)
    train, validation, test = map(rows_of, dataset.splits.values())
    assert test == list(range(0, 40, 2)) and sorted(train + validation) == list(range(1, 40, 2))
    assert len(validation) == 4 and dataset.train.labels.tolist() == [row // 10 for row in train]
    assert (dataset.name, dataset.coverage, dataset.classes[1]) == ("CUB", "", "Synthetic Bird 1")
    assert dataset.test.images[0].mode == "RGB"


def test_the_vote_agrees_with_a_plain_count(folder):
    dataset = cub(folder)
    voters, counts = set(rows_of(dataset.train)), np.zeros((4, 312, 2), int)
    for line in (folder / VOTES).read_text().splitlines():
        image, attribute, present, certainty = map(int, line.split()[:4])
        if image - 1 in voters and (present or certainty != 1):
            counts[(image - 1) // 10, attribute - 1, present] += 1
    assert (counts[..., 0] == counts[..., 1]).any()
    outcome = np.column_stack(list(dataset.class_attributes.values()))
    assert (outcome == (counts[..., 1] >= counts[..., 0])).all() and "vote" in dataset.source


def test_the_class_rule_gives_the_concepts_and_bank(folder, synthetic_original):
    truth, dataset = synthetic_original[1], cub(folder, rule="class")
    assert {k: v.tolist() for k, v in dataset.class_attributes.items()} == {
        k: v.tolist() for k, v in truth.items()
    }
    groups = [
        [truth[name] for colour in shade if (name := f"has_{part}_color::{colour}") in truth]
        for part in CUB_PARTS
        for shade in (LIGHT, DARK)
    ]
    for split in dataset.splits.values():
        assert (split.concepts == np.array([np.any(group, 0) for group in groups]).T[split.labels]).all()
        assert (split.bank == np.concatenate(groups).T[split.labels]).all()


def test_only_the_vote_needs_the_annotations(folder):
    (folder / VOTES).unlink()
    with pytest.raises(MissingData, match=r'image_attribute_labels\.txt.*rule="class"'):
        cub(folder)
    assert "class-level" in cub(folder, rule="class").source
    with pytest.raises(ValueError, match=r"rule.*vote.*class"):
        cub(folder, rule="majority")


def test_a_partial_copy_keeps_each_images_role_and_concepts(folder):
    whole = cub(folder)
    shutil.rmtree(folder / "CUB_200_2011/images/002.Synthetic_Bird_1")
    with pytest.raises(ValueError, match=r"3 of 4 classes.*'Synthetic Bird 1'.*allow_partial"):
        cub(folder)
    part = cub(folder, allow_partial=True)
    assert part.coverage == "3 of 4 classes, 30 of 40 images"
    assert all(
        (values == whole.class_attributes[n][[0, 2, 3]]).all() for n, values in part.class_attributes.items()
    )
    for before, after in zip(whole.splits.values(), part.splits.values(), strict=True):
        kept = before.labels != 1
        assert rows_of(after) == np.array(rows_of(before))[kept].tolist()
        assert [part.classes[n] for n in after.labels] == [whole.classes[n] for n in before.labels[kept]]
        assert (after.bank == before.bank[kept]).all()


def test_one_absent_image_is_named_and_an_empty_split_is_refused(folder):
    first, *others = opened_files(cub(folder).test)
    first.unlink()
    with pytest.raises(ValueError, match=r"39 of 40 images.*Bird_0000\.jpg"):
        cub(folder)
    for path in others:
        path.unlink()
    with pytest.raises(ValueError, match=r"CUB.*test images"):
        cub(folder, allow_partial=True)


def test_a_resized_copy_says_so(folder):
    for path in folder.rglob("*.jpg"):
        Image.new("RGB", (12, 9)).save(path)
    assert cub(folder).coverage == "12 × 9 px"


def test_identity_follows_the_files_and_not_the_folder(folder):
    before = identities(cub(folder))
    moved = folder.rename(folder.with_name("moved"))
    assert identities(cub(moved)) == before and len(set(before)) == 3
    path = opened_files(cub(moved).test)[3]
    path.write_bytes(path.read_bytes()[::-1])
    assert [old == new for old, new in zip(before, identities(cub(moved)), strict=True)] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("length", [0, 100, 700])
def test_an_unreadable_image_is_named_when_it_is_opened(folder, length):
    path = next(folder.rglob("Bird_0002.jpg"))
    path.write_bytes(path.read_bytes()[:length])
    images = cub(folder).test.images
    with pytest.raises(ValueError, match=r"Bird_0002\.jpg"):
        images[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("rule", ["vote", "class"])
def test_metadata_saved_on_windows_reads_the_same(folder, encoding, rule):
    before = cub(folder, rule=rule)
    (folder / "attributes.txt").rename(folder / "CUB_200_2011/attributes/attributes.txt")
    for path in folder.rglob("*.txt"):
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    after = cub(folder, rule=rule)
    assert identities(after) == identities(before) and (after.train.bank == before.train.bank).all()


@pytest.mark.parametrize(
    ("name", "edit", "fault"),
    [
        (VOTES, lambda lines: lines[:-1], "image 40"),
        (VOTES, lambda lines: ["1 313 1 1 0", *lines], r"row 1\b"),
        (VOTES, lambda lines: [*lines, "40 1"], "table"),
        (VOTES, lambda lines: [], "table"),
        (PERCENTAGES, lambda lines: lines[1:], r"\(3, 312\)"),
        (PERCENTAGES, lambda lines: [*lines[:3], "nan " * 312], "nan.*row 4"),
        ("attributes.txt", lambda lines: lines[:100], "'has_"),
        ("CUB_200_2011/classes.txt", lambda lines: [*lines, lines[0]], "line 5"),
        ("CUB_200_2011/images.txt", lambda lines: [], "empty"),
        ("CUB_200_2011/train_test_split.txt", lambda lines: lines[:-1], "id 40"),
        ("CUB_200_2011/image_class_labels.txt", lambda lines: ["1 0", *lines[1:]], r"id 1\b.*'0'"),
    ],
)
def test_damaged_metadata_is_named(folder, name, edit, fault):
    path = folder / name
    path.write_text("\n".join(edit(path.read_text().splitlines())))
    with pytest.raises(ValueError, match=f"{path.name} .*{fault}"):
        cub(folder, rule="class" if name == PERCENTAGES else "vote")


def test_the_archive_is_downloaded_only_on_request(folder, tmp_path, server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(module, "CUB_URL", f"{server.url}CUB_200_2011.tgz")
    fresh = tmp_path / "fresh"
    with pytest.raises(MissingData, match=rf"{server.url}CUB.*fresh.CUB_200_2011\.tgz"):
        cub(fresh)
    assert server.ranges == [] and not fresh.exists()
    server.files["CUB_200_2011.tgz"] = b"<html>Moved</html>"
    with pytest.raises(MissingData, match=f"{server.url}CUB"):
        cub(fresh, allow_download=True)
    assert len(server.ranges) == 1 and not (fresh / "CUB_200_2011.tgz").exists()
    server.files["CUB_200_2011.tgz"] = Path(shutil.make_archive(tmp_path / "a", "gztar", folder)).read_bytes()
    downloaded = cub(fresh, allow_download=True)
    assert (downloaded.test.bank == cub(folder).test.bank).all()
    shutil.rmtree(fresh / "CUB_200_2011")
    assert identities(cub(fresh)) == identities(downloaded) and len(server.ranges) == 2


def test_the_real_metadata_gives_the_papers_sizes(real_data):
    folder = real_data("cub")
    roles = module._catalogue(folder / "CUB_200_2011/images", 200).roles
    assert np.bincount(roles).tolist() == [4796, 1198, 5794]
    dataset = cub(folder, rule="class", allow_partial=True)
    cardinal = dataset.test.bank[dataset.test.labels == dataset.classes.index("Cardinal")][0]
    colours = set(np.array(dataset.hierarchy.names[32:])[cardinal])
    assert len(dataset.class_attributes) == 312 and "red breast" in colours and "blue wing" not in colours
