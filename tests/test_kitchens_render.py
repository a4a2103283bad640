"""Real renders, at a small size."""

import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.spatial import ConvexHull

from hicem.cli.main import main
from hicem.datasets.pseudokitchens import pseudokitchens, rendered_example
from hicem.kitchens.assets.catalogue import built_in_model
from hicem.kitchens.assets.rooms import KITCHENS
from hicem.kitchens.blender import blender
from hicem.kitchens.folder import example_files
from hicem.kitchens.meshes import place
from hicem.kitchens.rendering import render_dataset
from hicem.kitchens.sampling import sample_scene
from hicem.kitchens.scenes import Camera, Item, Scene, load_scene, save_scene
from hicem.kitchens.studio import Studio
from hicem.paper.show.kitchen_figures import render_sheet

SMALL = ["--train", "4", "--val", "1", "--test", "1", "--seed", "5", "--size", "64", "--device", "cpu"]


@pytest.fixture(scope="module", autouse=True)
def needs_blender():
    try:
        blender()
    except ImportError as error:
        pytest.skip(str(error))


def hicem(*arguments):
    return CliRunner().invoke(main, ["kitchens", *map(str, arguments)])


def refusal(*arguments):
    "What a command says as it fails."
    result = hicem(*arguments)
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit), result.output
    return result.output


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


def contents(folder):
    paths = [*folder.rglob("*.png"), *folder.rglob("*.json")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitchens")
    assert hicem("render", folder, *SMALL).exit_code == 0
    return folder


def project(points, scene, size):
    "Pixel columns and rows, by a pinhole camera worked out without Blender."
    pitch, yaw = np.radians([scene.camera.pitch, scene.camera.yaw])
    right = np.array([np.cos(yaw), np.sin(yaw), 0])
    forward = np.cross([0, 0, 1], right) * np.cos(pitch) - np.array([0, 0, np.sin(pitch)])
    rays = points - scene.room.pivot + scene.camera.distance * forward
    plane = rays @ np.array([right, np.cross(forward, right)]).T / (rays @ forward)[:, None]
    return size * (0.5 + 45 / 36 * plane)


def outline(item, scene, size):
    placed = place(
        built_in_model(item.name, item.variant), (item.x, item.y, item.z), (0, 0, item.yaw), item.scale
    )
    return ConvexHull(project(np.concatenate([m.points.reshape(-1, 3) for m in placed]), scene, size))


def on_the_worktop(*items, **changes):
    "A scene with (name, variant, dx, dy, scale) around the middle of the first surface."
    surface = KITCHENS[0].surfaces[0]
    x, y = np.mean(surface.x).item(), np.mean(surface.y).item()
    placed = tuple(Item(n, v, x + dx, y + dy, surface.height, 0, scale) for n, v, dx, dy, scale in items)
    return Scene("Smoothie", placed, **changes)


@pytest.mark.parametrize("look", ["room", "worktop"])
def test_masks_agree_with_projected_positions(look):
    studio, filled = Studio(128, device="cpu"), []
    for index in range(3):
        scene = sample_scene(1, "val", index, look=look)
        mask = studio.render(scene).mask
        for number, item in enumerate(scene.items, 1):
            hull, (rows, columns) = outline(item, scene, 128), np.nonzero(mask == number)
            outside = np.c_[columns + 0.5, rows + 0.5, np.ones(len(rows))] @ hull.equations.T
            assert (outside < 1.5).all(), item
            filled.append(len(rows) / hull.volume)
    assert np.median(filled) > 0.6


def test_every_object_in_a_room_is_in_the_frame():
    for scene in (sample_scene(1, "val", index) for index in range(15)):
        bases = project(np.array([(item.x, item.y, item.z) for item in scene.items]), scene, 1)
        assert ((bases > 0) & (bases < 1)).all()


def test_one_studio_renders_either_look_in_any_order():
    studio = Studio(32, device="cpu")
    scenes = [sample_scene(1, "val", 0, look=look) for look in ("worktop", "room")]
    first, second, *again = (studio.render(scene).image for scene in scenes * 2)
    assert again == [first, second] and first != second


def test_a_new_folder_takes_the_look_asked_for_and_keeps_it(rendered, tmp_path):
    assert (
        hicem("render", tmp_path, "--train=1", "--val=0", "--test=0", "--size=16", "--look=worktop").exit_code
        == 0
    )
    assert render_dataset(tmp_path, 2, 0, 0, size=16) == 1
    assert load_scene(tmp_path / "train/000001.json") == sample_scene(0, "train", 1, look="worktop")
    assert load_scene(rendered / "train/000001.json").look == "room"
    with pytest.raises(ValueError, match=r"hall.*room, worktop"):
        render_dataset(tmp_path / "new", look="hall")
    assert not (tmp_path / "new").exists()


def test_a_hidden_ingredient_is_labelled_absent(tmp_path):
    studio, garlic = Studio(64, device="cpu"), ("Garlic", 0, 0, 0.12, 0.5)
    for in_front, expected in [([], {"Garlic"}), ([("Flour", 0, 0, -0.06, 2.0)], {"Flour"})]:
        scene = on_the_worktop(garlic, *in_front, camera=Camera(pitch=25))
        save_scene(scene, tmp_path / "scene.json", studio.render(scene).visible)
        assert rendered_example(tmp_path / "scene.json").visible == expected


def test_copies_of_one_model_get_a_mask_each():
    picture = Studio(64, device="cpu").render(on_the_worktop(("Milk", 0, -0.2, 0, 1), ("Milk", 0, 0.2, 0, 1)))
    left, right = (np.nonzero(picture.mask == number)[1] for number in (1, 2))
    assert left.max() < right.min() and picture.visible == [len(left), len(right)]


def test_a_scene_file_reproduces_its_image(rendered, tmp_path):
    files = example_files(rendered, "train", 3)
    assert hicem("scene", files.scene, tmp_path / "again.png", "--size", 64, "--device", "cpu").exit_code == 0
    assert np.array_equal(pixels(tmp_path / "again.png"), pixels(files.image))
    assert np.array_equal(pixels(tmp_path / "again.mask.png"), pixels(files.mask))
    before = contents(rendered)
    assert str(files.image) in refusal("scene", files.scene, files.image, "--size", 32)
    assert contents(rendered) == before

    scene = load_scene(files.scene)
    edited = Studio(64, device="cpu").render(replace(scene, light=replace(scene.light, power=300)))
    assert np.asarray(edited.image).mean() > pixels(files.image).mean() + 5
    assert np.array_equal(edited.mask, pixels(files.mask))


def test_shards_in_separate_folders_make_the_same_dataset(rendered, tmp_path):
    for shard in (2, 1):
        assert hicem("render", tmp_path / str(shard), *SMALL, "--shard", f"{shard}/2").exit_code == 0
    with pytest.raises(ValueError, match=r"\b2\b.*\b4 train.*allow_partial"):
        pseudokitchens(tmp_path / "1")
    assert len(pseudokitchens(tmp_path / "1", allow_partial=True).train.images) == 2
    shutil.copytree(tmp_path / "2", tmp_path / "1", dirs_exist_ok=True)
    assert contents(tmp_path / "1") == contents(rendered)


def test_a_killed_render_resumes(rendered, tmp_path):
    command = [sys.executable, "-c", "from hicem.cli.main import main; main()", "kitchens", "render"]
    with subprocess.Popen([*command, tmp_path, *SMALL]) as process:
        while not (first := example_files(tmp_path, "train", 0).scene).exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    written = first.stat().st_mtime_ns
    assert 0 < render_dataset(tmp_path, 4, 1, 1, seed=5, size=64, device="cpu") < 6
    assert contents(tmp_path) == contents(rendered) and first.stat().st_mtime_ns == written


def test_the_loader_agrees_with_the_masks(rendered):
    dataset = pseudokitchens(rendered)
    for index in range(4):
        files = example_files(rendered, "train", index)
        scene = load_scene(files.scene)
        seen = {scene.items[n - 1].name for n in np.unique(pixels(files.mask)) if n} - {
            "Distractor",
            "Clutter",
        }
        truth = np.r_[dataset.train.concepts[index], dataset.train.bank[index]]
        assert {dataset.hierarchy.names[c] for c in np.flatnonzero(truth) if c > 2} == seen
        assert dataset.classes[dataset.train.labels[index]] == scene.recipe
        assert np.array_equal(dataset.train.images[index], pixels(files.image))


def test_the_sheet_shows_each_variant(tmp_path):
    render_sheet(tmp_path / "sheet.jpg", ("Orange",))
    red, green, blue = pixels(tmp_path / "sheet.jpg").transpose(2, 0, 1)
    is_orange = (red > 1.3 * green) & (green > 1.5 * blue)
    assert [is_orange[:, 160 * n :][:, :160].mean() > 0.05 for n in range(3)] == [True, True, False]


def test_other_settings_and_other_folders_are_refused(rendered, tmp_path):
    before = contents(rendered)
    assert re.search(r"seed\D*5\D*6", refusal("render", rendered, *SMALL, "--seed", 6))
    assert re.search("size.*16.*100000", refusal("render", rendered, "--size", 100_000))
    assert contents(rendered) == before
    (tmp_path / "notes.txt").write_text("mine")
    assert str(tmp_path) in refusal("render", tmp_path, *SMALL)
    assert contents(tmp_path) == {} and (tmp_path / "notes.txt").read_text() == "mine"


SAVE_SYNTHETIC_ASSETS = """
from hicem.kitchens.blender import add_object, blender, make_mesh, reset
from hicem.kitchens.materials import Material
from hicem.kitchens.meshes import box

for name, side in [("huge", 5), ("small", 0.1)]:
    reset(16, 1)
    for height in (3, 3 + side):
        add_object("cube", make_mesh(box((side,) * 3, Material("blue")))).location = (1, 2, height)
    for image in blender().data.images:
        image.pack()
    blender().ops.export_scene.gltf(filepath=f"{sys.argv[1]}/{name}.glb")
blender().ops.wm.save_as_mainfile(filepath=f"{sys.argv[1]}/small.blend")
"""


@pytest.fixture(scope="module")
def synthetic_assets(tmp_path_factory):
    "Files of two blue cubes, one on the other, far from the origin; and two broken files."
    folder = tmp_path_factory.mktemp("assets")
    subprocess.run(
        [sys.executable, "-c", "import sys" + SAVE_SYNTHETIC_ASSETS, folder], check=True, timeout=120
    )
    for name in ("broken.glb", "broken.blend"):
        (folder / name).write_bytes(b"not a model")
    return folder


def test_own_assets_replace_the_built_in_ones(synthetic_assets, tmp_path):
    (tmp_path / "assets/apple").mkdir(parents=True)
    for name in ("small.glb", "small.blend"):
        shutil.copy(synthetic_assets / name, tmp_path / "assets/apple")
    studio = Studio(64, assets=tmp_path / "assets", device="cpu")
    assert np.allclose(studio.sizes["Apple"], [[0.1, 0.1, 0.2]] * 2)
    first, second = (studio.render(on_the_worktop(("Apple", variant, 0, 0, 1))) for variant in (0, 1))
    assert first.visible[0] > 30 and np.array_equal(first.mask, second.mask)
    for picture in (first, second):
        red, green, blue = np.asarray(picture.image)[picture.mask == 1].mean(0)
        assert blue > 1.5 * max(red, green)
    with pytest.raises(ValueError, match=r"Apple\D*0\D*1\D*2"):
        studio.render(on_the_worktop(("Apple", 2, 0, 0, 1)))


@pytest.mark.parametrize("name", ["broken.glb", "broken.blend", "huge.glb"])
def test_an_unusable_asset_is_named(synthetic_assets, tmp_path, name):
    (tmp_path / "assets/Apple").mkdir(parents=True)
    shutil.copy(synthetic_assets / name, tmp_path / "assets/Apple")
    assert name in refusal("render", tmp_path / "out", "--assets", tmp_path / "assets")
    assert not (tmp_path / "out").exists()


def test_the_gpu_agrees_with_the_cpu():
    studio, scene = Studio(64), sample_scene(0, "val", 0)
    if studio.device == "CPU":
        with pytest.raises(ValueError, match=r"GPU.*cpu"):
            Studio(64, device="gpu")
        pytest.skip("Blender finds no GPU")
    on_gpu, on_cpu = studio.render(scene), Studio(64, device="cpu").render(scene)
    assert (on_gpu.mask == on_cpu.mask).mean() > 0.99
    assert np.abs(np.asarray(on_gpu.image, float) - np.asarray(on_cpu.image)).mean() < 4
