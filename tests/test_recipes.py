"""The two recipes of the paper, and what their records say of themselves."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, precision_score, roc_auc_score

from hicem.paper.names import Method, as_written
from hicem.paper.records import load_results
from hicem.paper.run import cost
from hicem.paper.run.discovery import cem_sides, discover_with_sae
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan, survey
from hicem.paper.run.profiles import PROFILES
from hicem.paper.run.runner import run_plan
from hicem.paper.run.scoring import auc_by_batch
from hicem.paper.run.stages import Trial
from hicem.paper.show.claims import CLAIMS
from hicem.paper.show.tables import results_table
from hicem.splitting.sae import BatchTopKSAE


def plan_for(folder, methods, **parameters):
    return make_plan(make_request("smoke", "MNIST-ADD", 0, methods, "cpu", output_dir=folder, **parameters))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    run_plan(plan_for(folder, "cem,hicem,flat,hicem_released,mlp_positive"))
    return folder


def record(folder, method):
    return load_results(folder).of("MNIST-ADD", method)[0]


def test_a_twin_is_its_row_under_the_authors_three_choices(folder, tmp_path):
    plan = plan_for(tmp_path, "hicem", head="mlp", sides="positive")
    (experiment,) = plan.request.profile.experiments
    experiment = replace(experiment, training=replace(experiment.training, whole_columns=True))
    profile = replace(plan.request.profile, experiments=(experiment,))
    (by_hand,) = run_plan(make_plan(replace(plan.request, profile=profile))).records

    twin = record(folder, Method.HICEM_RELEASED)
    assert (twin.metrics, twin.setup["settings"]) == (by_hand.metrics, by_hand.setup["settings"])
    assert twin.metrics["match_auc"] != record(folder, Method.MLP_POSITIVE).metrics["match_auc"]


def test_the_first_releases_name_for_a_row_still_runs_that_row():
    assert make_request(methods="as_released").methods == (
        "HiCEM + Concept Splitting (MLP head, positive sides)",
    )


def test_a_record_states_only_the_stages_that_ran_and_shares_their_times(folder):
    cem, hicem, flat = (record(folder, method) for method in (Method.CEM, Method.HICEM, Method.FLAT))
    assert set(cem.setup["settings"]) == {"feature_scale", "head", "training"}
    assert set(cem.seconds) == {"encoding images", "training CEM"}
    assert set(hicem.seconds) - set(cem.seconds) == {"autoencoders", "training HiCEM"}
    assert hicem.seconds["training CEM"] == cem.seconds["training CEM"] < flat.seconds["training CEM"]
    assert hicem.seconds["autoencoders"] == flat.seconds["autoencoders"] > 0


def test_precision_dead_share_and_majority_rate_agree_with_plain_counts(folder):
    space, hicem = plan_for(folder, "hicem").jobs[0].workspace, record(folder, Method.HICEM)
    train, test, trial = space.dataset.train, space.dataset.test, Trial(space, 0)
    found = discover_with_sae(trial, sides := cem_sides(trial))
    precision = precision_score(train.bank[:, found.bank_columns], found.labels, average="macro")
    assert hicem.metrics["label_precision"] == pytest.approx(precision)

    shares, tree = [], space.dataset.hierarchy
    for side in {tree.side_of(column) for column in tree.sub_concepts}:
        (embeddings,), members = sides(side)
        shares.append(
            BatchTopKSAE(**space.experiment.sae, random_state=0).fit(embeddings[members]).dead_share_
        )
    assert 0 < hicem.metrics["dead_share"] == pytest.approx(np.mean(shares))

    guess = DummyClassifier().fit(train.concepts, train.labels).score(test.concepts, test.labels)
    table = results_table(load_results(folder), 3).cells.set_index("Method")
    assert table.loc["Guessing the commonest class", "MNIST-ADD"] == f"{guess:.3f}"


def test_the_authors_auc_is_scikit_learns_in_each_batch_or_else_the_accuracy():
    rng = np.random.default_rng(0)
    probs, truth = rng.random((600, 2)), rng.random((600, 2)) < 0.3
    truth[256:512, 1] = True
    scores, sizes = [], []
    for rows, column in product([slice(256), slice(256, 512), slice(512, 600)], range(2)):
        p, t = probs[rows, column], truth[rows, column]
        scores.append(accuracy_score(t, p > 0.5) if t.all() else roc_auc_score(t, p))
        sizes.append(len(t))
    assert auc_by_batch(probs, truth) == pytest.approx(np.average(scores, weights=sizes))


def test_with_one_test_batch_the_authors_auc_is_the_whole_sets(folder):
    metrics = record(folder, Method.HICEM).metrics
    for name in ("provided_concept_auc", "discovered_concept_auc"):
        assert metrics[f"{name}_by_batch"] == pytest.approx(metrics[name])


def test_both_ways_to_split_are_timed_in_both_forms_up_to_fifty_clusters(tmp_path, monkeypatch):
    request, counts, fit = plan_for(tmp_path, "cem").request, [], cost.fit_plain
    monkeypatch.setattr(
        cost, "fit_plain", lambda model, *rest: counts.append(model.count) or fit(model, *rest)
    )
    (experiment,) = request.profile.experiments
    experiment = replace(experiment, skipped={}, clustering={"max_clusters": 3, "iterations": 1})
    profile = replace(request.profile, experiments=(experiment,))
    (timed,) = run_plan(make_plan(replace(request, profile=profile, methods=(Method.COST,)))).records
    assert counts == [*range(2, 51)] and timed.setup["settings"]["clustering"]["max_clusters"] == 50
    forms = product(["plain", "tuned"], ["sae", "clustering"])
    assert {f"{form}_{method}_seconds" for form, method in forms} < timed.metrics.keys()


def test_the_full_profile_has_the_papers_autoencoder():
    for experiment in PROFILES["full"].experiments:
        sae = BatchTopKSAE(**experiment.sae)
        assert (sae.dict_size, sae.k, sae.epochs, sae.aux_k, sae.aux_weight) == (12288, 32, 300, 512, 1 / 32)


def seeds_by_row(folder, seeds=None):
    found = defaultdict(list)
    for job in survey(make_request("full", "MNIST-ADD", seeds, None, "cpu", folder, folder)).jobs:
        found[job.method].append(job.seed)
    return found


def test_the_rows_that_verdicts_read_get_ten_seeds_unless_the_user_names_some(tmp_path):
    measures = [c.test[0] for claims in CLAIMS.values() for c in claims if not isinstance(c.test, str)]
    judged, found = {row for m in measures for row in (m.method, m.rival)}, seeds_by_row(tmp_path)
    assert found == {row: [*range(10 if as_written(row) in judged else 3)] for row in found}
    assert seeds_by_row(tmp_path, "2,4,6,8") == {row: [2, 4, 6, 8] for row in found}


def test_the_quick_profile_has_its_text_baselines_with_no_weights_data_or_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    (tmp_path / "20k.txt").write_text("word\n")  # which must not tempt it to fetch a text encoder
    request = make_request("quick", None, 0, None, "cpu", tmp_path, tmp_path)
    plan = survey(replace(request, sources=replace(request.sources, download_weights=False)))
    assert not plan.missing and not any(source.pieces() for job in plan.jobs for source in job.sources())
    cells = {(job.workspace.dataset.name, job.method) for job in plan.jobs}
    assert {
        ("SHAPES", Method.LF_CBM),
        *product(["MNIST-ADD", "SHAPES"], [Method.PCBM, Method.PCBM_H]),
    } <= cells
