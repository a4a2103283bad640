"What makes a large fit quick leaves its results right. All data is synthetic, and nothing here is timed."

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.optim.optimizer import register_optimizer_step_post_hook

from hicem import CEM, HiCEMClassifier, Hierarchy, load
from hicem.cli.main import main
from hicem.estimator import fitting
from hicem.estimator.scaling import fit_scaling
from hicem.splitting import neighbours, spreading
from hicem.splitting.neighbours import find_neighbours
from hicem.support.runtime import seeded
from hicem.training import Examples, TrainingSettings, train


def foods(size=300):
    rng = np.random.default_rng(0)
    food = rng.integers(4, size=size)
    return np.eye(8)[food] + 0.15 * rng.normal(size=(size, 8)), food


@pytest.mark.parametrize(
    ("settings", "as_concepts", "has_cem"),
    [({}, False, False), ({"depth": 2}, False, False), ({"sides": "both"}, False, False), ({}, True, True)],
)
def test_a_cems_accuracy_is_shown_only_if_one_was_trained(monkeypatch, settings, as_concepts, has_cem):
    (features, food), kinds = foods(), []
    monkeypatch.setattr(fitting, "train", lambda *a, **k: kinds.append(type(a[0])) or train(*a, **k))
    model = HiCEMClassifier(random_state=0, max_epochs=20, **settings)
    model.fit(features, food // 2, concepts=(food % 2)[:, None] if as_concepts else None)
    assert (CEM in kinds) == has_cem == np.isfinite(model.validation_accuracy_["CEM"])
    assert model.validation_accuracy_["HiCEM"] > 0.9


def test_a_classs_prototypes_are_the_rows_that_the_model_is_surest_of():
    features, food = foods()
    model = HiCEMClassifier(random_state=0, max_epochs=10).fit(features, food // 2)
    shown, probs = model.prototypes("1", None), model.predict_proba(features)[:, 1]
    assert np.allclose(shown["activation"], probs[shown["row"]], atol=1e-4) and np.ptp(shown["activation"])


def test_a_wide_table_whose_columns_all_matter_is_learnt_nearly_as_a_regression_does():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 100))
    classes = (features @ rng.normal(size=(100, 3))).argmax(1)
    ours, theirs = (
        model.fit(features[:4000], classes[:4000]).score(features[4000:], classes[4000:])
        for model in (HiCEMClassifier(depth=0, random_state=0), LogisticRegression())
    )
    assert ours > theirs - 0.06


def small_run(epochs, **options):
    features, food = (torch.tensor(part) for part in foods(64))
    examples = Examples(features.float(), food, (food[:, None] < 2).float())
    with seeded(0):
        model = CEM(Hierarchy(["fruit"]), 8, 4)
    settings = TrainingSettings(epochs, 16, validate_every=1, patience=3)
    return model, train(model, examples, examples, settings, device="cpu", **options)


def test_averaged_weights_are_the_weighted_mean_of_every_steps():
    seen = []
    with register_optimizer_step_post_hook(
        lambda own, *_: seen.append(own.param_groups[0]["params"][0].clone())
    ):
        model, _ = small_run(5, averaged=True)
    shares = torch.tensor([np.prod(np.arange(step, step + 7.0)) for step in range(1, 21)]).float()
    expected = torch.tensordot(shares / shares.sum(), torch.stack(seen), 1)
    torch.testing.assert_close(next(model.parameters()), expected)


def test_training_stops_when_it_gains_too_little_and_keeps_its_best():
    assert len(small_run(10)[1].validation_losses) == 10
    history = small_run(10, least_gain=1.0)[1]
    assert len(history.validation_losses) == history.best_epoch == 4


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("exact_up_to", [0, 10_000])
def test_neighbours_are_other_rows_at_their_true_distances(seed, exact_up_to):
    rng = np.random.default_rng(seed)
    distinct = rng.normal(size=(rng.choice([1, 5, 3000]), rng.integers(1, 9)))
    points, count = distinct[rng.integers(len(distinct), size=rng.integers(60, 3000))], rng.integers(1, 50)
    distances, near = find_neighbours(points, count, exact_up_to)
    true = cdist(points, points)
    assert np.allclose(distances, np.take_along_axis(true, near, 1), atol=1e-6)
    assert all(len({row, *own}) == count + 1 for row, own in enumerate(near))
    assert np.isclose(distances, np.sort(true)[:, 1 : count + 1], atol=1e-6).mean() > 0.99
    assert np.array_equal(near, find_neighbours(points, count, exact_up_to)[1])


@pytest.mark.parametrize("share_of_copies", [0, 0.9])
def test_a_row_of_a_large_set_is_compared_with_few_others(monkeypatch, share_of_copies):
    points, pairs = np.random.default_rng(0).standard_normal((30_000, 32), np.float32), []
    points[: int(share_of_copies * len(points))] = 0
    closest = neighbours._closest
    monkeypatch.setattr(neighbours, "_closest", lambda *a: pairs.append(len(a[0]) * len(a[1])) or closest(*a))
    find_neighbours(points, 5)
    assert sum(pairs) < 3500 * len(points)


def test_a_second_round_of_answers_reuses_the_classs_graph(monkeypatch):
    rng, searches, nearest = np.random.default_rng(7), [], spreading.nearest
    view, sources = rng.normal(size=(200, 4)), np.eye(200)[:, :3]
    monkeypatch.setattr(spreading, "nearest", lambda *given: searches.append(1) or nearest(*given))
    assert np.array_equal(spreading.spread(view, sources), spreading.spread(view, sources))
    assert len(searches) == 3
    assert np.array_equal(spreading.spread(view[::-1], sources[::-1])[::-1], spreading.spread(view, sources))


def test_scaling_in_blocks_is_scikit_learns():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 64)) * rng.uniform(1, 9, 64)
    features[:3000, 40] = -9999
    expected = np.nan_to_num(StandardScaler().fit_transform(np.where(features == -9999, np.nan, features)))
    assert np.allclose(fit_scaling(features, np.arange(5000) % 2).for_training(features), expected, atol=1e-5)


def test_a_rename_trains_nothing(monkeypatch, tmp_path):
    features, food = foods()
    model = HiCEMClassifier(random_state=0, max_epochs=5, n_children=2).fit(features, food // 2)
    model.save(tmp_path)
    monkeypatch.delattr(fitting, "train")
    assert CliRunner().invoke(main, ["rename", str(tmp_path), "0/1=apple"]).exit_code == 0
    assert "0/apple" in (renamed := load(tmp_path)).hierarchy_.paths
    assert np.allclose(renamed.predict_proba(features), model.predict_proba(features))
