"""Tests under the simulated device. `test_devices.py` runs them in a process of their own."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from simulated_device import DEVICE, simulation, waits_in
from tiny_clip import CAPTIONS, write_tiny_models
from torch.testing import assert_close

from hicem import training
from hicem.datasets.base import Sizes
from hicem.datasets.shapes import shapes
from hicem.hierarchy import Concept, Hierarchy, top_level
from hicem.models import label_free
from hicem.models.coherent import ClassHiCEM
from hicem.models.flat import CBM, CEM
from hicem.models.hicem import HiCEM
from hicem.models.label_free import LabelFreeSettings, fit_elastic_net
from hicem.models.post_hoc import PostHocCBM, add_residual
from hicem.naming.probes import name_concepts
from hicem.paper.names import Method
from hicem.paper.run.methods import RECIPES
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import survey
from hicem.splitting import sae_steps, tiles, turtle
from hicem.splitting.sae import BatchTopKSAE
from hicem.support.runtime import seeded, send


@pytest.fixture(autouse=True)
def simulated():
    with simulation():
        yield


def ones(*shape):
    return torch.ones(*shape, device=DEVICE)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ones(3) + torch.ones(3),
        lambda: torch.cat([ones(3), torch.ones(3)]),
        lambda: torch.nn.Linear(3, 2)(ones(1, 3)),
        lambda: torch.ones(3)[ones(1).long()],
        lambda: ones(3).index_select(0, torch.tensor([0])),
        lambda: torch.zeros(()).add_(ones(3).sum()),
        lambda: torch.rand(3, device=DEVICE, generator=torch.Generator()),
        lambda: np.asarray(ones(3)),
    ],
)
def test_the_simulation_catches_mixed_devices(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"the (same )?device"):
        mistake()


@pytest.mark.parametrize(
    ("work", "count"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[torch.tensor([0])], 1),
        (lambda x: x[[0, 1]], 1),
        (lambda x: x.new_tensor([1.0]), 1),
        (lambda x: torch.ones(3).to(DEVICE, non_blocking=True), 1),
        (lambda x: torch.ones(3).pin_memory().to(DEVICE), 1),
        (lambda x: x * send(torch.ones(3), DEVICE) * torch.tensor(2.0), 0),
    ],
)
def test_the_simulation_counts_waits(work, count):
    assert len(waits_in(lambda: work(ones(3)))) == count


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_tiny_models(folder / "models")
    (folder / "20k.txt").write_text("\n".join(CAPTIONS))
    return folder


def tiny_jobs(data, dataset, methods=None):
    "The paper profile's jobs on `dataset`, with none skipped."
    with simulation():
        request = make_request("paper", "SHAPES", 0, methods, data_dir=data, output_dir=data / dataset.name)
        (experiment,) = request.profile.experiments
        changes = {"max_epochs": 3, "learning_rate": 0.05, "balance_classes": True, "balance_concepts": True}
        tiny = replace(
            experiment,
            load=lambda _: dataset,
            skipped={},
            training=replace(experiment.training, **changes),
            sae={"dict_size": 32, "k": 4, "epochs": 7},
            clustering={"max_clusters": 3, "iterations": 1},
        )
        profile, sources = replace(request.profile, experiments=(tiny,)), request.sources
        plan = survey(replace(request, profile=profile, sources=replace(sources, download_weights=False)))
    assert not plan.missing
    return {job.method: job for job in plan.jobs}


@pytest.fixture(scope="module")
def jobs(data):
    return tiny_jobs(data, shapes(Sizes(200, 40, 40)))


@pytest.mark.parametrize("method", RECIPES)
def test_every_method_runs_and_none_waits_in_a_training_step(jobs, method, monkeypatch):
    step = training.Learner.step

    def watched(learner, *arguments):
        loss = []
        assert waits_in(lambda: loss.append(step(learner, *arguments))) == []
        assert loss[0].device == DEVICE
        return loss[0]

    monkeypatch.setattr(training.Learner, "step", watched)
    monkeypatch.setattr(label_free, "progress", lambda steps, *_, **__: islice(steps, 101))
    record = jobs[method].run()
    assert record.setup["device"] == DEVICE.type and not record.failure
    assert any(value is not None and np.isfinite(value) for value in record.metrics.values())


def test_without_a_bank_sub_concepts_are_selected_and_named(data):
    whole = shapes(Sizes(300, 40, 40))
    coarse = {name: replace(split, bank=split.bank[:, :0]) for name, split in whole.splits.items()}
    dataset = replace(whole, name="ImageNet", hierarchy=top_level(whole.hierarchy), **coarse)
    found = tiny_jobs(data, dataset, "hicem")[Method.HICEM].run().sub_concepts
    assert found and all(entry["name"] in CAPTIONS for entry in found)


TREE = Hierarchy([Concept("a", [Concept("b", ["c", "d"]), "e"], ["f"]), "g"])


def synthetic_examples(size):
    with seeded(0):
        features = torch.randn(size, len(TREE))
    return training.Examples(features, (features[:, 0] > 0).long(), (features > 0).float())


def train_model(kind, **options):
    def work(steps, device):
        with seeded(0):
            model = kind(TREE, len(TREE), 2, **options)
            settings = training.TrainingSettings(1, 8, balance_classes=True, balance_concepts=True)
            training.train(
                model, synthetic_examples(8 * steps), synthetic_examples(8), settings, device=device
            )
        return model.generators.weight if kind is ClassHiCEM else model.head.weight

    return work


def projection(steps, device):
    features, _, targets = (part.to(device) for part in synthetic_examples(40))
    settings = LabelFreeSettings(projection_steps=steps, projection_batch=20)
    return label_free._fit_projection([features, targets], [features, targets], settings, 0)


def elastic_net(steps, device):
    features, labels, _ = (part.to(device) for part in synthetic_examples(256 * steps))
    return fit_elastic_net(features, labels, 2, LabelFreeSettings(max_epochs=1, tolerance=0))[0]


def residual(steps, device):
    features, labels, _ = (part.numpy() for part in synthetic_examples(256 * steps))
    blank = PostHocCBM(np.eye(len(TREE)), np.zeros((2, len(TREE))), np.zeros(2), np.zeros((2, len(TREE))))
    return add_residual(blank, features, labels, device=device).residual


def naming(steps, device):
    features, _, concepts = (part.numpy() for part in synthetic_examples(256 * steps))
    names = name_concepts(features, concepts, TREE.names, np.eye(len(TREE)), epochs=1, device=device)
    return [best.score for best, *_ in names]


def clustering(steps, device):
    views = synthetic_examples(40).features.to(device).split(4, dim=1)
    return next(turtle.sweep(views, [2, 3], iterations=steps, seed=0))


def autoencoder(steps, device):
    sae = BatchTopKSAE(64, 2, 4 + steps, aux_k=4, random_state=0, device=device)
    return sae.fit(synthetic_examples(40).features.numpy()).components_


LOOPS = {
    "CBM": (train_model(CBM), 0),
    "CEM": (train_model(CEM), 0),
    "HiCEM": (train_model(HiCEM), 0),
    "ClassHiCEM": (train_model(ClassHiCEM), 0),
    "regularised": (train_model(HiCEM, feature_dropout=0.2, swap_share=0.2, side_dropout=True), 0),
    **{loop.__name__: (loop, 0) for loop in (projection, elastic_net, residual, naming, clustering)},
    "autoencoder": (autoencoder, 3),
}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(turtle, "BATCH_SIZE", 20)
    monkeypatch.setattr(tiles, "row_tiles", lambda inputs, _: inputs.split(16))


@pytest.mark.parametrize(("loop", "waits_a_step"), LOOPS.values(), ids=LOOPS)
def test_a_further_step_costs_no_further_wait(loop, waits_a_step, small_batches):
    shorter, longer = (waits_in(lambda n=steps: loop(n, str(DEVICE))) for steps in (2, 3))
    assert shorter and len(longer) - len(shorter) == waits_a_step


@pytest.mark.parametrize("name", LOOPS)
def test_the_device_learns_what_the_cpu_learns(name, small_batches):
    ours, cpu = (torch.as_tensor(LOOPS[name][0](2, device)).cpu() for device in (str(DEVICE), "cpu"))
    assert_close(ours, cpu, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 50, 1000, 7999])
def test_the_cutoff_is_the_cpus_even_with_ties_or_too_few_activations(count, small_batches):
    rng = np.random.default_rng(count)
    x, encoder = (torch.tensor(rng.integers(-3, 4, size)).float() for size in [(200, 5), (5, 40)])
    cutoff, fired = sae_steps.batch_cutoff(x.to(DEVICE), encoder.to(DEVICE), count, sae_steps.TILED)
    expected, expected_fired = sae_steps.batch_cutoff(x, encoder, count, sae_steps.TILED)
    assert cutoff == expected and torch.equal(fired.cpu(), expected_fired)
