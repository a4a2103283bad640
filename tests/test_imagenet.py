import hashlib
import shutil

import numpy as np
import pytest
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import breadth_first_order
from synthetic_layouts import class_colour, write_imagenet
from test_downloads import server  # noqa: F401

from hicem.datasets import imagenet as module
from hicem.datasets.imagenet import IMAGENET_CONCEPTS, imagenet
from hicem.support.downloads import MissingData

IMAGES = "ILSVRC/Data/CLS-LOC"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "imagenet"


@pytest.fixture(autouse=True)
def synthetic_truth(folder):
    return write_imagenet(folder, n_classes=4, per_class=5, test_per_class=2)


@pytest.fixture
def whole(folder, monkeypatch):
    "The miniature, counted as a whole copy."
    monkeypatch.setattr(module, "_OFFICIAL", (4, 28))
    monkeypatch.setattr(module, "_WORDNET_EDGES", len((folder / "wordnet.is_a.txt").read_text().splitlines()))
    return folder


def nearest_hues(images):
    palette = 0.8 * np.array([class_colour(label, 4) for label in range(4)])
    return [np.abs(np.mean(image, axis=(0, 1)) - palette).sum(axis=1).argmin() for image in images]


def test_images_labels_and_concepts_belong_together(whole, synthetic_truth):
    dataset = imagenet(whole)
    assert (dataset.name, dataset.coverage, dataset.classes[2]) == ("ImageNet", "", "thing 2")
    assert [split.bank.shape for split in dataset.splits.values()] == [(18, 0), (2, 0), (8, 0)]
    assert nearest_hues(dataset.test.images) == dataset.test.labels.tolist()
    for split in dataset.splits.values():
        assert (split.concepts == np.column_stack(list(synthetic_truth.values()))[split.labels]).all()
        assert {image.mode for image in split.images} == {"RGB"}
    wrong = np.concatenate([nearest_hues(s.images) != s.labels for s in (dataset.train, dataset.validation)])
    assert wrong.sum() <= 1  # only the greyscale image has lost its hue


def test_a_class_that_is_itself_a_concept_has_it(whole):
    concept, solution = "n02778669", whole / "LOC_val_solution.csv"
    (whole / IMAGES / "train/n90000003").rename(whole / IMAGES / "train" / concept)
    solution.write_text(solution.read_text().replace("n90000003", concept))
    (whole / "LOC_synset_mapping.txt").unlink()
    dataset = imagenet(whole)
    assert dataset.classes == (concept, "n90000000", "n90000001", "n90000002")
    assert np.array(dataset.hierarchy.names)[dataset.test.concepts[dataset.test.labels == 0][0]].tolist() == [
        "ball"
    ]


def test_validation_images_may_be_sorted_into_class_folders(whole):
    before, val = imagenet(whole).test, whole / IMAGES / "val"
    for path, label in zip(sorted(val.iterdir()), before.labels, strict=True):
        (val / f"n9000{label:04}").mkdir(exist_ok=True)
        path.rename(val / f"n9000{label:04}" / path.name)
    assert nearest_hues(imagenet(whole).test.images) == before.labels.tolist()


def test_a_class_without_training_images_leaves_the_test_set_too(whole):
    shutil.rmtree(whole / IMAGES / "train/n90000001")
    with pytest.raises(ValueError, match=r"'thing 1'.*allow_partial"):
        imagenet(whole)
    dataset = imagenet(whole, allow_partial=True)
    assert dataset.coverage == "3 of 4 classes, 21 of 28 images"
    assert [dataset.classes[n] for n in dataset.test.labels] == [
        f"thing {n}" for n in nearest_hues(dataset.test.images)
    ]


def test_lost_edges_make_a_copy_partial(whole):
    path = whole / "wordnet.is_a.txt"
    path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    with pytest.raises(ValueError, match=r"WordNet edges.*allow_partial"):
        imagenet(whole)
    assert imagenet(whole, allow_partial=True).coverage.endswith("WordNet edges")


@pytest.mark.parametrize("name", [f"{IMAGES}/train", f"{IMAGES}/val", "LOC_val_solution.csv"])
def test_absent_files_say_where_to_get_them(folder, name):
    (folder / name).rename(folder / "elsewhere")
    with pytest.raises(MissingData, match=rf"{name.rpartition('/')[2]}.*kaggle\.com.*{folder.name}"):
        imagenet(folder, allow_partial=True)


@pytest.mark.parametrize(
    ("name", "edit", "fault"),
    [
        ("LOC_val_solution.csv", lambda lines: lines[1:], "header"),
        ("LOC_val_solution.csv", lambda lines: [*lines, lines[1]], "line 10"),
        ("LOC_val_solution.csv", lambda lines: [*lines, "unlabelled,"], "line 10"),
        ("LOC_synset_mapping.txt", lambda lines: ["tench", *lines], "line 1"),
        ("wordnet.is_a.txt", lambda lines: ["<html>", *lines], "line 1"),
        ("wordnet.is_a.txt", lambda lines: [" ".join(line.split()[::-1]) for line in lines], "n00001740"),
    ],
)
def test_damaged_metadata_is_named(folder, name, edit, fault):
    (folder / name).write_text("\n".join(edit((folder / name).read_text().splitlines())))
    with pytest.raises(ValueError, match=f"{name} .*{fault}"):
        imagenet(folder, allow_partial=True)


def test_the_edges_are_downloaded_on_request_and_checked(whole, server, monkeypatch):  # noqa: F811
    path, expected = whole / "wordnet.is_a.txt", imagenet(whole).test.concepts
    lines = path.read_bytes().splitlines(keepends=True)
    path.unlink()
    monkeypatch.setattr(module, "WORDNET_URL", f"{server.url}edges")
    monkeypatch.setattr(module, "WORDNET_SHA256", hashlib.sha256(b"".join(sorted(lines))).hexdigest())
    with pytest.raises(MissingData, match=rf"wordnet\.is_a\.txt.*{server.url}edges"):
        imagenet(whole)
    server.files["edges"] = b"".join(lines[:-1])
    with pytest.raises(MissingData, match=f"{server.url}edges"):
        imagenet(whole, allow_download=True)
    assert len(server.ranges) == 1 and not path.exists()
    server.files["edges"] = b"".join(lines)
    assert (imagenet(whole, allow_download=True).test.concepts == expected).all()


def test_the_real_concepts_agree_with_a_graph_search(real_data):
    path = real_data("imagenet") / "wordnet.is_a.txt"
    module._check_edges(path)
    synsets = [line[:9] for line in path.with_name("LOC_synset_mapping.txt").read_text().splitlines()]
    truth, _ = module._concepts(path, synsets, allow_download=False)
    nodes, ends = np.unique(path.read_text().split(), return_inverse=True)
    graph = coo_matrix((np.ones(len(ends) // 2), (ends[::2], ends[1::2])), (len(nodes),) * 2).tocsr()
    for synset, name in IMAGENET_CONCEPTS.items():
        below = breadth_first_order(graph, nodes.searchsorted(synset), return_predecessors=False)
        assert truth[name].any() and (truth[name] == np.isin(synsets, nodes[below])).all()
    assert truth["bird"].sum() == 59 and truth["fish"][synsets.index("n01440764")]


@pytest.mark.parametrize("separator", [";", "\t", '","'])
def test_labels_saved_by_a_spreadsheet_read_the_same(whole, separator):
    path, before = whole / "LOC_val_solution.csv", imagenet(whole).test
    path.write_text((path.read_text() + ",\n").replace(",", separator).replace("ImageId", "imageid"))
    after = imagenet(whole).test
    assert after.images.identity == before.images.identity and (after.labels == before.labels).all()
