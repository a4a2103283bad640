"""Deep, oblong, repeated and oddly tagged pictures, from the file to a saved model. All are synthetic."""

import io
import re
import struct
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner
from PIL import Image, ImageOps, PngImagePlugin
from sklearn.base import clone
from torch import nn

from hicem import ImageEncoder, load
from hicem.backbones.base import Backbone, Preprocessing
from hicem.backbones.registry import BACKBONES, describe_backbone, restore_backbone
from hicem.cli.main import main
from hicem.support.image_files import levels_of, open_image

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def saved(folder, arrays, suffix="tif"):
    paths = [folder / f"{number}.{suffix}" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        Image.fromarray(array).save(path)
    return paths


@pytest.mark.parametrize(
    ("dtype", "black", "white", "marker"),
    [
        (np.uint16, 0, 4095, 65535),
        (np.uint16, 0, 1023, 1023),
        (np.uint16, 0, 65535, 0),
        (np.uint16, 29000, 30000, 0),
        (np.int32, -1000, 3000, -32768),
        (np.float32, 0, 1, np.inf),
        (np.float32, 0, 1, -np.inf),
        (np.float32, 0, 1, np.nan),
        (np.float32, -20, 3000, -9999),
        (np.float32, -1, 1, -3.4e38),
    ],
)
def test_a_set_shares_one_scale_whatever_marks_missing_data(tmp_path, dtype, black, white, marker):
    shares = [RAMP, RAMP / 2, RAMP / 2]
    arrays = [(black + share * (white - black)).astype(dtype) for share in shares]
    arrays[2][:8] = marker
    levels = levels_of(paths := saved(tmp_path, arrays))
    for path, share in zip(paths, shares, strict=True):
        np.testing.assert_allclose(np.asarray(open_image(path, levels))[8:, :, 0], 255 * share[8:], atol=1)


def test_bright_spots_are_no_markers_and_a_mask_may_have_one():
    spots = np.random.default_rng(0).normal(100, 5, (40, 40)).astype(np.float32)
    spots[:4, :8] += 3000
    assert levels_of([Image.fromarray(spots)]) == (0, 4095)
    assert levels_of([Image.fromarray(np.float32([[0, 1, -9999]]))]) == (0, 1)
    assert levels_of([Image.fromarray(np.uint16([[0, 65535]]))]) == (0, 65535)


def test_without_levels_a_picture_reads_as_it_did_and_an_infinity_spoils_nothing(tmp_path):
    spoiled = RAMP.astype(np.float32) / 2
    spoiled[5, 5] = np.inf
    twelve, floats = map(open_image, saved(tmp_path, [(RAMP * 4095).astype(np.uint16), spoiled]))
    assert np.max(twelve) == 16 and np.asarray(floats)[8:, :, 0].ravel().tolist() == list(range(128, 256))


def test_the_encoder_keeps_the_scale_that_it_measured_and_caches_by_it(tmp_path):
    paths = saved(tmp_path, [(RAMP * white).astype(np.uint16) for white in (4095, 1000)])
    plain = ImageEncoder("pixels", cache=tmp_path / "cache", levels=(0, 65535))
    dark, measuring = plain.transform(paths), clone(plain).set_params(levels="auto")
    features = measuring.fit_transform(paths)
    assert features.mean() > dark.mean() + 1 and np.array_equal(measuring.transform(paths[1:]), features[1:])
    with pytest.raises(ValueError, match="rising pair"):
        ImageEncoder("pixels", levels=(9, 1)).fit()


def exif(orientation):
    "Beside the orientation, a resolution that is text and not a fraction."
    tags = struct.pack("<HHIHH", 0x112, 3, 1, orientation, 0) + struct.pack("<HHI4s", 0x11A, 2, 4, b"300")
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_picture_is_upright_whatever_its_other_tags(tmp_path, suffix, orientation):
    picture, sound = Image.fromarray((RAMP[:8] * 500).astype(np.uint8)), Image.Exif()
    sound[0x112] = orientation
    picture.save(tmp_path / f"sound.{suffix}", exif=sound)
    picture.save(tmp_path / f"odd.{suffix}", exif=sound if suffix == "tif" else exif(orientation))
    with Image.open(tmp_path / f"sound.{suffix}") as stored:
        expected = ImageOps.exif_transpose(stored).convert("RGB")
    assert np.array_equal(open_image(tmp_path / f"odd.{suffix}"), expected)


def test_large_or_damaged_metadata_stops_no_picture(tmp_path):
    picture, history = Image.fromarray((RAMP * 255).astype(np.uint8)), PngImagePlugin.PngInfo()
    history.add_text("history", "edit " * 10**6, zip=True)
    picture.save(tmp_path / "history.png", pnginfo=history)
    picture.save(tmp_path / "profile.png", icc_profile=bytes(3 * 10**6))
    picture.save(tmp_path / "tags.png", exif=b"Exif\0\0 no tags at all")
    picture.save(tmp_path / "checksum.png", dpi=(72, 72))
    data = (tmp_path / "checksum.png").read_bytes()
    (tmp_path / "checksum.png").write_bytes(data.replace(b"pHYs\0", b"pHYs\1"))
    picture.save(tmp_path / "short.jpg", quality=100)
    data = (tmp_path / "short.jpg").read_bytes()
    (tmp_path / "short.jpg").write_bytes(data[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + data[2:])
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(
            np.asarray(open_image(path), int)[..., 0], picture, atol=2, err_msg=path.name
        )


def hicem(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def fit(folder, paths, is_lit, *options, **columns):
    "What `hicem fit` prints, and the model's record of its source."
    pd.DataFrame({"file": paths, "lit": is_lit, "kind": is_lit * 1, **columns}).to_csv(
        folder / "t.csv", index=False
    )
    brief = (
        "--backbone",
        "pixels",
        "--depth",
        0,
        "--max-epochs",
        6,
        "--cache",
        folder / "cache",
        "--overwrite",
    )
    printed = hicem("fit", folder / "t.csv", "--target", "kind", "--out", folder / "model", *brief, *options)
    return printed.output, load(folder / "model").source_


def test_a_model_sees_new_deep_pictures_on_its_own_scale(tmp_path):
    rng, is_lit = np.random.default_rng(0), np.arange(60) % 2 == 0
    paths = saved(tmp_path, [rng.normal(800 + 2400 * lit, 50, (8, 8)).astype(np.uint16) for lit in is_lit])
    printed, source = fit(tmp_path, paths, is_lit, split=["train"] * 45 + ["test"] * 15)
    assert "4095 is white" in printed and len(source["classes"]) == 45 and "15 held-back" in printed
    alone = pd.read_csv(io.StringIO(hicem("predict", tmp_path / "model", paths[1]).stdout))
    features = ImageEncoder("pixels", cache=False, levels=(0, 4095)).transform(paths[1:2])
    assert alone["p(lit)"][0] == pytest.approx(
        load(tmp_path / "model").predict_concepts(features).lit[0], abs=1e-4
    )

    hicem("review", tmp_path / "model")
    shown = BeautifulSoup((tmp_path / "model/review.html").read_bytes(), "html.parser").img["src"]
    assert np.mean(Image.open(io.BytesIO(b64decode(shown.partition(",")[2])))) == pytest.approx(200, abs=3)

    load(tmp_path / "model", backbone="pixels").save(tmp_path / "model", backbone="pixels")
    assert restore_backbone(load(tmp_path / "model").source_["backbone"]).levels == (0, 4095)
    with pytest.raises(ValueError, match="does not match"):
        load(tmp_path / "model", backbone=ImageEncoder("pixels").fit().backbone_)


def test_a_subject_off_centre_is_seen(tmp_path):
    is_lit, arrays = np.arange(80) % 2 == 0, np.full((80, 60, 12), 100, np.uint8)
    arrays[is_lit, -10:] = 250
    _, source = fit(tmp_path, saved(tmp_path, arrays, "png"), is_lit)
    table = pd.read_csv(io.StringIO(hicem("predict", tmp_path / "model", tmp_path / "t.csv").stdout))
    assert source["held_back"]["model"] == 16 and (table["prediction"] == is_lit).all()


def test_a_backbone_that_trims_its_rim_sees_the_very_edge_and_stored_models_keep_their_view(
    tmp_path, monkeypatch
):
    trimming = Backbone(
        "synthetic", Preprocessing(16, 14, stretch=True), "none", nn.Flatten
    )  # as DINOv2 does
    monkeypatch.setitem(BACKBONES, "pixels", lambda models, **_: trimming)
    is_lit, arrays = np.arange(80) % 2 == 0, np.full((80, 16, 200), 100, np.uint8)
    arrays[is_lit, :, :6] = 250
    _, source = fit(tmp_path, saved(tmp_path, arrays, "png"), is_lit)
    result = hicem("predict", tmp_path / "model", tmp_path / "t.csv")
    assert (pd.read_csv(io.StringIO(result.stdout))["prediction"] == is_lit).all()
    assert source["held_back"]["model"] == 16 and "oblong" not in result.stderr
    for record in (kept := describe_backbone("pixels", trimming), kept | {"whole": True}):
        assert restore_backbone(record).preprocessing == trimming.preprocessing


def test_a_model_of_square_pictures_sees_the_ends_of_oblong_ones(tmp_path):
    paths = saved(tmp_path, [np.full((4, 4), 9 * row, np.uint8) for row in range(20)], "png")
    fit(tmp_path, paths, np.arange(20) < 10)
    wide = np.zeros((2, 4, 40), np.uint8)
    wide[0, :, :12] = 255
    (tmp_path / "wide").mkdir()
    saved(tmp_path / "wide", wide, "png")
    table = pd.read_csv(io.StringIO(hicem("predict", tmp_path / "model", tmp_path / "wide").stdout))
    assert table["p(lit)"].nunique() == 2


def test_groups_that_are_unequal_or_too_few_are_reported_as_such(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(60)
    paths = saved(tmp_path, rng.integers(256, size=(60, 4, 4), dtype=np.uint8), "png")
    (tmp_path / "model/.training-rows.safetensors.0123abcd.part").mkdir(parents=True)
    options, columns = (
        ("--max-epochs", 1, "--group", "who"),
        {"who": rows.clip(max=44), "is_test": rows >= 40},
    )
    printed, source = fit(tmp_path, paths, rows % 2 == 0, *options, **columns)
    low, high = map(int, re.search(r"interval (\d+)% to (\d+)%, from 5 groups", printed).groups())
    assert source["held_back"]["trials"] == pytest.approx(20**2 / (16**2 + 4)) and high - low > 70
    assert not list((tmp_path / "model").glob(".*.part"))
    assert "Check --group" in fit(tmp_path, paths, rows % 2 == 0, *options, who=rows // 30)[0]


def test_repeated_photographs_are_held_back_together(tmp_path):
    rng, sitter = np.random.default_rng(0), np.arange(240) % 80
    faces = rng.integers(240, size=(80, 12, 12, 3))[sitter] + rng.integers(10, size=(240, 12, 12, 3))
    paths, coin = saved(tmp_path, faces.astype(np.uint8), "png"), rng.permutation(80)[sitter] < 40
    columns = {"sitter": sitter, "taken": np.arange(240) // 8}
    printed, source = fit(tmp_path, paths, coin, **columns)
    assert "from 16 groups" in printed and source["held_back"]["model"] < 36

    printed, source = fit(tmp_path, paths, coin, "--group", "sitter", **columns)
    assert len(source["classes"]) == 3 * 64 and "from 16 groups" in printed
    assert "Warning" not in printed and source["held_back"]["model"] < 36
    assert load(tmp_path / "model")._state.groups is not None


@pytest.mark.parametrize("options", [(), ("--group", "patient_id")])
def test_a_patient_on_both_sides_of_a_tables_split_is_warned_of(tmp_path, options):
    rng, rows = np.random.default_rng(0), np.arange(40)
    paths = saved(tmp_path, rng.integers(256, size=(40, 4, 4), dtype=np.uint8), "png")
    columns = {"patient_id": rows % 20, "is_test": rows >= 30}
    printed, _ = fit(tmp_path, paths, rows % 2 == 0, "--max-epochs", 1, *options, **columns)
    assert "10 held-back rows share their 'patient_id'" in printed


def test_a_class_number_is_no_group(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(60)
    paths = saved(tmp_path, rng.integers(256, size=(60, 4, 4), dtype=np.uint8), "png")
    printed, _ = fit(
        tmp_path, paths, rows % 2 == 0, "--max-epochs", 1, kind=rows % 12, class_id=rows % 12 + 5
    )
    assert "12 held-back rows" in printed and "Warning" not in printed


def test_categories_and_codes_reach_the_corrections(tmp_path):
    rows = np.arange(36)
    paths = saved(tmp_path, [np.full((4, 4), 7 * row, np.uint8) for row in rows], "png")
    columns = {"sky": np.array(["blue", "grey", "red"])[rows % 3], "wet": rows % 3 - 1}
    fit(tmp_path, paths, rows % 2 == 0, "--max-epochs", 1, "--unknown", "-1", **columns)
    table, settled = tmp_path / "t.csv", "sky:blue=yes; sky:grey=no; sky:red=no"
    assert f",{settled}," in hicem("predict", tmp_path / "model", paths[0], "--set", "sky=blue").stdout
    first = hicem("predict", tmp_path / "model", table, "--corrections", table).stdout.splitlines()[1]
    assert f",{settled}," in first
