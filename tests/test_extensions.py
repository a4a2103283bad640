"""A backbone, a dataset, a splitter and a method, added from a file outside the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from torch import nn

import hicem
from hicem.backbones import registry
from hicem.cli.main import main
from hicem.paper.names import project_root
from hicem.paper.records import load_results
from hicem.paper.run import extensions
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.show.curves import curves_figure
from hicem.splitting.registry import SPLITTERS

FILE = Path(__file__).parent / "fixtures" / "synthetic_extensions.py"
DATASET, SPLITTER = "Swatches & $5 dyes_", "HiCEM + Concept Splitting (two-means)"


@pytest.fixture(autouse=True)
def forget_registrations():
    registries = [registry.BACKBONES, SPLITTERS, extensions._datasets, extensions._methods]
    before = [*map(dict, registries)]
    yield
    for now, then in zip(registries, before, strict=True):
        now.clear()
        now.update(then)


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    "The folder of a run made as a user makes it, from a copy of the file."
    folder = tmp_path_factory.mktemp("outside")
    options = dict(profile="smoke", seeds="0", device="cpu", datasets=f"SHAPES,{DATASET}")
    options |= dict(extensions=shutil.copy(FILE, folder), output_dir=folder)
    words = [word for name, value in options.items() for word in ("-r", name, str(value))]
    notebooks = project_root() / "nbs" / "05_tables.ipynb", folder / "out.ipynb"
    done = subprocess.run([sys.executable, "-m", "papermill", *notebooks, *words], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return folder


def test_the_datasets_column_and_the_methods_rows_are_in_the_tables(reproduced):
    results = pd.read_csv(reproduced / "results.csv").set_index(["table", "method", "dataset"])["mean"]
    assert results[3, "Nearest neighbours", DATASET] == 1  # four colours that lie far apart
    for dataset in ("SHAPES", DATASET):
        rows = [(1, SPLITTER), (3, SPLITTER), (3, "CBM"), (3, "Nearest neighbours"), (4, "CEM, no RandInt")]
        assert all(results[table, method, dataset] > 0 for table, method in rows)
    assert results[1, SPLITTER, DATASET] > 0.9
    assert "Nearest neighbours" not in results[1].index.get_level_values("method")  # it has no such metric

    lines = (reproduced / "figures" / "table_03.md").read_text().splitlines()
    assert lines[2].endswith(r"| Swatches \& \$5 dyes\_ |")
    assert any(line.startswith("| Nearest neighbours |") and line.endswith("| 1.000 |") for line in lines)
    assert "mean colour" in lines[-1]
    assert DATASET in pd.read_csv(reproduced / "figures" / "headline.csv").Dataset.values


def test_they_are_in_the_curves_too(reproduced):
    (panel,) = (a for a in curves_figure(load_results(reproduced), 4).axes if "Swatches" in a.get_title())
    assert SPLITTER in panel.get_legend_handles_labels()[1]


def pending(file, folder):
    methods = "cem,two-means,nearest neighbours"
    plan = make_plan(make_request("smoke", DATASET, 0, methods, "cpu", output_dir=folder, extensions=file))
    return plan, [job.method for job in plan.jobs if not job.finished]


def test_their_work_is_reused_until_their_code_or_settings_change(tmp_path):
    file = Path(shutil.copy(FILE, tmp_path))
    file.write_text(FILE.read_text().replace('backbone="mean colour"', 'backbone="pixels"'))
    run_plan(pending(file, tmp_path)[0])
    assert pending(file, tmp_path)[1] == []
    file.write_text(file.read_text().replace("Classifier()", "Classifier(1)"))
    assert pending(file, tmp_path)[1] == ["Nearest neighbours"]
    file.write_text(file.read_text().replace("KMeans(2)", "KMeans(3)"))
    assert pending(file, tmp_path)[1] == [SPLITTER, "Nearest neighbours"]


def test_a_dataset_without_a_bank_runs_what_needs_none(tmp_path):
    shade = np.arange(200) % 4
    images = [np.full((4, 4), 60 * s + n % 9) for n, s in enumerate(shade)]
    hicem.register_dataset(hicem.image_dataset("Greys", images, shade, {"light/pale": shade > 1}), "pixels")
    hicem.register_splitter("sae-2", hicem.splitting.BatchTopKSAE(4, 1))
    results = run_plan(make_plan(make_request("smoke", "Greys", 0, device="cpu", output_dir=tmp_path)))
    rows = ["Black box", "CBM", "CEM", "HiCEM + Concept Splitting"]
    assert {r.method for r in results.records} == {*rows, *(f"{row} (as released)" for row in rows)}
    assert "no concept bank" in results.reason("Greys", "HiCEM + Concept Splitting (sae-2)")


def test_the_short_schedule_does_not_starve_a_small_dataset(tmp_path):
    rng, kind = np.random.default_rng(0), np.arange(300) % 10
    codes = rng.permutation(np.unpackbits(np.arange(32, dtype=np.uint8)[:, None], axis=1)[:, 3:])[:10]
    images = [np.uint8(100 * np.tile(codes[k], (5, 1)) + rng.integers(50, size=(5, 5))) for k in kind]
    concepts = {f"stripe {n}": codes[kind, n] for n in range(5)}  # which decide the class
    hicem.register_dataset(hicem.image_dataset("Stripes", images, kind, concepts), "pixels")
    results = run_plan(make_plan(make_request("quick", "Stripes", 0, "cbm", "cpu", output_dir=tmp_path)))
    assert results.summary("Stripes", "CBM", "task_accuracy").mean > 0.9


def test_the_command_line_takes_the_backbone_and_the_splitter(tmp_path):
    shade = np.arange(120) % 4
    for row, value in enumerate(shade):
        Image.new("RGB", (8, 8), (80 * value, row % 7, 0)).save(tmp_path / f"{row}.png")
    table = pd.DataFrame({"image": [f"{row}.png" for row in range(120)], "kind": shade, "light": shade > 1})
    table.to_csv(tmp_path / "labels.csv", index=False)

    def command(*words):
        return CliRunner().invoke(main, [*map(str, words), "--cache", str(tmp_path / "cache")])

    fit = "fit", tmp_path / "labels.csv", "--target", "kind", "--out", tmp_path / "model", "--max-epochs", 20
    fit += "--backbone", "mean colour", "--method", "two-means"
    assert command(*fit).exit_code == 2
    assert command("--extensions", FILE, *fit).exit_code == 0
    assert hicem.load(tmp_path / "model").hierarchy_.paths == ("light", "light/1", "light/2")

    del registry.BACKBONES["mean colour"]
    predict = "predict", tmp_path / "model", tmp_path / "3.png"
    assert "--extensions" in command(*predict).stderr
    assert command("--extensions", FILE, *predict).stdout.splitlines()[1].split(",")[1] == "3"


def test_a_registered_backbone_is_known_by_its_weights_and_layers():
    def identity(build):
        hicem.register_backbone("synthetic", build, 4)
        return registry.named_backbone("synthetic").identity

    network = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(48, 2).bfloat16())
    before = identity(lambda: network)
    assert identity(lambda: network) == before != identity(lambda: nn.Sequential(*network, nn.ReLU()))
    network[2].bias.data += 1
    assert identity(lambda: network) != before


GREYS = "Greys", [np.full((2, 2), n) for n in range(10)], np.arange(10) % 2
ODD = {"odd": np.arange(10) % 2}


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: hicem.register_backbone("clip", nn.Flatten), "built-in"),
        (lambda: hicem.register_backbone("mine", nn.Flatten()), "build must"),
        (
            lambda: (
                hicem.register_backbone("maps", nn.Identity, 2)
                or hicem.ImageEncoder("maps").transform(GREYS[1])
            ),
            "Flatten",
        ),
        (lambda: hicem.register_method("black-box", print), "Black box"),
        (lambda: hicem.register_dataset(hicem.image_dataset("cub", *GREYS[1:], ODD)), "CUB"),
        (lambda: hicem.register_dataset(hicem.image_dataset(*GREYS, ODD), "dino"), "backbone 'dino'"),
        (lambda: hicem.register_dataset(hicem.image_dataset(*GREYS, ODD), epochs=3), "epochs"),
        (lambda: hicem.image_dataset(*GREYS, {"odd": [0, 1]}), "'concepts': 2"),
        (lambda: hicem.image_dataset(*GREYS, {"odd": [0] * 9 + [None]}), "'odd' in row 9"),
        (lambda: hicem.image_dataset(*GREYS, ODD, hicem.Hierarchy(["even"])), "'even'"),
        (lambda: hicem.image_dataset(*GREYS, ODD, split=["train", "val"] * 5), "'val'"),
        (lambda: hicem.image_dataset(*GREYS[:2], [None] + [1] * 9, ODD), "row 0"),
        (lambda: make_request(extensions="absent.py"), "absent.py"),
    ],
)
def test_a_mistake_is_named_at_once(call, named):
    with pytest.raises((ValueError, TypeError), match=named):
        call()


OUTSIDE = """
from functools import partial
import timm, torch, hicem
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from synthetic_neighbour import POOLING

@torch.no_grad()
def decorated(trial, k=1):
    return {"task_accuracy": 0.5}

class Callable:
    def __call__(self, trial): ...

hicem.register_method("decorated", decorated)
hicem.register_method("partial", partial(decorated, k={"a", "b", "c"}))
hicem.register_method("instance", Callable())
hicem.register_splitter("piped", make_pipeline(FunctionTransformer(lambda x: x), KMeans(3)))
options = dict(img_size=32, depth=1, num_classes=0, global_pool=POOLING)
hicem.register_backbone("vit", lambda: timm.create_model("vit_tiny_patch16_224", **options), 32)
"""
KEYS = """
import sys
from hicem.backbones.registry import named_backbone
from hicem.paper.run.parameters import make_request
print(*(r.code for r in make_request(extensions=sys.argv[1]).added.values()), named_backbone("vit").identity)
"""


def test_any_kind_of_callable_keeps_its_key_between_processes_until_it_is_edited(tmp_path):
    def keys(source, pooling):
        (tmp_path / "outside.py").write_text(source)
        (tmp_path / "synthetic_neighbour.py").write_text(f"POOLING = {pooling!r}")
        command = [sys.executable, "-B", "-c", KEYS, tmp_path / "outside.py"]
        return subprocess.check_output(command, text=True).split()

    first = keys(OUTSIDE, "avg")
    assert len(set(first)) == 5 and keys(OUTSIDE, "avg") == first
    assert not set(keys(OUTSIDE.replace("0.5", "0.6"), "max")) & set(first)


def test_a_registered_backbone_reaches_joblibs_workers(tmp_path):
    hicem.register_backbone("synthetic", lambda: nn.Flatten(), 2)
    images, is_light = [np.full((2, 2), 10 * n) for n in range(20)], np.arange(20) >= 10
    pipeline = make_pipeline(hicem.ImageEncoder("synthetic", cache=tmp_path), LogisticRegression())
    assert cross_val_score(pipeline, images, is_light, n_jobs=2).mean() > 0.8


def test_a_dataset_of_twelve_bit_pictures_keeps_their_range():
    images = [Image.fromarray(np.full((4, 4), 100 + 130 * n, np.uint16)) for n in range(30)]
    dataset = hicem.image_dataset("Deep", images, np.arange(30) % 2, {"bright": np.arange(30) > 14})
    assert max(np.asarray(image).max() for image in dataset.train.images) > 200
