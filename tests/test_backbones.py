from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from hicem.backbones import features
from hicem.backbones.base import Preprocessing, weights_file
from hicem.backbones.features import cached_features, shard_paths
from hicem.backbones.resnet import resnet18, tiny
from hicem.datasets.base import Images
from hicem.support import storage
from hicem.support.downloads import MissingData
from hicem.support.runtime import seeded

SYNTHETIC_PIXELS = np.random.default_rng(0).integers(256, size=(20, 8, 12, 3), dtype=np.uint8)


@pytest.fixture
def opened():
    return []


@pytest.fixture
def synthetic_images(opened, monkeypatch):
    "Twenty images in three shards, which note in `opened` when they are read."
    monkeypatch.setattr(features, "SHARD_SIZE", 8)

    def open_image(index):
        opened.append(index)
        return Image.fromarray(SYNTHETIC_PIXELS[index])

    return Images(20, open_image, "noise")


@pytest.fixture
def encode(synthetic_images, tmp_path):
    def run(backbone, images=synthetic_images, device="cpu"):
        return cached_features(images, backbone, tmp_path / "cache", device=device)

    return run


def test_features_keep_the_order_of_the_images_and_ignore_training_mode(encode):
    torch.set_num_threads(3)
    crop = Preprocessing(8, 8, mean=(0, 0, 0), std=(1, 1, 1))
    backbone = replace(tiny(), preprocessing=crop, build=lambda: nn.Sequential(nn.Dropout(), nn.Flatten()))
    expected = SYNTHETIC_PIXELS[:, :, 2:10].transpose(0, 3, 1, 2).reshape(20, -1) / 255
    np.testing.assert_allclose(encode(backbone), expected, rtol=1e-6)


def test_a_full_cache_opens_no_image_and_builds_no_network(encode, opened):
    first = encode(tiny())
    assert np.array_equal(encode(replace(tiny(), build=None)), first) and len(opened) == 20


def test_only_damaged_or_missing_shards_are_encoded_again(encode, synthetic_images, opened, tmp_path):
    expected = encode(tiny())
    first, _, last = shard_paths(synthetic_images, tiny(), tmp_path / "cache", torch.device("cpu"))
    first.write_bytes(first.read_bytes()[:-4] + bytes(4))
    last.unlink()
    opened.clear()
    assert np.array_equal(encode(tiny()), expected) and opened == [*range(8), *range(16, 20)]


def test_an_interruption_while_a_shard_is_written_loses_that_shard_only(encode, opened, monkeypatch):
    save, saved = storage.save_arrays, []

    def interrupt_the_second(path, *rest):
        save(path, *rest)
        saved.append(path)
        if len(saved) == 2:
            path.write_bytes(path.read_bytes()[:100])
            raise KeyboardInterrupt

    monkeypatch.setattr(storage, "save_arrays", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        encode(tiny())
    opened.clear()
    resumed = encode(tiny())
    assert opened == [*range(8, 20)] and np.array_equal(resumed, encode(replace(tiny(), name="uncached")))


@pytest.mark.parametrize(
    "change",
    [{"resize": 14}, {"crop": 10}, {"stretch": True}, {"mean": (0, 0, 0)}, {"std": (1, 1, 1)}],
    ids=str,
)
def test_features_are_not_reused_after_the_preprocessing_changes(encode, change):
    changed = replace(tiny(), preprocessing=replace(tiny().preprocessing, **change))
    assert not np.array_equal(encode(tiny()), encode(changed))


def test_features_are_not_reused_for_other_images(encode, synthetic_images):
    backwards = Images(20, lambda index: synthetic_images[19 - index], "noise, backwards")
    assert np.array_equal(encode(tiny())[::-1], encode(tiny(), backwards))


@pytest.fixture
def synthetic_resnet(tmp_path):
    "A function that stores a seeded, untrained ResNet-18 under `tmp_path` as if it were the real one."
    from timm import create_model

    def store(seed):
        with seeded(seed):
            network = create_model("resnet18").eval()
        folder = tmp_path / "timm" / "resnet18.a1_in1k"
        folder.mkdir(parents=True, exist_ok=True)
        save_file(network.state_dict(), folder / "model.safetensors")
        return network

    return store


def test_features_follow_the_weights_file_when_it_is_replaced(
    encode, synthetic_images, synthetic_resnet, tmp_path
):
    for seed in (0, 1):
        network, backbone = synthetic_resnet(seed), resnet18(4, 1, size=32, models_folder=tmp_path)
        fastest, backbone = encode(backbone), replace(backbone, tolerates_bfloat16=False)
        pixels = torch.tensor(np.stack([backbone.preprocessing.pixels(image) for image in synthetic_images]))
        with torch.no_grad():
            expected = network.forward_features(backbone.preprocessing.normalise(pixels)).mean((2, 3))
        np.testing.assert_allclose(encode(backbone), expected, atol=1e-5)
        assert torch.cosine_similarity(torch.tensor(fastest), expected).min() > 0.995


def test_an_accelerator_gives_nearly_the_cpus_features(accelerator, encode, synthetic_resnet, tmp_path):
    synthetic_resnet(0)
    backbone = resnet18(3, 2, models_folder=tmp_path)
    ours, cpu = encode(backbone, device=accelerator), encode(backbone)
    assert ours.dtype == np.float32 and np.linalg.norm(ours - cpu) < 0.01 * np.linalg.norm(cpu)


@pytest.mark.parametrize(("mode", "white"), [("1", 1), ("L", 255), ("RGBA", "white"), ("CMYK", (0, 0, 0, 0))])
@pytest.mark.parametrize("size", [(1, 1), (3, 90), (90, 3)], ids=str)
def test_any_mode_and_shape_fills_the_crop(mode, white, size):
    assert np.array_equal(Preprocessing(8, 6).pixels(Image.new(mode, size, white)), np.full((6, 6, 3), 255))


def test_unreachable_weights_say_where_to_put_them(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(MissingData, match=r"save it as .*synthetic.model.weights\.bin"):
        weights_file("synthetic/model", "weights.bin", tmp_path)
