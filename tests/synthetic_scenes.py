"Scenes whose things are known: as rows of a `PatchEncoder`, and as pictures of coloured squares."

import numpy as np
import pandas as pd
from PIL import Image

from hicem.backbones.patches import REGIONS

COLOURS = {
    "cherry": (230, 20, 20),
    "lemon": (240, 230, 20),
    "lime": (20, 220, 40),
    "yoghurt": (240, 30, 240),
    "milk": (20, 40, 240),
}
FRUITS = ["cherry", "lemon", "lime"]


def contents(count, seed):
    "Which things each scene shows, its provided concepts, and its class. Yoghurt never comes without fruit."
    rng = np.random.default_rng(seed)
    shown = pd.DataFrame(rng.random((count, len(COLOURS))) < 0.5, columns=[*COLOURS])
    shown.loc[rng.random(count) < 0.45, FRUITS] = False
    shown["yoghurt"] &= (fruit := shown[FRUITS].any(axis=1))
    concepts = shown.drop(columns=FRUITS).assign(fruit=fruit).astype(int)
    return shown, concepts, np.where(fruit, np.where(shown["milk"], "smoothie", "salad"), "other")


def rows(shown, seed, width=24):
    "Each region is a band of the map. Returns the rows, and the (scenes, things) regions."
    looks, rng = 3 * np.random.default_rng(0).normal(size=(len(COLOURS), width)), np.random.default_rng(seed)
    vectors = rng.normal(size=(len(shown), REGIONS, width))
    places = np.array([rng.permutation(REGIONS)[: len(COLOURS)] for _ in range(len(shown))])
    vectors[np.arange(len(shown))[:, None], places] += shown.to_numpy()[..., None] * looks
    maps = np.tile(np.arange(REGIONS).repeat(1024 // REGIONS), (len(shown), 1))
    return np.hstack([vectors.reshape(len(shown), -1), maps]).astype(np.float32), places


def write_pictures(folder, count, seed):
    "Writes the pictures and `folder`/scenes.csv. Returns what each shows, by its file's name."
    (shown, concepts, classes), rng = contents(count, seed), np.random.default_rng(seed)
    folder.mkdir(parents=True)
    shown.index = names = [f"{seed}-{number:03}.png" for number in range(count)]
    for name, has in shown.iterrows():
        pixels = rng.normal(rng.uniform(40, 90), 12, (32, 32, 3))
        for colour, place in zip(np.array([*COLOURS.values()])[has], rng.permutation(64), strict=False):
            pixels[place // 8 * 4 :, place % 8 * 4 :][:2, :2] = rng.normal(colour, 6)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8).repeat(14, 0).repeat(14, 1)).save(folder / name)
    concepts.assign(image=names, dish=classes).to_csv(folder / "scenes.csv", index=False)
    return shown
