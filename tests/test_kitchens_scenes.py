"""Properties of sampled scenes. Nothing here needs Blender."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import asdict
from functools import cache, partial
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.stats import binomtest, chisquare

from hicem.kitchens.assets.catalogue import built_in_model, model_sizes
from hicem.kitchens.assets.rooms import Surface
from hicem.kitchens.looks import LOOKS
from hicem.kitchens.meshes import place
from hicem.kitchens.placement import arrange
from hicem.kitchens.recipes import INGREDIENT_GROUPS, RECIPES
from hicem.kitchens.sampling import SPLITS, draw_ingredients, sample_scene
from hicem.kitchens.scenes import load_scene, save_scene
from hicem.paper.run.parameters import make_request
from hicem.paper.show.kitchen_figures import renders_folder
from hicem.support.storage import fingerprint

model = cache(built_in_model)


@cache
def scenes_of(look):
    count = {"room": 80, "worktop": 400}[look]  # a crowded room takes longer to arrange
    return [sample_scene(3, "train", index, look=look) for index in range(count)]


@pytest.fixture(params=LOOKS)
def scenes(request):
    return scenes_of(request.param)


def test_every_colour_temperature_is_drawn():
    assert {scene.light.temperature for scene in scenes_of("worktop")} == set(range(3000, 8001, 100))


def vertices(item):
    placed = place(model(item.name, item.variant), (item.x, item.y, item.z), (0, 0, item.yaw), item.scale)
    return np.concatenate([mesh.points.reshape(-1, 3) for mesh in placed])


@pytest.mark.parametrize("recipe", RECIPES)
def test_ingredients_follow_the_recipe(recipe):
    named = {entry for entry in RECIPES[recipe] if entry not in INGREDIENT_GROUPS}
    free = {g: set(INGREDIENT_GROUPS[g]) - named for g in RECIPES[recipe] if g in INGREDIENT_GROUPS}
    counts, rng = {group: set() for group in free}, np.random.default_rng(0)
    for _ in range(100):
        drawn = draw_ingredients(recipe, rng)
        assert len(drawn) == len(set(drawn))
        assert named <= set(drawn) <= named.union(*free.values())
        for group, members in free.items():
            counts[group].add(len(members & set(drawn)))
    assert counts == {g: {1} if g == "Pasta" else set(range(1, len(m) + 1)) for g, m in free.items()}


def test_choices_are_uniform_and_cover_their_ranges(scenes):
    for field, choices in [("recipe", 10), ("kitchen", 5), ("floor", 5), ("wall", 5)]:
        counts = Counter(getattr(scene, field) for scene in scenes)
        assert len(counts) == choices and chisquare(list(counts.values())).pvalue > 1e-3
    names = [Counter(item.name for item in scene.items) for scene in scenes]
    assert {count["Spice"] for count in names} == {count["Distractor"] for count in names} == {0, 1, 2, 3}
    styles, clutter = {"room": (range(5), range(6, 13)), "worktop": ([0], [0])}[scenes[0].look]
    assert {scene.style for scene in scenes} == set(styles)
    assert set(clutter) <= {count["Clutter"] for count in names} <= set(range(max(clutter) + 1))
    assert all(0.8 <= item.scale <= 1.2 for scene in scenes for item in scene.items)
    assert all(len({(i.name, i.variant) for i in scene.items}) == len(scene.items) for scene in scenes)


def test_named_ingredients_almost_always_find_room(scenes):
    found = [
        entry in {item.name for item in scene.items}
        for scene in scenes
        for entry in RECIPES[scene.recipe]
        if entry not in INGREDIENT_GROUPS
    ]
    assert np.mean(found) > 0.98


def test_real_meshes_rest_on_a_surface_and_do_not_touch(scenes):
    for scene in scenes[: {"room": 4, "worktop": 25}[scenes[0].look]]:
        hulls = []
        for item in scene.items:
            points = vertices(item)
            low, high = points.min(0), points.max(0)
            assert any(
                abs(low[2] - s.height) < 1e-6
                and s.x[0] <= low[0] < high[0] <= s.x[1]
                and s.y[0] <= low[1] < high[1] <= s.y[1]
                for s in scene.room.surfaces
            )
            hulls.append(points[ConvexHull(points[:, :2]).vertices, :2])
        for first, second in combinations(hulls, 2):
            # Convex sets are a distance d apart when their difference is d from the origin.
            difference = ConvexHull((first[:, None] - second).reshape(-1, 2))
            assert difference.equations[:, 2].max() > 0.005


def test_surfaces_are_chosen_by_area():
    surfaces, rng = [Surface((0, 1), (0, 1), 0.0), Surface((2, 5), (0, 1), 1.0)], np.random.default_rng(0)
    heights = [arrange([("Egg", 0)], surfaces, {"Egg": [np.full(3, 1e-3)]}, rng)[0].z for _ in range(400)]
    assert binomtest(int(sum(heights)), 400, 0.75).pvalue > 1e-3


def test_an_object_without_room_is_left_out():
    sizes = {"Egg": [np.full(3, 0.05)], "Milk": [np.full(3, 2.0)]}
    items = arrange(
        [("Milk", 0), ("Egg", 0)], [Surface((0, 1), (0, 1), 0.9)], sizes, np.random.default_rng(0)
    )
    assert [item.name for item in items] == ["Egg"]


def test_a_scene_depends_on_seed_split_and_index_alone(scenes):
    sample = partial(sample_scene, look=scenes[0].look)
    assert sample(3, "train", 17, model_sizes()) == scenes[17]
    assert scenes[17] not in [sample(4, "train", 17), sample(3, "test", 17), scenes[18]]


def test_a_stored_worktop_folder_is_continued_with_the_same_scenes():
    drawn = [asdict(sample_scene(7, split, n, look="worktop")) for split in SPLITS for n in range(30)]
    stored = [{key: scene[key] for key in scene.keys() - {"look", "style"}} for scene in drawn]
    assert fingerprint(stored) == "de5b63c7696169a325d0decb"


@pytest.mark.parametrize(("split", "name"), [("train", "train"), ("val", "validation"), ("test", "test")])
def test_the_stored_dataset_is_what_seed_0_gives_today(split, name):
    request = make_request("full", "PseudoKitchens")
    dataset = request.profile.experiments[0].load(request.sources)
    part, placed, seen = dataset.splits[name], 0, 0
    for index in range(0, len(part.labels), len(part.labels) // 15):
        scene = sample_scene(0, split, index)
        truth = np.r_[part.concepts[index], part.bank[index]]
        visible = {dataset.hierarchy.names[column] for column in np.flatnonzero(truth)} - set(
            INGREDIENT_GROUPS
        )
        in_scene = {item.name for item in scene.items} - {"Distractor", "Clutter"}
        assert dataset.classes[part.labels[index]] == scene.recipe and visible <= in_scene
        placed, seen = placed + len(in_scene), seen + len(visible)
    assert seen > 0.95 * placed


def test_the_gallery_is_what_seed_0_gives_today():
    for index in range(6):
        assert load_scene(renders_folder() / f"scene_{index}.json") == sample_scene(0, "train", index)


def test_scenes_survive_their_json(scenes, tmp_path):
    for scene in scenes[:20]:
        save_scene(scene, tmp_path / "scene.json")
        assert load_scene(tmp_path / "scene.json") == scene


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.update(recipe="Soup"), "Soup.*Smoothie"),
        (lambda s: s.update(wall=-1), "wall.*-1"),
        (lambda s: s.update(colour=1), "colour"),
        (lambda s: s["light"].update(power="60"), "power.*'60'"),
        (lambda s: s["items"][0].update(scale=0), "scale.*0"),
        (lambda s: s["items"][0].pop("x"), "'x'"),
        (lambda s: s.update(look="hall"), "hall.*room, worktop"),
        (lambda s: s.update(look=["room"]), "look.*room, worktop"),
        (lambda s: s.update(style=5), "style.*5"),
        (lambda s: s.update(version=3), "version 3"),
    ],
)
def test_a_bad_edit_is_named(scenes, tmp_path, edit, message):
    save_scene(scenes[0], path := tmp_path / "scene.json")
    edit(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"scene\.json.*{message}"):
        load_scene(path)


def test_without_blender_sampling_works_and_rendering_says_what_to_install(tmp_path):
    script = (
        "import sys; sys.modules['bpy'] = None\n"
        "from hicem.kitchens.sampling import sample_scene; print(sample_scene(3, 'train', 0).recipe)\n"
        "from hicem.cli.main import main; main(['kitchens', 'render', 'out'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == sample_scene(3, "train", 0).recipe
    assert done.returncode == 1 and "pip install 'hicem[kitchens]'" in done.stderr
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())
