"""A stage's version must rise whenever its output does, and nothing else may outdate a cache.

After raising a number in `STAGE_VERSIONS`, run this file as a script. It records the output of each version
that has none yet, and never replaces one.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.cluster import KMeans
from timm import create_model
from transformers import Dinov2Config, Dinov2Model

import hicem
from hicem.backbones.clip import CLIP_REPOSITORIES, clip
from hicem.backbones.dinov2 import dinov2
from hicem.backbones.resnet import resnet18
from hicem.backbones.stored import StoredFeatures
from hicem.datasets.base import Sizes
from hicem.datasets.mnist_add import Digits, Pools, mnist_add
from hicem.datasets.photos import file_images
from hicem.datasets.shapes import shapes
from hicem.estimator.discovery import split_concepts
from hicem.models.label_free import TeacherScores, fit_label_free
from hicem.models.post_hoc import add_residual, fit_learned_pcbm, fit_pcbm
from hicem.paper.names import Method
from hicem.paper.run.discovery import discover_with
from hicem.paper.run.experiments import Experiment
from hicem.paper.run.methods import RECIPES
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.run.stages import Trial, Workspace
from hicem.splitting import BatchTopKSAE
from hicem.splitting.candidates import split_side
from hicem.splitting.turtle import cluster_side
from hicem.support import provenance
from hicem.support.image_files import open_image
from hicem.support.provenance import STAGE_VERSIONS
from hicem.training import TrainingSettings

RECORDED = Path(__file__).parent / "fixtures" / "stage_outputs.json"


def pattern(*shape):
    "Numbers that look random, and that no library's generator can change."
    return np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape)


KIND = np.arange(240) % 4  # two of them are "on", and are its bank
FEATURES = (3 * np.eye(4, 8)[KIND] + 0.3 * pattern(240, 8)).astype(np.float32)
ON, BANK = (KIND < 2)[:, None], np.eye(4, dtype=bool)[KIND, :2]
PICTURE = Image.fromarray((127 + 127 * pattern(40, 56, 3)).astype(np.uint8))


def synthetic_trial(folder):
    tree, images = hicem.Hierarchy([hicem.Concept("on", ["0", "1"])]), [PICTURE] * 240
    table = dict(zip(tree.paths, np.hstack([ON, BANK]).T, strict=True))
    parts = np.repeat(["train", "validation", "test"], [160, 40, 40])
    dataset = hicem.image_dataset("synthetic", images, KIND, table, tree, parts)
    view = StoredFeatures("synthetic", "synthetic", lambda split: FEATURES[parts == split])
    training = TrainingSettings(8, 40, 0.01, balance_classes=True, balance_concepts=True)
    splitting = dict(dict_size=8, k=2, epochs=3), dict(max_clusters=2, iterations=20)
    experiment = Experiment("synthetic", lambda _: dataset, {}, {}, 0.5, training, *splitting)
    return Trial(
        Workspace(experiment, dataset, {"main": view, "second": view}, folder, torch.device("cpu")), 0
    )


def store(network, folder, name, config_name=None, config=None):
    folder.mkdir(parents=True)
    for weight in network.parameters():
        weight.data = torch.tensor(0.1 * pattern(*weight.shape), dtype=torch.float32)
    save_file(network.state_dict(), folder / name)
    if config_name:
        (folder / config_name).write_text(json.dumps(config))


def synthetic_clip(folder):
    from open_clip import CLIP

    vision = dict(image_size=8, patch_size=4, width=8, head_width=4, layers=1)
    config = dict(embed_dim=8, vision_cfg=vision, text_cfg=dict(width=8, heads=2, layers=1))
    files = "open_clip_model.safetensors", "open_clip_config.json"
    store(CLIP(**config), folder / CLIP_REPOSITORIES["ViT-L/14"], *files, {"model_cfg": config})
    return clip("ViT-L/14", folder)


def encoding(folder):
    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    files = "model.safetensors", "config.json"
    store(Dinov2Model(config), folder / "facebook/dinov2-small", *files, config.to_dict())
    store(create_model("resnet18"), folder / "timm/resnet18.a1_in1k", "model.safetensors")
    fast = synthetic_clip(folder), dinov2("small", 28, folder), resnet18(2, 2, 32, folder)
    exact = [replace(backbone, tolerates_bfloat16=False) for backbone in fast]  # a precision has its own key
    backbones = "pixels", *exact
    return [
        hicem.ImageEncoder(b, cache=False, device="cpu", whole=False).transform([PICTURE]) for b in backbones
    ]


def decoding(folder):
    turned = Image.Exif()
    turned[0x0112] = 6
    PICTURE.save(folder / "turned.png", exif=turned)
    Image.merge("RGBA", [*PICTURE.split(), PICTURE.convert("L")]).save(folder / "clear.png")
    Image.fromarray(np.asarray(PICTURE)[..., 0].astype(np.uint16) * 200).save(folder / "deep.png")
    names = ["turned.png", "clear.png", "deep.png"]
    return [*(open_image(folder / name) for name in names), *file_images(folder, names)]


def drawn_digits(folder):
    digits = Digits((127 + 127 * pattern(7, 28, 28)).astype(np.uint8), np.arange(7))
    return [*mnist_add(Pools("synthetic", (digits,) * 3), Sizes(2, 1, 1)).train.images]


def training(folder):
    trial = synthetic_trial(folder)
    tree, test = trial.workspace.dataset.hierarchy, trial.workspace.features()["test"]
    models = trial.fit(hicem.CBM), trial.fit(hicem.CEM), trial.fit(hicem.HiCEM, tree, BANK[:160])
    return [output.detach() for model in models for output in model(test)]


def selection(folder):
    trial = synthetic_trial(folder)
    tree = split_concepts(trial.fit(hicem.CEM), FEATURES, ON.astype(np.float32), device="cpu")
    return [np.nan_to_num(tree.labels, nan=-1)]


def label_free(folder):
    scores = TeacherScores(FEATURES, 0.3 + 0.1 * FEATURES[:, :4])
    return [fit_label_free(scores, scores, KIND, 4, seed=0, device="cpu").logits(FEATURES)]


def post_hoc(folder):
    plain = fit_pcbm(FEATURES, KIND, 4, np.eye(4, 8, dtype=np.float32), seed=0)
    hybrid = add_residual(plain, FEATURES, KIND, seed=0, device="cpu")
    return [model.logits(FEATURES) for model in (plain, hybrid, fit_learned_pcbm(FEATURES, KIND, 4, ON))]


# A new row makes no old record stale, so the list is fixed. The other twins share these rows' code.
RECORDED_METHODS = [Method.CEM, Method.HICEM, Method.UNTRAINED, Method.PARENT, Method.FLAT, Method.CONTROL]
RECORDED_METHODS += [Method.CBM, Method.BLACK_BOX, Method.LEARNED_PCBM, Method.ONE_HOT, Method.CLUSTERING]
RECORDED_METHODS += [Method.HICEM_RELEASED, Method.OURS]


def records(folder):
    trial = synthetic_trial(folder)
    outcomes = [RECIPES[m].run(trial) for m in RECORDED_METHODS]
    return [np.hstack([*(v or 0 for v in o.metrics.values()), *o.curves.values()]) for o in outcomes]


PROBES = {
    "mnist-add": drawn_digits,
    "shapes": lambda folder: [*shapes(Sizes(4, 1, 1)).train.images],
    "decoding": decoding,
    "encoding": encoding,
    "text": lambda folder: [synthetic_clip(folder).encode_text(["a bird", "a red bird"], device="cpu")],
    "training": training,
    "sae": lambda folder: [
        split_side(
            BatchTopKSAE(32, 1, 10, learning_rate=0.01, random_state=0, device="cpu"), FEATURES, KIND < 3
        ).activations.toarray()
    ],
    "clustering": lambda folder: [
        cluster_side(
            [FEATURES, FEATURES[:, :4]], KIND < 3, max_clusters=3, iterations=50, device="cpu"
        ).activations.toarray()
    ],
    "matching": lambda folder: discover_with(synthetic_trial(folder), KMeans(2), "synthetic")[1:],
    "selection": selection,
    "label-free": label_free,
    "post-hoc": post_hoc,
    "record": records,
}


def sketch(stage, folder):
    "For each of the stage's outputs: its size, its length, and its parts along three fixed directions."
    rows = []
    for output in PROBES[stage](folder):
        values = np.asarray(output).astype(float).ravel()
        length = np.linalg.norm(values)
        rows.append([len(values), np.log(length), *(pattern(3, len(values)) @ values / length)])
    return np.round(rows, 6)


def changed(stage, folder):
    now, then = sketch(stage, folder), json.loads(RECORDED.read_text())[f"{stage} {STAGE_VERSIONS[stage]}"]
    # Processors round differently, so this is the least change that is noticed.
    return now.shape != np.shape(then) or not np.allclose(now, then, rtol=0, atol=1e-3)


@pytest.mark.parametrize("stage", STAGE_VERSIONS)
def test_a_stage_whose_output_changed_has_a_new_version(stage, tmp_path):
    assert not changed(stage, tmp_path), f"Raise STAGE_VERSIONS[{stage!r}], and run python {__file__}"


def test_a_change_to_training_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("hicem.models.hicem.SHARPNESS", 20)
    assert changed("training", tmp_path)


def smoke_plan(folder):
    return make_plan(make_request("smoke", "SHAPES", 0, "cbm,hicem", "cpu", output_dir=folder))


def cached(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("cache/**/*.safetensors")}


@pytest.fixture
def finished(tmp_path):
    run_plan(smoke_plan(tmp_path / "run"))
    return tmp_path / "run"


def test_a_new_version_computes_that_stage_again_and_no_earlier_one(finished, monkeypatch):
    before = cached(finished)
    monkeypatch.setitem(STAGE_VERSIONS, "sae", 1000)
    run_plan(plan := smoke_plan(finished))
    sides = {plan.jobs[0].workspace.dataset.hierarchy.side_of(column) for column in range(5, 17)}
    assert before.items() <= cached(finished).items() and len(cached(finished)) == len(before) + len(sides)


def test_upgrading_a_library_recomputes_nothing(finished, monkeypatch):
    monkeypatch.setattr(provenance, "_installed", lambda name: "1000.0")
    jobs = smoke_plan(finished).jobs
    assert jobs[0].setup["versions"]["scipy"] == "1000.0" != jobs[0].finished.setup["versions"]["scipy"]


def test_moving_a_module_recomputes_nothing(finished, tmp_path):
    before, package = cached(finished), tmp_path / "moved" / "hicem"
    shutil.copytree(Path(hicem.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "models" / "flat.py").rename(package / "models" / "elsewhere.py")
    for module in package.rglob("*.py"):
        module.write_text(module.read_text("utf-8").replace(".flat import", ".elsewhere import"), "utf-8")
    program = f"""
from hicem.models.elsewhere import CEM
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
request = make_request("smoke", "SHAPES", 0, "cbm,hicem", "cpu", output_dir={str(finished)!r})
for job in make_plan(request).jobs:
    assert job.finished and job.run().metrics == job.finished.metrics
"""
    subprocess.run([sys.executable, "-c", program], cwd=package.parent, check=True)
    assert cached(finished) == before


if __name__ == "__main__":
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for stage, version in STAGE_VERSIONS.items():
        if (key := f"{stage} {version}") not in recorded:
            with TemporaryDirectory() as scratch:
                recorded[key] = sketch(stage, Path(scratch)).tolist()
    lines = [f"{json.dumps(key)}: {json.dumps(rows)}" for key, rows in recorded.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
