"""What `ImageEncoder` sees by default, in Python, on the command line and in a stored model."""

import pickle
from dataclasses import replace

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.compose import ColumnTransformer
from torch import nn

from hicem import HiCEMClassifier, ImageEncoder, load
from hicem.backbones.registry import describe_backbone, named_backbone, restore_backbone
from hicem.cli.main import main
from hicem.support.image_files import levels_of, open_image

RAMP = np.linspace(0, 1, 144).reshape(12, 12)
COLOURS = np.dstack([RAMP, RAMP.T, 1 - RAMP])


def encoder(backbone="pixels", **options):
    return ImageEncoder(backbone, cache=False, **options)


def in_bytes(shares):
    return np.rint(255 * shares).astype(np.uint8)


def deep_png(path, shares, white=4095):
    path.write_bytes(imagecodecs.png_encode(np.rint(shares * white).astype(np.uint16)))
    return path


def assert_alike(features, pictures):
    "Within one grey level of the features of these 8-bit pictures."
    np.testing.assert_allclose(features, encoder().transform(pictures), atol=0.02)


@pytest.mark.parametrize("shares", [RAMP, COLOURS], ids=["grey", "colour"])
@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_pictures_keep_their_range_and_their_brightness_in_any_batch(tmp_path, shares, white):
    paths = [deep_png(tmp_path / f"{n}.png", shares / n, white) for n in (1, 5)]
    features = (fitted := encoder()).fit_transform(iter(paths))
    assert_alike(features, [in_bytes(shares), in_bytes(shares / 5)])
    for same in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert np.array_equal(same.transform(paths[1:]), features[1:])
    assert np.array_equal(encoder().fit_transform([*map(Image.open, paths)]), features)


@pytest.mark.parametrize("form", ["lzw", "planar", "ppm", "rgba", "grey and alpha", "turned"])
def test_deep_colour_in_every_form(tmp_path, form):
    values, expected = np.rint(COLOURS[:8] * 4095).astype(np.uint16), in_bytes(COLOURS[:8])
    opaque = np.full((8, 12, 1), 65535, np.uint16)
    turned = b"\x12\x01\x03\x00\x01\x00\x00\x00\x06\x00"  # the orientation's tag, in place of the next one's
    tiff = imagecodecs.tiff_encode(values, photometric="rgb", compression="lzw")
    files = {
        "lzw": tiff,
        "planar": imagecodecs.tiff_encode(
            values.transpose(2, 0, 1).copy(), photometric="rgb", planarconfig="separate", compression="lzw"
        ),
        "ppm": b"P6 12 8 65535\n" + values.astype(">u2").tobytes(),
        "rgba": imagecodecs.png_encode(np.dstack([values, opaque])),
        "grey and alpha": imagecodecs.png_encode(np.dstack([values[..., 2], opaque])),
        "turned": tiff.replace(b"\x1c\x01\x03\x00\x01\x00\x00\x00\x01\x00", turned),
    }
    (path := tmp_path / "picture").write_bytes(files[form])
    expected = {"grey and alpha": expected[..., [2, 2, 2]], "turned": np.rot90(expected, -1)}.get(
        form, expected
    )
    assert levels_of([path]) == (0, 4095)
    np.testing.assert_allclose(np.asarray(open_image(path, (0, 4095)), int), expected, atol=1)


def test_without_a_scale_only_a_picture_that_fills_its_range_is_read(tmp_path):
    full, twelve = deep_png(tmp_path / "full.png", COLOURS, 65535), deep_png(tmp_path / "twelve.png", RAMP)
    for unscaled in (encoder(), encoder().fit([in_bytes(RAMP)])):
        assert_alike(unscaled.transform([full]), [in_bytes(COLOURS)])
        for batch in ([twelve], [full, twelve]):
            with pytest.raises(ValueError, match=r"twelve\.png.*levels"):
                unscaled.transform(batch)


def inked(ink, width):
    "A bar on a transparent ground."
    pixels = np.zeros((12, 12, 4), np.uint8)
    pixels[:, :width] = ink, ink, ink, 255
    return pixels


def test_ink_of_any_shade_shows_on_a_transparent_ground():
    for ink, ground in [(255, 0), (245, 0), (128, 255), (0, 255)]:
        flat = np.where(np.arange(12) < 4, ink, ground).astype(np.uint8) * np.ones((12, 1), np.uint8)
        assert_alike(encoder().transform([inked(ink, 4)]), [flat])


def test_a_stored_model_keeps_its_own_reading_and_its_own_cache(tmp_path):
    cropping = named_backbone("pixels")
    pictures = [inked(255, 4), deep_png(tmp_path / "c.png", COLOURS), deep_png(tmp_path / "g.png", RAMP)]
    Image.fromarray(pictures[0]).save(tmp_path / "ink.png")
    pictures = [tmp_path / "ink.png", *pictures[1:], in_bytes(np.hstack([RAMP, RAMP.T, RAMP]))]
    for levels, grey in [(None, RAMP / 16), ((0, 4095), RAMP)]:
        today = describe_backbone("pixels", cropping.viewing(levels=levels))
        released = {
            key: today[key] for key in today.keys() & {"name", "title", "identity", "response", "levels"}
        }
        ImageEncoder(restore_backbone(today), cache=tmp_path / "cache").transform(
            pictures[: 1 + bool(levels)]
        )
        features = ImageEncoder(restore_backbone(released), cache=tmp_path / "cache").fit_transform(pictures)
        assert_alike(features, [RAMP * 0 + 1, in_bytes(COLOURS / 16), in_bytes(grey), in_bytes(RAMP.T)])


def marked_at_the_edge(count):
    pictures = np.full((count, 12, 60), 100, np.uint8)
    pictures[:, :, :6] = 4 * np.arange(count)[:, None, None]
    return list(pictures)


def test_a_model_saved_with_its_backbones_name_sees_the_same_or_refuses(tmp_path):
    wide = marked_at_the_edge(20)
    twelve = [deep_png(tmp_path / f"{n}.png", COLOURS / n) for n in range(1, 21)]
    for pictures in (wide, twelve):
        X = (own := encoder()).fit_transform(pictures)
        model = HiCEMClassifier(depth=0, max_epochs=1, random_state=0).fit(X, np.arange(20) < 10)
        for backbone in ("pixels", own.backbone_):
            model.save(tmp_path / "model", backbone=backbone)
            restored = encoder(restore_backbone(load(tmp_path / "model").source_["backbone"]))
            if pictures is twelve and backbone == "pixels":
                with pytest.raises(ValueError, match=r"backbone=encoder\.backbone_"):
                    restored.fit_transform(pictures)
            else:
                assert np.array_equal(restored.fit_transform(pictures[:2]), X[:2])


def test_pictures_that_come_out_the_same_are_refused_or_if_few_named():
    hidden = [np.dstack([in_bytes(COLOURS / n), np.zeros((12, 12), np.uint8)]) for n in range(1, 9)]
    blind = replace(named_backbone("pixels"), build=lambda: nn.Sequential(nn.Flatten(), nn.Threshold(9, 1)))
    noise = list(np.random.default_rng(0).integers(256, size=(40, 12, 12), dtype=np.uint8))
    for seeing, pictures in [
        (encoder(whole=False), marked_at_the_edge(8)),
        (encoder(), hidden),
        (encoder(levels=(0, 9)), [Image.fromarray(np.float32(RAMP + n)) for n in range(10, 18)]),
        (encoder(blind), noise[:8]),
    ]:
        with pytest.raises(ValueError, match=r"8 of the 8 pictures.*same features"):
            seeing.fit_transform(pictures)
        with pytest.warns(UserWarning, match="same features"):
            seeing.transform(pictures)
    with pytest.warns(UserWarning, match="2 of the 42 pictures.*picture 40 and picture 41"):
        encoder().fit_transform([*noise, *hidden[:2]])


@pytest.mark.filterwarnings("error")
def test_copies_in_other_formats_are_not_different_but_stacks_are(tmp_path):
    picture = Image.fromarray(in_bytes(RAMP))
    picture.save(tmp_path / "a.png")
    picture.convert("RGB").save(tmp_path / "a.bmp")
    encoder().fit_transform([tmp_path / "a.png", tmp_path / "a.bmp", picture, RAMP, RAMP / 2])
    for n in (1, 2):
        picture.save(tmp_path / f"{n}.tif", save_all=True, append_images=[picture.rotate(90 * n)])
    with pytest.raises(ValueError, match=r"1\.tif and .*2\.tif"):
        encoder().fit_transform([tmp_path / "1.tif", tmp_path / "2.tif"])


def fit(folder, pictures, *options):
    for number, pixels in enumerate(pictures):
        (place := folder / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"{number}.png")
    brief = [
        "--backbone",
        "pixels",
        "--no-names",
        "--depth",
        0,
        "--max-epochs",
        1,
        "--cache",
        folder / "cache",
    ]
    return CliRunner().invoke(
        main, [*map(str, ["fit", folder / "data", "--out", folder / "m", *brief, *options])]
    )


def test_the_command_refuses_or_names_them_too(tmp_path):
    result = fit(tmp_path / "many", marked_at_the_edge(30), "--crop")
    assert result.exit_code == 1 and "same features" in result.output and "0.png" in result.output
    noise = np.random.default_rng(0).integers(256, size=(40, 12, 12), dtype=np.uint8)
    result = fit(tmp_path / "few", [*noise, *marked_at_the_edge(2)], "--crop")
    assert result.exit_code == 0 and "Warning: 2 of the 42 pictures" in result.stderr


def test_heic_is_named_whatever_its_suffix(tmp_path):
    (tmp_path / "phone.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(40))
    with pytest.raises(ValueError, match=r"phone\.jpg \(.*HEIC.*JPEG"):
        open_image(tmp_path / "phone.jpg")


@pytest.mark.parametrize("column", ["file", ["file"]])
def test_it_is_one_column_of_a_table_transformer(tmp_path, column):
    paths = [str(deep_png(tmp_path / f"{n}.png", RAMP / n)) for n in (1, 2)]
    table = pd.DataFrame({"file": paths, "age": [1, 2]}, index=[9, 4])
    steps = ColumnTransformer([("picture", encoder(), column)], remainder="passthrough")
    found = steps.set_output(transform="pandas").fit_transform(table)
    assert found.index.tolist() == [9, 4] and found.equals(steps.transform(table))
    assert_alike(found.filter(like="picture__"), [RAMP, RAMP / 2])
    assert len(encoder().get_feature_names_out()) == 432
