"""The shards of data/features, and the command that writes them."""

import json
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file

from hicem import ImageEncoder
from hicem.backbones import base
from hicem.backbones.clip import CLIP_REPOSITORIES, clip
from hicem.backbones.resnet import tiny
from hicem.datasets.base import Sizes
from hicem.datasets.shapes import shapes
from hicem.paper.run import shards
from hicem.paper.run.encode import drawing, drawing_of, encoders, image_encoder, store_features
from hicem.paper.run.experiments import Sources
from hicem.support.downloads import MissingData, data_folder
from hicem.support.runtime import seeded
from hicem.support.storage import load_arrays

SIZES = Sizes(25, 10, 10)


@pytest.fixture(scope="module")
def synthetic_backbones(tmp_path_factory):
    "Two small CLIPs with random weights, and some pixels."
    models = tmp_path_factory.mktemp("models")
    vision = {"image_size": 16, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": {"width": 8, "heads": 2, "layers": 1}}
    for seed, repository in enumerate(CLIP_REPOSITORIES.values()):
        (models / repository).mkdir(parents=True)
        with seeded(seed):
            weights = open_clip.CLIP(**config).state_dict()
        save_file(weights, models / repository / "open_clip_model.safetensors")
        (models / repository / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return {"main": clip("ViT-L/14", models), "second": tiny(2), "teacher": clip("ViT-B/16", models)}


@pytest.fixture
def store(synthetic_backbones, tmp_path, monkeypatch):
    "Writes a small SHAPES into `tmp_path`, on a machine whose fastest numbers are those given."
    monkeypatch.setattr(shards, "SHARD", 10)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def write(fastest=torch.float32, seed=42, **changed):
        monkeypatch.setattr(base, "fastest_on_this_cpu", lambda: fastest)
        store_features(drawing_of(shapes(SIZES, seed)), synthetic_backbones | changed, tmp_path, SIZES)

    return write


def test_a_shard_holds_its_own_rows_of_the_dataset(store, synthetic_backbones, tmp_path):
    store()
    train, arrays = shapes(SIZES).train, load_arrays(tmp_path / "train_000020.safetensors", "features")[0]
    seen = {
        role: ImageEncoder(backbone, cache=False, device="cpu").transform(train.images)[20:]
        for role, backbone in synthetic_backbones.items()
    }
    np.testing.assert_allclose(arrays["main"], seen["main"], atol=2e-3)
    np.testing.assert_allclose(arrays["second"], seen["second"], atol=2e-3)
    square = synthetic_backbones["teacher"].encode_text(["shape is a square"])[0]
    cosines = seen["teacher"] @ square / np.linalg.norm(seen["teacher"], axis=1)
    np.testing.assert_allclose(arrays["teacher"][:, 0], cosines, atol=1e-3)
    assert arrays["labels"].tolist() == train.labels[20:].tolist()


@pytest.mark.parametrize("first, later", [(torch.int16, torch.bfloat16), (torch.bfloat16, torch.int16)])
def test_another_machine_continues_in_the_precision_of_the_first(store, tmp_path, first, later):
    store(first)
    lost, kept = tmp_path / "train_000010.safetensors", tmp_path / "train_000000.safetensors"
    before, written = load_arrays(lost, "features")[0], kept.stat().st_mtime_ns
    lost.unlink()
    store(later)
    assert np.array_equal(load_arrays(lost, "features")[0]["main"], before["main"])
    assert kept.stat().st_mtime_ns == written


def test_a_begun_dataset_is_not_continued_with_other_images_or_weights(store, synthetic_backbones):
    store()
    with pytest.raises(ValueError, match="other images"):
        store(seed=1)
    with pytest.raises(ValueError, match="other weights"):
        store(main=replace(synthetic_backbones["main"], weights="newer"))


def test_the_stored_features_fit_their_budget():
    assert (
        sum(p.stat().st_size for name in shards.SIZES for p in shards.features_folder(name).glob("*")) <= 80e6
    )


@pytest.mark.parametrize("dataset", shards.SIZES)
def test_images_encoded_afresh_give_the_stored_features(dataset):
    files = shards.shard_files(shards.features_folder(dataset), shards.SIZES[dataset])
    if not (present := [path for path, (split, _) in files.items() if path.exists() and split != "test"]):
        pytest.skip(f"no shard of {dataset} is stored")
    if dataset == "PseudoKitchens":
        pytest.importorskip("bpy")
    sources = Sources(data_folder(), download_weights=False)
    try:
        backbones, drawn = encoders(dataset, sources), drawing(dataset, sources)
    except MissingData as error:
        pytest.skip(str(error))
    (split, rows), (arrays, header) = files[present[-1]], load_arrays(present[-1], "features")
    part = drawn.examples(split, rows[-3:])
    assert header["origin"]["images"] == drawn.identity
    assert arrays["labels"][-3:].tolist() == part.labels.tolist()
    for role in ("main", "second"):
        fresh = torch.from_numpy(image_encoder(backbones[role], "float32")(part.images))
        stored = torch.from_numpy(arrays[role]).float()
        assert torch.cosine_similarity(fresh, stored[-3:]).min() >= 0.995
        # All images of these datasets are alike, so each must also be nearest to its own row.
        assert torch.cdist(fresh, stored).argmin(1).tolist() == [*range(len(stored))][-3:]
