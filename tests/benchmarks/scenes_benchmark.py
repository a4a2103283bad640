"""Sub-concepts among the things in a scene: rendered kitchens, and collages of Tiny ImageNet pictures.

The model is told only which provided concepts each picture has. Its children are paired one to one with the
true ones on the training pictures, and scored on the test pictures that have the parent, where a missed child
counts 0.5. Masks and fine labels serve only that. With the default seeds and split, each dataset's scores
replace its record in data/benchmarks/scenes.

    hicem kitchens render DIR --size 448 --train 600 --val 0 --test 200
    python tests/benchmarks/scenes_benchmark.py kitchens --kitchens DIR --figure figures/kitchens/things.jpg
    python tests/benchmarks/scenes_benchmark.py collages
"""

import argparse
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont
from scipy.optimize import linear_sum_assignment

from hicem import Concept, HiCEMClassifier, Hierarchy, ImageEncoder, PatchEncoder
from hicem.backbones.dinov2 import dinov2, dinov2_patches
from hicem.datasets.imagenet import imagenet
from hicem.estimator.scenes import heat_map
from hicem.explain.regions import hottest
from hicem.kitchens.folder import example_files, load_manifest
from hicem.kitchens.recipes import HIERARCHY
from hicem.kitchens.scenes import read_scene
from hicem.metrics import pairwise_aucs
from hicem.support.provenance import library_versions
from hicem.support.storage import save_json

ROOT, SEEDS = Path(__file__).parents[2], [0, 1, 2]
# Each parent is a WordNet ancestor of its classes. The last four have one kind.
WORDNET = {
    "dog": ["Chihuahua", "Yorkshire terrier", "golden retriever", "German shepherd"],
    "insect": ["ladybug", "fly", "bee", "grasshopper", "monarch"],
    "edible fruit": ["orange", "banana", "pomegranate"],
    "public transport": ["bullet train", "school bus", "trolleybus"],
    "fish": ["goldfish"],
    "proboscidean": ["African elephant"],
    "pot": ["teapot"],
    "tower": ["beacon"],
}
OTHERS = ["sock", "umbrella", "pizza", "barn", "candle", "sunglasses", "organ", "lifeboat", "alp", "desk"]
COLLAGES, TILES, TILE = {"train": 600, "validation": 150, "test": 200}, 3, 112


class Scenes(NamedTuple):
    pictures: list
    classes: np.ndarray
    masks: list  # for each picture, {name: (32, 32) booleans: the patches that show any of it}


def kitchens(folder, split):
    "One split of a rendered folder."
    files = [example_files(folder, split, n) for n in range(load_manifest(folder).counts[split])]
    scenes, masks = [read_scene(own.scene)[0] for own in files], []
    for own, scene in zip(files, scenes, strict=True):
        items, names = np.asarray(Image.open(own.mask)), np.array(["", *(item.name for item in scene.items)])
        patches = names[items].reshape(32, len(items) // 32, 32, -1)
        masks.append({name: (patches == name).any((1, 3)) for name in names[np.unique(items)]})
    return Scenes([own.image for own in files], np.array([scene.recipe for scene in scenes]), masks)


def collages(dataset, split):
    "Grids of 3 x 3 pictures. Each parent is in 3 of 10, with one or two kinds. Other classes fill the rest."
    rng, source = np.random.default_rng([*COLLAGES].index(split)), dataset.splits[split]
    names, pictures, masks = np.array(dataset.classes)[source.labels], [], []
    tile_of = (np.arange(32) * TILES // 32)[:, None] * TILES + np.arange(32) * TILES // 32
    for _ in range(COLLAGES[split]):
        families = [kinds for kinds in WORDNET.values() if rng.random() < 0.3]
        shown = [name for kinds in families for name in rng.permutation(kinds)[: rng.integers(1, 3)]]
        shown = rng.permutation([*shown, *rng.choice(OTHERS, TILES**2)][: TILES**2])
        pictures.append(picture := Image.new("RGB", (TILES * TILE,) * 2))
        for place, name in enumerate(shown):
            tile = source.images[rng.choice(np.flatnonzero(names == name))].convert("RGB")
            picture.paste(tile.resize((TILE, TILE)), (place % TILES * TILE, place // TILES * TILE))
        masks.append({name: shown[tile_of] == name for name in shown})
    has = [[any(name in own for name in WORDNET[parent]) for parent in ("dog", "insect")] for own in masks]
    return Scenes(pictures, np.array(has) @ [1, 2], masks)


def truth(scenes, tree):
    "Which pictures show each concept of `tree`, by its name."
    table = pd.DataFrame([{name: name in own for name in tree.names} for own in scenes.masks])
    for column in tree.sub_concepts:
        table[tree.names[tree.side_of(column).concept]] |= table[tree.names[column]]
    return table


def aucs(probs, table, parent, children):
    "(found, true children), among the pictures that have the parent."
    found = probs.loc[table[parent], probs.columns.str.startswith(f"{parent}/")]
    scores = (
        pairwise_aucs(found.to_numpy(), table.loc[table[parent], children].to_numpy()) if found.size else []
    )
    return pd.DataFrame(np.reshape(scores, (-1, len(children))), found.columns, children)


def is_on_mask(model, row, path, mask):
    "Whether the middle patch of the child's strongest region shows the true child."
    cells = hottest(heat_map(model.state_, row, model.hierarchy_.index(path)))
    return mask[*cells[np.linalg.norm(cells - cells.mean(0), axis=1).argmin()]]


def draw_things(model, features, pictures, path):
    "The test picture with the most children of which the model is sure, and a box around each likely one."
    probs = model.predict_concepts(features).iloc[:, model.hierarchy_.n_top :]
    found, row = probs > 0.5, (probs > 0.98).sum(axis=1).argmax()
    pen = ImageDraw.Draw(room := Image.open(pictures[row]).convert("RGB").resize((896, 896)))
    for child in found.columns[found.iloc[row]]:
        cells = hottest(heat_map(model.state_, features[row], model.hierarchy_.index(child)))[:, ::-1]
        (left, top), (right, bottom) = 28 * cells.min(0), 28 * (cells.max(0) + 1)
        pen.rectangle([left, top, right, bottom], outline="white", width=3)
        style = {
            "font": ImageFont.load_default(19),
            "stroke_width": 3,
            "stroke_fill": "black",
            "anchor": "md",
        }
        pen.text((np.clip((left + right) / 2, 60, 836), max(24, top - 2)), child, "white", **style)
    room.save(path, quality=85)


def trial(tree, train, test, features, seed, figure=None):
    tables, tops = [truth(scenes, tree) for scenes in (train, test)], list(tree.names[: tree.n_top])
    start = time.process_time()
    model = HiCEMClassifier(random_state=seed).fit(features[0], train.classes, concepts=tables[0][tops])
    scores = {"core seconds": time.process_time() - start, "accuracy": model.score(features[1], test.classes)}
    if figure and model.state_.of_scenes:
        draw_things(model, features[1], test.pictures, figure)
    probs, hits = [model.predict_concepts(own) for own in features], []
    scores |= {"parents": {}, "children of one kind": {}}
    for top, parent in enumerate(tops):
        count = len(model.hierarchy_.below(top))
        if len(children := [tree.names[column] for column in tree.below(top)]) < 2:
            scores["children of one kind"][parent] = count
            continue
        taught, tested = (aucs(*pair, parent, children) for pair in zip(probs, tables, strict=True))
        pairs = linear_sum_assignment(taught, maximize=True)
        auc = (tested.to_numpy()[pairs].sum() + 0.5 * (len(children) - len(pairs[0]))) / len(children)
        scores["parents"][parent] = {"auc": float(auc), "found": count, "true": len(children)}
        for path, name in zip(taught.index[pairs[0]], taught.columns[pairs[1]], strict=True):
            for row in np.flatnonzero(tables[1][name] & model.state_.of_scenes):
                hit = is_on_mask(model, features[1][row], path, test.masks[row][name])
                hits.append({"true child present": hit, "both": hit if probs[1][path][row] > 0.5 else None})
    return scores | {"on the mask": pd.DataFrame(hits, dtype=float).mean().to_dict()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=["kitchens", "collages"])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--kitchens", type=Path, help="a folder that was rendered at 448 px")
    parser.add_argument("--data-dir", default=os.environ.get("HICEM_DATA", "."), help="holds imagenet/")
    parser.add_argument("--figure", type=Path, help="where to draw what seed 0 finds in a kitchen")
    options = parser.parse_args()
    if options.dataset == "kitchens":
        splits = "train", options.split.replace("validation", "val")
        tree, (train, test) = HIERARCHY, (kitchens(options.kitchens, split) for split in splits)
        encoders = {
            "scenes": PatchEncoder(exact=True),
            "class token": ImageEncoder(dinov2("small", 448), whole=True, exact=True),
        }
    else:
        dataset = imagenet(Path(options.data_dir) / "imagenet", allow_partial=True)
        tree = Hierarchy(Concept(*family) for family in WORDNET.items())
        train, test = (collages(dataset, split) for split in ("train", options.split))
        encoders = {"scenes": PatchEncoder(dinov2_patches(TILES * TILE), exact=True)}
    record = {"sizes": {"train": len(train.masks), options.split: len(test.masks)}, "seeds": options.seeds}
    for name, encoder in encoders.items():
        features = [encoder.transform(scenes.pictures) for scenes in (train, test)]
        trials = [trial(tree, train, test, features, s, None if s else options.figure) for s in options.seeds]
        record[name] = {"backbone": encoder.backbone_.name, "trials": trials}
        print(name, pd.json_normalize(trials).T.round(3).to_string(), sep="\n")
    if (options.seeds, options.split) == (SEEDS, "test"):
        path = ROOT / "data" / "benchmarks" / "scenes" / f"{options.dataset}.json"
        save_json(path, "benchmark", record | {"versions": library_versions()})


if __name__ == "__main__":
    main()
