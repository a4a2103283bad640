"TURTLE against autograd, the silhouette against scikit-learn, and the rule that merges clusters."

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, roc_auc_score, silhouette_score
from torch.nn import functional as F

from hicem.splitting import turtle
from hicem.splitting.candidates import Candidates
from hicem.splitting.matching import match_candidates_to_bank
from hicem.splitting.silhouette import silhouettes
from hicem.splitting.turtle import Turtle, cluster_side, draw_batches, fit_plain, sweep
from hicem.splitting.turtle_steps import (
    BatchedSteps,
    CompiledSteps,
    fit_tuned,
    soft_labels,
    stack_models,
    stack_views,
)
from hicem.support.runtime import seeded

FORMS = [(BatchedSteps, torch.float64, 1e-9), (CompiledSteps, torch.float32, 2e-5)]


def synthetic_views(n_examples=120, widths=(16, 16), seed=0):
    "Three groups, and a view of them for each width."
    with seeded(seed):
        groups = torch.arange(n_examples) % 3
        return groups, [torch.randn(3, w)[groups] + 0.2 * torch.randn(n_examples, w) for w in widths]


def starts(widths, counts, dtype=torch.float32):
    with seeded(1):
        return [Turtle(widths, count).to(dtype) for count in counts]


@pytest.mark.parametrize(("form", "dtype", "tolerance"), FORMS)
@pytest.mark.parametrize(
    ("n_examples", "widths", "batch_size"),
    [(11, (1,), 10_000), (256, (16, 16), 10_000), (601, (5, 16, 3), 10_000), (400, (16, 7), 257)],
)
def test_tuned_weights_match_plain(form, dtype, tolerance, n_examples, widths, batch_size, monkeypatch):
    monkeypatch.setattr(turtle, "BATCH_SIZE", batch_size)
    views = [view.to(dtype) for view in synthetic_views(n_examples, widths)[1]]
    x, models = stack_views(views), starts(widths, [2, 7, 4], dtype)
    tuned, first = fit_tuned(models, x, draw_batches(n_examples, 8, 0), form), stack_models(models, x)
    for model in models:
        fit_plain(model, views, draw_batches(n_examples, 8, 0))
    plain = stack_models(models, x)
    assert (plain.heads - first.heads).abs().max() > 5e-3
    torch.testing.assert_close(tuned.head_matrices(), plain.head_matrices(), atol=tolerance, rtol=0)
    torch.testing.assert_close(tuned.classifiers, plain.classifiers, atol=tolerance, rtol=0)
    for probs, model in zip(soft_labels(tuned, x), models, strict=True):
        torch.testing.assert_close(probs, model(views).mean(0), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("form", "dtype", "tolerance"), FORMS)
def test_head_gradient_matches_autograd(form, dtype, tolerance):
    "Adam hides a gradient's scale, so this looks at the gradient itself."
    x = stack_views(synthetic_views(300)[1]).to(dtype)
    runs = stack_models(starts((16, 16), [5], dtype), x)
    steps, matrices = form(runs), runs.head_matrices()
    steps.load(x)
    gradient = steps.step(matrices)

    with_ones = F.pad(x, (0, 1), value=1.0)
    probs = (with_ones @ matrices.requires_grad_()[0, :, :5].mT).softmax(2)
    error = sum(
        F.cross_entropy(logits, probs.mean(0)) for logits in with_ones @ runs.classifiers[0, :, :5].mT
    )
    (error - 10 * torch.special.entr(probs.mean(1)).sum()).backward()
    torch.testing.assert_close(gradient, matrices.grad, atol=tolerance, rtol=0)


@pytest.mark.parametrize("form", [BatchedSteps, CompiledSteps])
def test_saturated_softmax_stays_finite(form):
    x = 1e4 * stack_views(synthetic_views()[1])
    runs = fit_tuned(starts((16, 16), [9]), x, draw_batches(120, 5, 0), form)
    assert runs.heads.isfinite().all() and runs.classifiers.isfinite().all()


def test_threads_do_not_change_the_weights():
    x, models = stack_views(synthetic_views()[1]), starts((16, 16), [2, 3, 4])
    alone = fit_tuned(models, x, draw_batches(120, 5, 0))
    torch.set_num_threads(2)
    assert torch.equal(fit_tuned(models, x, draw_batches(120, 5, 0)).heads, alone.heads)


def test_batched_form_stays_on_its_device():
    "The meta device needs no hardware, and refuses to mix with the CPU as a GPU does."
    x = stack_views(synthetic_views()[1]).to("meta")
    runs = fit_tuned(starts((16, 16), [2, 3]), x, [torch.arange(50)])
    assert runs.heads.is_meta and runs.classifiers.is_meta


def test_accelerator_matches_cpu(accelerator):
    views = synthetic_views()[1]
    ours = sweep([view.to(accelerator) for view in views], [2, 5], iterations=10, seed=0)
    torch.testing.assert_close(
        list(ours), list(sweep(views, [2, 5], iterations=10, seed=0)), atol=1e-4, rtol=0
    )


def test_large_sets_get_fresh_batches_without_replacement():
    first, second = draw_batches(10_001, 2, 0)
    assert len(first.unique()) == len(first) == 10_000 and not torch.equal(first, second)
    assert list(draw_batches(10_000, 2, 0)) == [None, None]


def test_a_run_depends_on_its_seed_and_attempt_but_not_its_company():
    views = synthetic_views()[1]
    together = list(sweep(views, range(2, 17), iterations=3, seed=0))
    assert [probs.shape[1] for probs in together] == list(range(2, 17))
    for count in (3, 15):
        torch.testing.assert_close(next(sweep(views, [count], iterations=3, seed=0)), together[count - 2])
    for other in (dict(seed=1), dict(seed=0, attempt=1)):
        assert not torch.allclose(next(sweep(views, [3], iterations=3, **other)), together[1], atol=0.01)


def test_silhouettes_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    n_examples = int(rng.integers(10, 300))
    view = rng.normal(size=(n_examples, 5))
    view[:3] = view[3]
    labellings = np.stack([3 * rng.integers(count, size=n_examples) for count in (2, 5, 8)])
    labellings[1, -1] = 99  # alone in its cluster
    expected = [silhouette_score(view, labels) for labels in labellings]
    np.testing.assert_allclose(silhouettes(view + 1e6, labellings), expected, atol=1e-6)


def test_silhouettes_of_degenerate_input():
    scores = silhouettes(np.ones((20, 3)), np.stack([np.full(20, 4), np.arange(20) % 2]))
    np.testing.assert_array_equal(scores, [np.nan, 0])


def test_silhouette_sample_is_seeded_and_close():
    groups, (view,) = synthetic_views(600, (4,))
    view, labellings = view.numpy(), groups.numpy()[None]
    first, again, other = (silhouettes(view, labellings, sample_size=200, seed=s) for s in (0, 0, 1))
    assert first == again != other
    np.testing.assert_allclose(first, silhouette_score(view, groups), atol=0.03)


def test_cluster_side_finds_the_groups_among_members():
    groups, views = synthetic_views(150, (16, 9))
    views, members = [view.numpy() for view in views], np.arange(150) >= 30
    views[0][0] = np.nan  # not a member
    state = torch.get_rng_state()
    found, again = (
        cluster_side(views, members, max_clusters=4, iterations=400, device="cpu") for _ in range(2)
    )
    activations = found.activations.toarray()
    assert len(found) == 3 and found.message == ""
    assert np.array_equal((activations > 0).sum(axis=1), members)
    assert adjusted_rand_score(groups[members], activations[members].argmax(axis=1)) == 1
    assert activations[members].max(axis=1).min() > 1 / 3 and activations.max() <= 1
    assert np.array_equal(activations, again.activations.toarray())
    assert torch.equal(state, torch.get_rng_state())


def cluster_with_scripted_runs(monkeypatch, swept, rerun):
    "Run `cluster_side` on given labellings. Also returns the counts of each attempt."
    calls = []

    def scripted_sweep(views, counts, *, iterations, seed, attempt=0):
        calls.append((attempt, list(counts)))
        labellings = [rerun] if attempt else swept
        return [F.one_hot(labels, count).float() for labels, count in zip(labellings, counts, strict=True)]

    monkeypatch.setattr(turtle, "sweep", scripted_sweep)
    views = [view.numpy() for view in synthetic_views()[1]]
    return cluster_side(views, np.ones(120, bool), max_clusters=len(swept) + 1, device="cpu"), calls


def test_smaller_count_wins_ties_and_is_run_again(monkeypatch):
    groups = synthetic_views()[0]
    swept = [0 * groups, groups.clamp(max=1), groups, 4 - groups]
    found, calls = cluster_with_scripted_runs(monkeypatch, swept, rerun=3 * (groups == 0))
    assert calls == [(0, [2, 3, 4, 5]), (1, [4])]
    assert len(found) == 2 and np.array_equal(found.labels(1), groups == 0)


@pytest.mark.parametrize("sweep_collapses", [True, False])
def test_collapse_gives_a_message(monkeypatch, sweep_collapses):
    groups = synthetic_views()[0]
    swept = [0 * groups, 0 * groups if sweep_collapses else groups]
    found, calls = cluster_with_scripted_runs(monkeypatch, swept, rerun=0 * groups)
    assert found.activations.shape == (120, 0) and "one cluster" in found.message
    assert len(calls) == (1 if sweep_collapses else 2)


@pytest.mark.parametrize(("n_members", "message"), [(0, "only 0"), (9, "only 9"), (20, "the same")])
def test_sides_with_nothing_to_split(n_members, message):
    found = cluster_side([np.ones((20, 4)), np.zeros((20, 3))], np.arange(20) < n_members)
    assert found.activations.shape == (20, 0) and message in found.message


def test_more_clusters_than_members_and_a_constant_view():
    view = synthetic_views(10)[1][0].numpy()
    assert 2 <= len(cluster_side([view, np.ones((10, 2))], np.ones(10, bool), iterations=20)) <= 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(views=[]), "^views"),
        (dict(views=np.eye(12)), r"views\[0\] has shape \(12,\)"),
        (dict(views=[np.eye(12), np.eye(11)]), r"views\[1\] has shape"),
        (dict(views=[np.diag([1, 1, np.inf] * 4)]), r"views\[0\] .* row 2"),
        (dict(members=np.arange(12)), "members"),
        (dict(max_clusters=1), "max_clusters"),
        (dict(iterations=0), "iterations"),
        (dict(seed=-1), "seed"),
        (dict(device="abacus"), "abacus"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        cluster_side(**dict(views=[np.eye(12)], members=np.ones(12, bool)) | change)


def synthetic_candidates(clusters, count):
    return Candidates(sparse.csc_array(0.6 * (clusters[:, None] == np.arange(count))))


def test_merging_matches_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    clusters, bank = rng.permutation(np.arange(101) % 7 - 1), rng.random((101, 5)) < 0.4
    bank[:, 0], bank[:, 3], bank[:, 4] = False, True, bank[:, 1]  # two constant columns, and a tie
    merged = {}
    for cluster in range(6):
        aucs = {c: round(roc_auc_score(bank[:, c], clusters == cluster), 12) for c in (1, 2, 4)}
        merged.setdefault(max(aucs, key=aucs.get), []).append(cluster)
    matches = match_candidates_to_bank(synthetic_candidates(clusters, 6), bank)
    assert [(match.bank_concept, list(match.candidates)) for match in matches] == list(merged.items())
    for match in matches:
        union = np.isin(clusters, match.candidates)
        assert match.auc == pytest.approx(roc_auc_score(bank[:, match.bank_concept], union))


def test_merging_with_nothing_to_match():
    clusters = np.arange(6) % 2
    assert match_candidates_to_bank(synthetic_candidates(clusters, 0), np.eye(6)) == []
    for bank in (np.ones((6, 2)), np.ones((6, 0))):
        assert match_candidates_to_bank(synthetic_candidates(clusters, 2), bank) == []
    with pytest.raises(ValueError, match="each of the 6 examples"):
        match_candidates_to_bank(synthetic_candidates(clusters, 2), np.eye(5))


@pytest.mark.parametrize(
    ("peaks", "patience", "best", "last_tried"),
    [({3: 1}, 10, 3, 13), ({4: 1}, 10, 4, 25), ({3: 1, 40: 2}, 10, 3, 13), ({3: 1, 40: 2}, None, 40, 50)],
)
def test_the_search_stops_once_it_is_far_past_the_best_count(monkeypatch, peaks, patience, best, last_tried):
    tried = []

    def scripted_scores(views, counts, **_):
        tried.extend(counts)
        return np.array([peaks.get(count, 0.0) for count in counts])

    monkeypatch.setattr(turtle, "score_counts", scripted_scores)
    assert turtle.best_count([], range(2, 51), iterations=1, seed=0, patience=patience) == best
    assert tried == [*range(2, last_tried + 1)]
