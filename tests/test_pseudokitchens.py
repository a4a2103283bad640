"""The authors' layout, on a synthetic copy."""

import json

import numpy as np
import OpenEXR
import pytest
from PIL import Image

from hicem.datasets.pseudokitchens import pseudokitchens
from hicem.support.downloads import MissingData

IDS = {"Apple 3": 0x3F800000, "Pear 1": 0xBF123456, "Tin Tomatoes 12": 0x11223344, "Milk 1": 0x40000000}


def write_synthetic_example(stem, recipe, main, runner_up):
    Image.new("RGBA", (4, 4), "red").save(f"{stem}.png")
    stem.with_suffix(".json").write_text(json.dumps({"recipe_name": recipe}))
    manifest = json.dumps({name: f"{code:08x}" for name, code in IDS.items()})
    header = {"cryptomatte/f42029d/name": "CryptoAsset", "cryptomatte/f42029d/manifest": manifest}
    channels = {
        f"CryptoAsset00.{channel}": np.array([[0, IDS.get(name, 0)]], np.uint32).view(np.float32)
        for channel, name in [("r", main), ("b", runner_up)]
    }
    OpenEXR.File(header, channels).write(f"{stem}.exr")


@pytest.fixture
def synthetic_release(tmp_path):
    root = tmp_path / "pseudokitchens_V2"
    for split, stems in [("train", [f"{n:02}" for n in range(1, 11)]), ("val", ["1"]), ("test", ["1"])]:
        (root / split).mkdir(parents=True)
        for stem in stems:
            write_synthetic_example(root / split / stem, "Smoothie", "Pear 1", "Tin Tomatoes 12")
    write_synthetic_example(root / "train/02", "Chilli", "Milk 1", None)
    info = {
        **{"train_size": 10, "val_size": 1, "test_size": 1},
        "ingredient_groups": {"Fruit": ["Pear", "Apple"]},
        "recipes": [["Smoothie", ["Milk", "Fruit"]], ["Chilli", ["Tin Tomatoes"]]],
        "object_counts": {"ingredient_counts": {"Tin Tomatoes": 12, "Apple": 3, "Milk": 1, "Pear": 1}},
    }
    (root / "info.json").write_text(json.dumps(info))
    return root


def test_labels_come_from_the_masks(synthetic_release):
    dataset = pseudokitchens(synthetic_release.parent)
    assert dataset.classes == ("Chilli", "Smoothie")
    assert list(dataset.hierarchy.names) == ["Fruit", "Milk", "Tin Tomatoes", "Pear", "Apple"]
    assert dataset.train.labels.tolist() == [1, 0] + [1] * 8
    assert dataset.train.concepts[:2].tolist() == [[True, False, True], [False, True, False]]
    assert dataset.train.bank[:2].tolist() == [[True, False], [False, False]]
    assert dataset.test.images[0].mode == "RGB"


@pytest.mark.parametrize("name", ["info.json", "train/03.json", "val/1.exr"])
def test_a_damaged_file_is_named(synthetic_release, name):
    (synthetic_release / name).write_text("{")
    with pytest.raises(ValueError, match=name):
        pseudokitchens(synthetic_release)


def test_what_is_missing_is_named(synthetic_release):
    (synthetic_release / "train/07.png").unlink()
    with pytest.raises(ValueError, match=r"07\.png"):
        pseudokitchens(synthetic_release)
    with pytest.raises(MissingData, match="hicem kitchens render"):
        pseudokitchens(synthetic_release / "train")
