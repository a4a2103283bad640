import json
import os

import huggingface_hub
import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_clip import write_tiny_clip, write_tiny_dinov2
from torchvision import transforms

from hicem.backbones import checkpoints
from hicem.backbones.base import encode_pixels
from hicem.backbones.clip import CLIP_REPOSITORIES, clip
from hicem.backbones.dinov2 import dinov2
from hicem.backbones.registry import describe_backbone, restore_backbone
from hicem.support.downloads import MissingData
from hicem.support.storage import file_digest

SYNTHETIC_PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(61, 90, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)


@pytest.fixture(params=["clip", "dinov2"])
def saved(request, tmp_path):
    "A function that makes the backbone, its weights file and its configuration file."
    if request.param == "clip":
        folder, make = write_tiny_clip(tmp_path), lambda: clip("ViT-L/14", tmp_path)
    else:
        folder, make = write_tiny_dinov2(tmp_path), lambda: dinov2("giant", 28, tmp_path)
    return make, next(folder.glob("*.safetensors")), next(folder.glob("*config.json"))


def features_of(backbone, device="cpu"):
    pixels, network = [backbone.preprocessing.pixels(SYNTHETIC_PHOTO)], backbone.build().eval().to(device)
    return encode_pixels(network, backbone.preprocessing, pixels, torch.device(device))


@pytest.mark.parametrize("says_quick_gelu", [True, False])
def test_clip_agrees_with_open_clip_under_quick_gelu(tmp_path, says_quick_gelu):
    folder = write_tiny_clip(tmp_path)
    config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    theirs = open_clip.CLIP(**config).eval().requires_grad_(False)
    theirs.load_state_dict(load_file(folder / "open_clip_model.safetensors"))
    stored = {"model_cfg": config | {"quick_gelu": says_quick_gelu}}
    (folder / "open_clip_config.json").write_text(json.dumps(stored))

    ours = clip("ViT-L/14", tmp_path)
    image = open_clip.image_transform(config["vision_cfg"]["image_size"], is_train=False)(SYNTHETIC_PHOTO)
    np.testing.assert_allclose(features_of(ours), theirs.encode_image(image[None]), atol=1e-5)
    texts = ["red", "", "shape is a circle", "far too long " * 30, "has_wing_color::blue"]
    expected = theirs.encode_text(open_clip.tokenize(texts, theirs.context_length), normalize=True)
    for batch_size in (1, 2, 256):
        np.testing.assert_allclose(
            ours.encode_text(texts, batch_size=batch_size, device="cpu"), expected, atol=1e-5
        )


def test_a_model_that_recorded_clip_in_float32_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr("hicem.backbones.base.fastest_on_this_cpu", lambda: torch.int16)
    write_tiny_clip(tmp_path)
    backbone, cpu = clip("ViT-L/14", tmp_path), torch.device("cpu")
    new = describe_backbone("clip", backbone, "cpu")
    assert restore_backbone(new, tmp_path).precision(cpu) == torch.int16
    for old in (new | {"precision": "float32"}, {k: v for k, v in new.items() if k != "precision"}):
        assert restore_backbone(old, tmp_path).precision(cpu) == torch.float32


@pytest.mark.parametrize("model", CLIP_REPOSITORIES)
def test_clip_knows_the_published_repository_and_architecture(tmp_path, model):
    name = model.replace("/", "-") + "-quickgelu"
    assert open_clip.get_pretrained_cfg(name, "openai")["hf_hub"].rstrip("/") == CLIP_REPOSITORIES[model]
    config = {"model_cfg": open_clip.get_model_config(name)}
    (write_tiny_clip(tmp_path, model) / "open_clip_config.json").write_text(json.dumps(config))
    assert clip(model, tmp_path).name == f"CLIP {model} (local files)"


@pytest.mark.parametrize(("model", "size", "resize"), [("giant", 224, 256), ("small", 112, 128)])
def test_dinov2_is_the_class_token_of_the_papers_crop(tmp_path, model, size, resize):
    from transformers import AutoModel

    theirs = AutoModel.from_pretrained(write_tiny_dinov2(tmp_path, model)).requires_grad_(False)
    steps = [
        transforms.Resize((resize, resize), transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(size),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    expected = theirs(transforms.Compose(steps)(SYNTHETIC_PHOTO)[None]).last_hidden_state[:, 0]
    np.testing.assert_allclose(features_of(dinov2(model, size, tmp_path)), expected, atol=1e-4)


def test_an_accelerator_gives_the_same_features(accelerator, saved):
    backbone = saved[0]()
    np.testing.assert_allclose(features_of(backbone, accelerator), features_of(backbone), atol=0.05)


def test_a_tiny_model_is_called_a_stand_in(saved):
    assert saved[0]().name.startswith("Stand-in")


@pytest.mark.parametrize("allow_download", [True, False])
@pytest.mark.parametrize("make", [clip, dinov2])
def test_absent_weights_are_an_error(tmp_path, make, allow_download):
    with pytest.raises(MissingData, match=r"model\.safetensors of https://huggingface\.co/"):
        make(models_folder=tmp_path, allow_download=allow_download)


@pytest.mark.parametrize("fault", ["missing", "unexpected", "reshaped"])
def test_weights_load_strictly(saved, fault):
    make, path, _ = saved
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    name = next(name for name in weights if name.endswith("bias"))
    if fault == "missing":
        del weights[name]
    else:
        weights[name if fault == "reshaped" else "stranger"] = torch.zeros(3)
    save_file(weights, path)
    with pytest.raises(MissingData, match="does not fit"):
        make().build()


@pytest.mark.parametrize("which", [1, 2], ids=["weights", "config"])
def test_a_truncated_file_is_named(saved, which):
    saved[which].write_bytes(saved[which].read_bytes()[:-10])
    with pytest.raises(MissingData, match=saved[which].name):
        saved[0]()


def test_weights_are_digested_once_until_they_change(saved, monkeypatch):
    (make, path, _), reads = saved, []
    monkeypatch.setattr(checkpoints, "file_digest", lambda file: reads.append(file) or file_digest(file))
    first = make().identity
    assert make().identity == first and len(reads) == 1
    content, stat = path.read_bytes(), path.stat()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns + 10**9))
    assert make().identity != first


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_hub_blob_is_not_read_for_its_digest(saved, tmp_path, monkeypatch, is_shared):
    make, path, _ = saved
    first, blob = make().identity, tmp_path / "blobs" / file_digest(path)
    blob.parent.mkdir()
    path.rename(blob)
    path.symlink_to(blob)
    if is_shared:  # the store that repositories share names its files by another kind of hash
        (shared := tmp_path / "hub/blobs/ab" / ("ab" * 32)).parent.mkdir(parents=True)
        blob.symlink_to(blob.rename(shared))
    monkeypatch.delattr(checkpoints, "file_digest")
    assert make().identity == first


def test_bad_arguments_are_named(tmp_path):
    write_tiny_clip(tmp_path)
    calls = {
        "ViT-L/14, ViT-B/16": lambda: clip("ViT-L-14"),
        "small, giant": lambda: dinov2("base"),
        "size=100": lambda: dinov2(size=100),
        "list of one or more": lambda: clip("ViT-L/14", tmp_path).encode_text("red"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
