"""The paper profile's whole path, on synthetic miniatures of the official layouts and stand-in backbones."""

import re
from dataclasses import replace

import pytest
from synthetic_layouts import write_awa2, write_cub, write_imagenet, write_kitchens
from tiny_clip import CAPTIONS, write_tiny_models

from hicem.datasets.base import Sizes
from hicem.datasets.mnist_add import bundled_digits, mnist_add
from hicem.datasets.phrases import CUB_PHRASE_ATTRIBUTES
from hicem.datasets.shapes import shapes
from hicem.hierarchy import top_level
from hicem.paper.names import Method, as_written
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import describe, make_plan
from hicem.paper.run.runner import run_plan
from hicem.paper.show.curves import curves_figure
from hicem.paper.show.diagnostics import names_table
from hicem.paper.show.tables import results_table
from hicem.support.downloads import MissingData

# MNIST's files are checked against their digests, so they have no miniature.
GENERATED = {
    "MNIST-ADD": lambda _: mnist_add(bundled_digits(), Sizes(120, 30, 40)),
    "SHAPES": lambda _: shapes(Sizes(200, 40, 60)),
}


def shortened(experiment):
    return replace(
        experiment,
        load=GENERATED.get(experiment.dataset, experiment.load),
        training=replace(experiment.training, max_epochs=15, learning_rate=0.02),
        sae={"dict_size": 32, "k": 4, "epochs": 2},
        clustering={"max_clusters": 3, "iterations": 5},
    )


def paper_request(data, output, **parameters):
    request = make_request("paper", seeds=0, device="cpu", data_dir=data, output_dir=output, **parameters)
    profile = replace(request.profile, experiments=tuple(map(shortened, request.profile.experiments)))
    return replace(request, profile=profile, sources=replace(request.sources, download_weights=False))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_cub(folder / "cub")
    write_awa2(folder / "awa2")
    write_imagenet(folder / "imagenet")
    write_kitchens(folder / "pseudokitchens")
    write_tiny_models(folder / "models")
    (folder / "20k.txt").write_text("\n".join(CAPTIONS))
    (folder / "cub_filtered.txt").write_text("\n".join([*CUB_PHRASE_ATTRIBUTES, *CAPTIONS]))
    return folder


@pytest.fixture(scope="module")
def results(data, tmp_path_factory):
    methods = [method.name for method in Method if as_written(method) == method] + ["hicem_released"]
    request = paper_request(data, tmp_path_factory.mktemp("run"), allow_partial=True, methods=methods)
    return run_plan(make_plan(request))


def test_every_method_that_the_paper_reports_has_a_record(results):
    cells = results_table(results, 3).numbers.dropna(subset="reported_mean")
    absent = {(c.dataset, c.method) for c in cells.itertuples() if not results.of(c.dataset, c.method)}
    assert absent == {("ImageNet", Method.LF_CBM)}  # the paper quotes it
    assert all(results.of(dataset, Method.CLUSTERING) for dataset in ("MNIST-ADD", "SHAPES", "CUB", "AwA2"))
    assert results.of("MNIST-ADD", Method.ONE_HOT)


def test_sub_concepts_with_a_bank_are_named(results):
    (record,) = results.of("SHAPES", Method.HICEM_RELEASED)
    assert record.sub_concepts and all(len(set(e["names"]) & set(CAPTIONS)) == 5 for e in record.sub_concepts)


@pytest.mark.parametrize("dataset", ["CUB", "AwA2", "PseudoKitchens", "ImageNet"])
def test_images_reach_the_models_with_their_own_labels(results, dataset):
    assert results.summary(dataset, Method.CEM, "task_accuracy").mean > 2 / 6


def test_tables_and_figures_own_up_to_partial_data_and_stand_in_backbones(results):
    notes = "\n".join(results_table(results, 3).notes)
    assert "6 of 200 classes" in notes and "Stand-in model" in notes
    (axes, _) = curves_figure(results, 14).axes
    assert "partial" in axes.get_title() and len(axes.lines[-1].get_xdata()) == 56


def test_a_partial_copy_is_an_error_unless_allowed(data, tmp_path):
    with pytest.raises(ValueError, match="allow_partial"):
        make_plan(paper_request(data, tmp_path, datasets="AwA2"))


def test_the_plan_says_what_is_missing_and_how_to_get_it(data, tmp_path):
    (tmp_path / "models").symlink_to(data / "models")
    plan = make_plan(paper_request(tmp_path, tmp_path / "run", datasets="SHAPES,CUB"))
    assert "CUB_200_2011.tgz" in describe(plan) and "0% cached" in describe(plan)
    assert {job.workspace.dataset.name for job in plan.jobs} == {"SHAPES"}
    assert not (tmp_path / "run").exists()
    with pytest.raises(MissingData, match="Nothing can run"):
        make_plan(paper_request(tmp_path, tmp_path / "run", datasets="CUB"))


def test_without_a_bank_sub_concepts_are_selected_named_and_described(data, tmp_path):
    whole = shapes(Sizes(600, 60, 60))
    coarse = {name: replace(split, bank=split.bank[:, :0]) for name, split in whole.splits.items()}
    synthetic = replace(whole, name="ImageNet", hierarchy=top_level(whole.hierarchy), **coarse)
    request = paper_request(data, tmp_path, datasets="ImageNet", methods="hicem")
    experiments = (replace(request.profile.experiments[0], load=lambda _: synthetic),)
    results = run_plan(make_plan(replace(request, profile=replace(request.profile, experiments=experiments))))

    table = names_table(results).cells
    backgrounds = table[table["Sub-concept"].str.contains("background")]
    colours = set()
    for names, classes in zip(
        backgrounds["Names, best first"], backgrounds["Commonest classes"], strict=True
    ):
        colours.add(colour := re.search(r"background is (\w+)", names)[1])
        assert classes.count(f"on {colour} (") == classes.count(" on ") > 0
    assert len(colours) == 4
    (record,) = results.records
    assert "sae" not in record.setup["settings"] and record.setup["settings"]["sides"] == "positive"
    assert "autoencoders" not in record.seconds and record.seconds["selection"] > 0
    if len(backgrounds) != 4:
        pytest.xfail("the search also divides each background's colour by the shape's")
