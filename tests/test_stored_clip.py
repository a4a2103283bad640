"""Experiments on stored features, with synthetic shards: small datasets, encoded by stand-in models."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from tiny_clip import CAPTIONS, write_tiny_models

from hicem.datasets.base import Sizes
from hicem.datasets.mnist_add import bundled_digits, mnist_add
from hicem.datasets.shapes import shapes
from hicem.paper.names import Method
from hicem.paper.run import shards, stored_clip
from hicem.paper.run.baselines import embedded_text
from hicem.paper.run.encode import drawing_of, encoders, store_features
from hicem.paper.run.experiments import Sources
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.run.stored_clip import on_stored_clip
from hicem.paper.show.illustrations import examples_figure
from hicem.support.downloads import MissingData
from hicem.support.storage import load_arrays, save_arrays

SIZES = Sizes(300, 40, 60)
DATASETS = {"SHAPES": shapes(SIZES), "MNIST-ADD": mnist_add(bundled_digits(), SIZES)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    "A folder with stand-in weights, and the features that they give."
    folder = tmp_path_factory.mktemp("synthetic")
    write_tiny_models(folder / "models")
    (folder / "20k.txt").write_text("\n".join(CAPTIONS))
    for name, dataset in DATASETS.items():
        own = folder / "data" / "features" / name.lower()
        store_features(drawing_of(dataset), encoders(name, Sources(folder)), own, SIZES)
    return folder


@pytest.fixture(autouse=True)
def synthetic_shards(root, monkeypatch):
    monkeypatch.setattr(shards, "project_root", lambda: root)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)


def plan_for(name, methods, data, output, sizes=SIZES, **changes):
    request = make_request("paper", name, 0, methods, "cpu", data, output)
    experiment = on_stored_clip(*request.profile.experiments, sizes, names=True)
    training = replace(experiment.training, max_epochs=15, learning_rate=0.02)
    small = {
        "sae": {"dict_size": 32, "k": 4, "epochs": 2},
        "clustering": {"max_clusters": 3, "iterations": 5},
    }
    experiments = (replace(experiment, training=training, **small | changes),)
    sources = replace(request.sources, download_weights=False)
    return make_plan(
        replace(request, profile=replace(request.profile, experiments=experiments), sources=sources)
    )


@pytest.mark.parametrize("name", DATASETS)
def test_the_first_stored_examples_have_the_datasets_own_labels(name, tmp_path):
    fewer = Sizes(260, 10, 60)
    stored = plan_for(name, "cem", tmp_path, tmp_path, fewer).jobs[0].workspace.dataset
    assert stored.classes == DATASETS[name].classes
    for ours, theirs, size in zip(stored.splits.values(), DATASETS[name].splits.values(), fewer, strict=True):
        for part in ("labels", "concepts", "bank"):
            assert np.array_equal(getattr(ours, part), getattr(theirs, part)[:size])


def test_without_weights_the_text_baselines_get_what_the_images_would_give(root, tmp_path):
    plan = plan_for("SHAPES", "lf_cbm,pcbm_h,clustering,hicem", tmp_path, tmp_path / "stored")
    stored = run_plan(plan)
    assert len(stored.records) == 4 and "named_by" not in stored.of("SHAPES", Method.HICEM)[0].setup
    live = {role: lambda _, found=found: found for role, found in encoders("SHAPES", Sources(root)).items()}
    afresh = plan_for("SHAPES", "lf_cbm", root, tmp_path / "live", backbones=live)
    (ours,), (theirs,) = stored.of("SHAPES", Method.LF_CBM), run_plan(afresh).records
    assert not ours.failure and ours.metrics == pytest.approx(theirs.metrics, abs=0.05)
    # The Post-hoc CBMs' SGD turns a rounding into points of accuracy, so we compare what they are given.
    given = [
        [embedded_text(space, "main", space.phrases.post_hoc), *space.raw_features("main").values()]
        for space in (plan.jobs[0].workspace, afresh.jobs[0].workspace)
    ]
    for kept, fresh in zip(*given, strict=True):
        assert np.linalg.norm(kept - fresh) < 0.002 * np.linalg.norm(fresh)


def test_with_weights_the_sub_concepts_are_named(root, tmp_path):
    (record,) = run_plan(plan_for("SHAPES", "hicem", root, tmp_path)).records
    assert record.sub_concepts and all(set(entry["names"]) <= set(CAPTIONS) for entry in record.sub_concepts)


def test_a_run_needs_no_file_but_the_shards_and_seeks_no_weights_that_it_cannot_use(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_clip, "clip", lambda *_, **__: pytest.fail("There are no words to encode."))
    plan = plan_for("MNIST-ADD", "pcbm,hicem", tmp_path, tmp_path)
    results, (missing,) = run_plan(plan), plan.missing
    assert "20k.txt" in missing and len(results.records) == 2
    path = results.of("MNIST-ADD", Method.HICEM)[0].sub_concepts[0]["path"]
    (text,) = examples_figure(results, plan.jobs[0].workspace.dataset, path).texts
    assert "needs MNIST" in text.get_text()


def test_missing_or_foreign_shards_are_named_and_never_replaced(root, tmp_path, monkeypatch):
    shutil.copytree(root / "data", tmp_path / "data")
    monkeypatch.setattr(shards, "project_root", lambda: tmp_path)
    path = shards.features_folder("SHAPES") / "test_000000.safetensors"
    arrays, header = load_arrays(path, "features")
    save_arrays(path, "features", arrays, header | {"origin": header["origin"] | {"precision": "float8"}})
    with pytest.raises(ValueError, match=r"test_000000.* other precision"):
        plan_for("SHAPES", "cem", root, tmp_path)
    path.unlink()
    with pytest.raises(MissingData, match=r"test_000000.*paper\.run\.encode"):
        plan_for("SHAPES", "cem", root, tmp_path)
