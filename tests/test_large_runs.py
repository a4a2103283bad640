"""What keeps a run on a large dataset within memory and free of repeated work, shown on small ones."""

import errno
import os
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hicem.datasets.base import Sizes
from hicem.datasets.shapes import shapes
from hicem.hierarchy import top_level
from hicem.models.flat import CEM
from hicem.paper.run import plan, stages, without_bank
from hicem.paper.run.discovery import cem_sides
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.run.stages import Trial
from hicem.paper.show import diagnostics
from hicem.support import storage
from hicem.support.archives import unpack
from hicem.training import predict

DATASET = shapes(Sizes(150, 30, 40))


def request_for(folder, methods="hicem", **changes):
    request = make_request("smoke", "SHAPES", 0, methods, "cpu", output_dir=folder)
    experiment = replace(request.profile.experiments[0], **{"load": lambda _: DATASET} | changes)
    return replace(request, profile=replace(request.profile, experiments=(experiment,)))


def run(*arguments, **options):
    return run_plan(make_plan(request_for(*arguments, **options)))


def test_mapped_arrays_give_the_same_records_and_leave_no_file(tmp_path, monkeypatch):
    expected, mapped, memmap = run(tmp_path / "memory"), set(), np.memmap
    monkeypatch.setattr(storage, "MAPPED_BYTES", 1)
    monkeypatch.setattr(np, "memmap", lambda *a, shape: mapped.add(shape) or memmap(*a, shape=shape))
    assert run(tmp_path / "mapped") == expected
    assert {(150, 192), (150, 5), (5, 150, 16)} <= mapped  # features, concept labels, embeddings
    names = [sorted(path.name for path in (tmp_path / name).rglob("*")) for name in ("memory", "mapped")]
    assert names[0] == names[1]


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="room cannot be reserved here")
def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(OSError, match=r"Cannot keep 4\.0 GB .*No space left.*Make room"):
        storage.scratch_array((10**6, 1000), np.float32, tmp_path)


def test_embeddings_gathered_in_blocks_are_those_of_predict(tmp_path):
    trial = Trial(make_plan(request_for(tmp_path)).jobs[0].workspace, 0)
    cem, side = trial.fit(CEM), DATASET.hierarchy.side_of(len(DATASET.hierarchy) - 1)
    inputs = trial.workspace.features()["train"] = torch.randn(9000, 192)
    (embeddings,), members = cem_sides(trial)(side)
    expected = predict(cem, inputs)
    assert np.array_equal(embeddings, expected.embeddings[:, side.concept])
    assert np.array_equal(members, (expected.concept_probs[:, side.concept] > 0.5) == side.positive)


def test_without_a_bank_a_sample_is_split_and_every_example_is_labelled(tmp_path, monkeypatch):
    whole, trained, train = shapes(Sizes(700, 30, 30)), [], stages.train
    coarse = {name: replace(split, bank=split.bank[:, :0]) for name, split in whole.splits.items()}
    synthetic = replace(whole, name="ImageNet", hierarchy=top_level(whole.hierarchy), **coarse)
    sample, truth = np.isin(np.arange(700), np.random.default_rng(0).permutation(700)[:400]), whole.train.bank

    def true_children(cem, features, provided, **options):
        return SimpleNamespace(hierarchy=whole.hierarchy, labels=np.hstack([provided, truth[sample]]))

    monkeypatch.setattr(without_bank, "split_concepts", true_children)
    for module in (without_bank, diagnostics):
        monkeypatch.setattr(module, "MAX_SAMPLE", 400)
    monkeypatch.setattr(stages, "train", lambda *a, **k: trained.append(a[1]) or train(*a, **k))
    results = run(tmp_path, load=lambda _: synthetic)

    labels, entries = trained[-1].concepts.numpy()[:, 5:], results.records[0].sub_concepts
    assert np.array_equal(labels[sample], truth[sample])
    assert (labels.sum(1) == 3).all()  # one shape, one colour and one background
    assert (labels == truth)[~sample, 4:].mean(0).min() > 0.97  # thumbnails show colours, and hardly shapes
    for column, entry in zip(truth.T & sample, entries, strict=True):
        counts = np.bincount(whole.train.labels[column])
        assert (entry["labelled"], entry["classes"][0][1]) == (column.sum(), counts.max())
    assert any("on 400 random training examples" in note for note in diagnostics.names_table(results).notes)


def test_a_repeated_run_writes_no_record_again(tmp_path):
    run(tmp_path, "cem")
    (record,) = tmp_path.glob("records/*/*")
    before = record.stat()
    run(tmp_path, "cem")
    assert (record.stat().st_ino, record.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_plan_is_shown_before_an_archive_is_unpacked_and_nothing_is_loaded_twice(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "synthetic.tgz", "w:gz") as archive:
        archive.add(__file__, "image")
    events = []

    def packed(_):
        unpack(tmp_path / "synthetic.tgz", tmp_path / "data", max_bytes=1e6)
        events.append("unpacked")
        return replace(DATASET, name="MNIST-ADD")

    request = request_for(tmp_path / "run", "cem", load=lambda _: events.append("loaded") or DATASET)
    (first,) = request.profile.experiments
    profile = replace(request.profile, experiments=(first, replace(first, dataset="MNIST-ADD", load=packed)))
    monkeypatch.setattr(plan, "say", events.append)
    made = make_plan(replace(request, profile=profile))
    assert [event.split()[0] for event in events] == ["loaded", "Plan:", "Fetching", "unpacked", "MNIST-ADD:"]
    assert "not unpacked yet" in events[1] and len(made.jobs) == 2 and not made.missing
