"""What a run reuses, what it keeps apart, and what it does when something is missing."""

import inspect
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from hicem.backbones.resnet import tiny
from hicem.datasets.base import Sizes
from hicem.datasets.shapes import shapes
from hicem.models.hicem import HiCEM
from hicem.paper.names import Method, project_root
from hicem.paper.records import Record, Results, load_results, save_results
from hicem.paper.run.discovery import cem_sides, discover_with_sae
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import describe, make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.run.stages import Trial
from hicem.paper.show.publish import publish
from hicem.paper.show.tables import results_table
from hicem.support.downloads import MissingData
from hicem.training import predict

DATASET = shapes(Sizes(150, 30, 80))


def request_for(folder, methods="hicem", dataset=DATASET, **changes):
    request = make_request("smoke", "SHAPES", 0, methods, "cpu", output_dir=folder)
    experiment = replace(request.profile.experiments[0], **{"load": lambda _: dataset} | changes)
    return replace(request, profile=replace(request.profile, experiments=(experiment,)))


def run(*arguments, **options):
    return run_plan(make_plan(request_for(*arguments, **options)))


def stages(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("cache/stages/*")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, run(folder, "hicem,control")


def test_an_unchanged_run_has_nothing_to_do(finished):
    plan = make_plan(request_for(finished[0], "hicem,control"))
    assert tuple(job.finished for job in plan.jobs) == finished[1].records
    assert "0 records to make, 2 cached" in describe(plan)


@pytest.mark.parametrize(
    "changes",
    [
        {"head": "mlp"},
        {"feature_scale": 1.0},
        {"sae": {"dict_size": 32, "k": 4, "epochs": 5}},
        {"backbones": {"main": lambda _: tiny(7)}},
        {"dataset": replace(DATASET, train=replace(DATASET.train, bank=DATASET.train.bank[::-1]))},
        {"dataset": replace(DATASET, train=replace(DATASET.train, labels=DATASET.train.labels[::-1].copy()))},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_any_change_gives_what_a_run_without_a_cache_gives(finished, tmp_path, changes):
    (tmp_path / "warm").mkdir()
    (tmp_path / "warm" / "cache").symlink_to(finished[0] / "cache")
    save_results(tmp_path / "warm", finished[1])
    (tmp_path / "cold" / "cache").mkdir(parents=True)
    (tmp_path / "cold" / "cache" / "features").symlink_to(finished[0] / "cache" / "features")
    warm, cold = (run(tmp_path / name, **changes) for name in ("warm", "cold"))
    assert warm == cold
    assert warm.records[0].sub_concepts != finished[1].records[0].sub_concepts


def test_negative_sub_concepts_are_found_unless_turned_off(tmp_path):
    for sides, expected in [("both", 8), ("positive", 0)]:
        request = make_request("smoke", "MNIST-ADD", 0, "one_hot", "cpu", output_dir=tmp_path, sides=sides)
        (record,) = run_plan(make_plan(request)).records
        assert sum("/~" in entry["path"] for entry in record.sub_concepts) == expected


def test_damaged_records_and_stages_are_made_again(tmp_path):
    before = run(tmp_path)
    for path in [*tmp_path.glob("records/*/*"), *tmp_path.glob("cache/stages/*")]:
        path.write_bytes(path.read_bytes()[:-9])
    assert run(tmp_path) == before


def test_nothing_is_learned_from_the_test_set_or_the_validation_bank(finished):
    folder, test, validation = finished[0], DATASET.test, DATASET.validation
    test = replace(test, labels=np.roll(test.labels, 1), concepts=~test.concepts, bank=~test.bank)
    scrambled = replace(DATASET, test=test, validation=replace(validation, bank=~validation.bank))
    before = stages(folder)
    (record,) = run(folder, dataset=scrambled).records
    assert stages(folder) == before
    original = finished[1].records[0].metrics["discovered_concept_auc"]
    assert record.metrics["discovered_concept_auc"] == pytest.approx(1 - original)
    save_results(folder, finished[1])


def test_aucs_and_the_controls_matches_agree_with_scikit_learn(finished):
    space = make_plan(request_for(finished[0])).jobs[0].workspace
    trial, truth = Trial(space, 0), DATASET.hierarchy
    tree = discover_with_sae(trial, cem_sides(trial)).hierarchy
    control = trial.fit(HiCEM, tree)
    train, test = (predict(control, space.features()[n]).concept_probs.numpy() for n in ("train", "test"))
    (record,) = finished[1].of("SHAPES", Method.CONTROL)
    within = {column: [] for column in truth.sub_concepts if "circle" not in truth.names[column]}
    for unit, entry in zip(tree.sub_concepts, record.sub_concepts, strict=True):
        side = tree.side_of(unit)
        aucs = {c: roc_auc_score(DATASET.train.bank[:, c - 5], train[:, unit]) for c in truth.children(side)}
        best = max(aucs, key=aucs.get)
        bank, inside = DATASET.test.bank[:, best - 5], DATASET.test.concepts[:, side.concept] == side.positive
        assert (entry["path"], entry["auc"]) == (
            truth.paths[best],
            pytest.approx(roc_auc_score(bank, test[:, unit])),
        )
        if best in within:
            within[best].append(roc_auc_score(bank[inside], test[inside, unit]))
    expected = np.mean([np.mean(aucs or [0.5]) for aucs in within.values()])
    assert record.metrics["within_parent_auc"] == pytest.approx(expected)


def test_a_run_that_matches_nothing_says_so(tmp_path):
    empty = replace(DATASET, train=replace(DATASET.train, bank=np.zeros_like(DATASET.train.bank)))
    results = run(tmp_path, "hicem,flat,control", empty)
    assert [record.metrics["bank_matched"] for record in results.records] == [0, 0, 0]
    assert results.summary("SHAPES", Method.HICEM, "discovered_concept_auc").note.startswith("undefined")


def test_a_missing_backbone_takes_out_only_its_methods_and_no_path_reaches_a_table(tmp_path):
    def absent(sources):
        raise MissingData(f"{sources.models}/weights is missing.")

    backbones = {"main": lambda _: tiny(), "second": absent}
    results = run(tmp_path, "cem,clustering", backbones=backbones, skipped={})
    assert [record.method for record in results.records] == ["CEM"]
    assert any("a backbone's weights could not be had" in note for note in results_table(results, 5).notes)
    with pytest.raises(MissingData, match=r"Nothing can run.\n.*weights is missing"):
        run(tmp_path, "clustering", backbones=backbones, skipped={})


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"profile": "Quick"}, "Did you mean 'quick'"),
        ({"datasets": "MNIST"}, "Did you mean 'MNIST-ADD'"),
        ({"datasets": "CUB"}, "quick profile has no CUB"),
        ({"datasets": []}, "datasets is empty"),
        ({"seeds": "0,-1"}, "whole numbers"),
        ({"seeds": True}, "whole numbers"),
        ({"methods": "hicen"}, "Did you mean 'hicem'"),
        ({"device": "gpu"}, "device='gpu' is not available"),
        ({"data_dir": "no/such/folder"}, "is not a folder"),
        ({"output_dir": __file__}, "is a file"),
        ({"head": "deep"}, "Unknown head"),
        ({"cub_rule": "votes"}, "Did you mean 'vote'"),
    ],
)
def test_a_bad_value_is_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_request(**parameters)


def test_the_notebook_passes_on_every_parameter_in_order_with_the_same_default():
    cells = json.loads((project_root() / "nbs" / "05_tables.ipynb").read_text(encoding="utf-8"))["cells"]
    (tagged,) = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
    offered = {}
    exec("".join(tagged["source"]), {}, offered)
    assert offered == {name: p.default for name, p in inspect.signature(make_request).parameters.items()}
    code = "".join("".join(line for cell in cells for line in cell["source"]).split())
    assert f"make_request({','.join(offered)}" in code


def test_publishing_replaces_only_the_cells_that_ran_and_refuses_smoke(finished, tmp_path):
    with pytest.raises(ValueError, match="smoke"):
        publish(finished[0], tmp_path)
    old = [
        Record("CUB", "CEM", 0, {"task_accuracy": 0.5}),
        Record("SHAPES", "CEM", 7, {"task_accuracy": 0.1}),
    ]
    new = Record("SHAPES", "CEM", 0, {"task_accuracy": 0.25})
    save_results(tmp_path / "data" / "results", Results(tuple(old)))
    save_results(tmp_path / "synthetic", Results((new,)))
    publish(tmp_path / "synthetic", tmp_path)
    assert load_results(tmp_path / "data" / "results").records == (old[0], new)
    assert len(list(tmp_path.glob("data/results/records/*/*"))) == 2
    assert "| 0.250 | 0.500 |" in (tmp_path / "figures" / "table_03.md").read_text(encoding="utf-8")


def test_seeds_side_by_side_give_the_records_of_one_process(tmp_path, monkeypatch, capfd):
    def results(folder, side_by_side):
        request = request_for(tmp_path / folder, "cem,hicem")
        profile = replace(request.profile, seeds=(0, 1), side_by_side=side_by_side)
        return run_plan(make_plan(replace(request, profile=profile)))

    alone = results("alone", False)
    assert "[1/4]" in capfd.readouterr().err
    monkeypatch.setattr("hicem.support.threads.cpu_count", lambda: 2)
    torch.set_num_threads(2)
    assert results("together", True) == alone == load_results(tmp_path / "together")
    assert "[1/4]" not in capfd.readouterr().err
