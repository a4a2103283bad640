"""`ImageEncoder`, and the cache that knows an image by its bytes."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from torch import nn

from hicem import ImageEncoder
from hicem.backbones.base import Backbone, Preprocessing
from hicem.backbones.features import cached_features
from hicem.backbones.registry import as_recorded, describe_backbone
from hicem.datasets.photos import file_images
from hicem.datasets.pictures import as_images
from hicem.support.downloads import cache_root, data_folder

SYNTHETIC_PIXELS = np.random.default_rng(0).integers(256, size=(501, 4, 4, 3), dtype=np.uint8)
EXPECTED = SYNTHETIC_PIXELS.transpose(0, 3, 1, 2).reshape(501, -1).astype(np.float32) / 255


@pytest.fixture
def encoded():
    "The size of each batch that `backbone` is given."
    return []


@pytest.fixture
def backbone(encoded):
    network = nn.Flatten()
    network.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
    return Backbone("flat", Preprocessing(4, 4, mean=(0, 0, 0), std=(1, 1, 1)), "none", lambda: network)


def save(folder, rows):
    folder.mkdir(exist_ok=True)
    for row in rows:
        Image.fromarray(SYNTHETIC_PIXELS[row]).save(folder / f"{row:03}.png")
    return sorted(folder.iterdir())


def test_adding_one_photograph_to_a_folder_of_500_encodes_one(backbone, encoded, tmp_path):
    encoder = ImageEncoder(backbone, cache=tmp_path / "cache", device="cpu")
    encoder.fit_transform(save(tmp_path / "photos", range(1, 501)))
    assert sum(encoded) == 500
    encoded.clear()
    assert np.array_equal(encoder.fit_transform(save(tmp_path / "photos", [0])), EXPECTED) and encoded == [1]


def test_so_does_adding_one_to_a_dataset(backbone, encoded, tmp_path):
    for rows in (range(1, 20), [0]):
        encoded.clear()
        images = file_images(tmp_path / "photos", [path.name for path in save(tmp_path / "photos", rows)])
        features = cached_features(images, backbone, tmp_path / "cache", device="cpu")
    assert np.array_equal(features, EXPECTED[:20]) and encoded == [1]


def test_only_new_bytes_and_damaged_entries_are_encoded(backbone, encoded, tmp_path):
    encode = ImageEncoder(backbone, cache=tmp_path / "cache", device="cpu").transform
    first, second = save(tmp_path / "photos", [0, 1])
    encode([first, first, second])
    assert np.array_equal(encode([shutil.copy(second, tmp_path / "renamed.png")]), EXPECTED[[1]])
    assert encoded == [2]

    date = first.stat().st_mtime_ns
    Image.fromarray(SYNTHETIC_PIXELS[2]).save(first)
    os.utime(first, ns=(date, date))
    assert np.array_equal(encode([first, second]), EXPECTED[[2, 1]]) and encoded == [2, 1]
    for entry in tmp_path.glob("cache/**/*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-4] + b"junk")
    assert np.array_equal(encode([second]), EXPECTED[[1]]) and encoded == [2, 1, 1]


def test_other_weights_or_preprocessing_share_no_features(backbone, encoded, tmp_path):
    darker = replace(backbone.preprocessing, std=(2, 2, 2))
    for other in (backbone, replace(backbone, weights="other"), replace(backbone, preprocessing=darker)):
        ImageEncoder(other, cache=tmp_path).transform(SYNTHETIC_PIXELS[:1])
    assert encoded == [1, 1, 1]


def test_sets_without_an_identity_are_not_taken_for_each_other(backbone, tmp_path):
    for rows in ([0, 1], [2, 3]):
        features = ImageEncoder(backbone, cache=tmp_path, device="cpu").transform(
            as_images(SYNTHETIC_PIXELS[rows])
        )
        assert np.array_equal(features, EXPECTED[rows])


def test_every_form_of_an_image_gives_the_same_features(backbone, tmp_path):
    paths, pixels = save(tmp_path, range(3)), SYNTHETIC_PIXELS[:3]
    column = pd.Series(map(str, paths), index=[7, 5, 6])
    forms = [paths, iter(paths), column, column.to_frame(), np.array(column), pixels, pixels / 255]
    for form in [*forms, [Image.fromarray(pixels[0]), paths[1], pixels[2]]]:
        assert np.array_equal(ImageEncoder(backbone, cache=False, device="cpu").transform(form), EXPECTED[:3])


@pytest.mark.parametrize(
    ("images", "named"),
    [
        ("photos", "list of images"),
        (SYNTHETIC_PIXELS[0], "single image"),
        (pd.DataFrame({"image": ["a.png"], "kind": [0]}), "one column"),
        ([(SYNTHETIC_PIXELS[0], 1)], "Image 0"),
        ([], "no images"),
        (["absent.png"], r"absent\.png"),
        ([SYNTHETIC_PIXELS[0], SYNTHETIC_PIXELS[1] * 1.0], "Image 1 is float64"),
        ([np.full((4, 4), np.nan)], "Image 0"),
        ([None], "Image 0"),
    ],
)
def test_what_is_not_a_list_of_images_is_named(images, named, tmp_path):
    with pytest.raises((ValueError, TypeError), match=named):
        ImageEncoder("pixels", cache=tmp_path).fit_transform(images)


def test_a_pipeline_cross_validates_in_other_processes(tmp_path):
    is_light = np.arange(30) % 2
    images = SYNTHETIC_PIXELS[:30] // 2 + 127 * is_light[:, None, None, None]
    pipeline = make_pipeline(ImageEncoder("pixels", cache=tmp_path), LogisticRegression())
    assert cross_val_score(pipeline.fit(images, is_light), images, is_light, cv=2, n_jobs=2).min() == 1


def test_a_cache_that_cannot_be_written_is_reported_once(tmp_path):
    (tmp_path / "file").touch()
    program = (
        "import hicem, numpy; print(hicem.ImageEncoder('pixels').transform(numpy.eye(4)[..., None]).shape)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (
        done.stdout == "(4, 432)\n"
        and done.stderr.count(str(tmp_path / "file" / "hicem" / "features") + " ") == 1
    )


def test_there_is_one_root_unless_another_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("HICEM_DATA", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "named"))
    assert data_folder() == cache_root() == tmp_path / "named" / "hicem"
    monkeypatch.setenv("HICEM_DATA", "corpora")
    assert (data_folder().name, data_folder("given").name) == ("corpora", "given")


def test_a_large_jpeg_is_decoded_small_and_upright_and_cached_apart(backbone, tmp_path):
    y, x, channel = np.indices((96, 128, 3))
    picture, turned = Image.fromarray((x + y * channel // 2).astype(np.uint8)), Image.Exif()
    turned[0x0112] = 6
    for name in ("large.jpg", "large.png"):
        picture.save(tmp_path / name, exif=turned, quality=98)
    paths = [tmp_path / "large.jpg", tmp_path / "large.png"]
    reduced, whole = as_images(paths, least=8), as_images(paths)
    assert [image.size for image in reduced] == [(12, 16), (96, 128)]
    assert [reduced.digest(row) == whole.digest(row) for row in (0, 1)] == [False, True]
    np.testing.assert_allclose(*ImageEncoder(backbone, cache=False).transform(paths), atol=0.02)


def test_a_model_of_the_first_release_keeps_its_exact_features(backbone, tmp_path):
    Image.fromarray(SYNTHETIC_PIXELS[:256].reshape(64, 64, 3)).save(path := tmp_path / "large.jpg")

    def features(backbone, picture=path, **options):
        return ImageEncoder(backbone, cache=False, **options).transform([picture]).tolist()

    today, whole = describe_backbone("flat", backbone), features(backbone, Image.open(path))
    released = {key: today[key] for key in ("name", "title", "identity", "response")}
    assert features(as_recorded(released, backbone)) == features(backbone, exact=True) == whole
    assert features(as_recorded(today, backbone)) == features(backbone) != whole
    assert not as_recorded(released, replace(backbone, tolerates_bfloat16=True)).tolerates_bfloat16
