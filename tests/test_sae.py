from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch.testing import assert_close

from hicem.splitting import BatchTopKSAE
from hicem.splitting.sae import Dictionary, dense_backward, finish_step, sae_optimiser, standardise_rows
from hicem.splitting.sae_steps import COMPILED, TILED, Objective, batch_cutoff, tuned_backward

both_passes = pytest.mark.parametrize("passes", [COMPILED, TILED], ids=["compiled", "tiled"])


def synthetic_embeddings(rows, width=16, seed=0):
    "Noisy copies of four points: like a CEM's embeddings, they leave many features dead."
    rng = np.random.default_rng(seed)
    return rng.normal(size=(4, width))[rng.integers(4, size=rows)] + 0.5 * rng.normal(size=(rows, width))


def synthetic_problem(rows, width, size, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    dictionary = Dictionary(width, size, generator)
    with torch.no_grad():  # a zero bias or a tied decoder would hide a misplaced term
        dictionary.bias.normal_(std=0.1, generator=generator)
        dictionary.decoder.add_(0.1 * torch.randn(size, width, generator=generator))
    return dictionary.to(dtype), standardise_rows(torch.tensor(synthetic_embeddings(rows, width))).to(dtype)


def assert_same_gradients(ours, oracle, tolerance):
    for mine, expected in zip(ours.parameters(), oracle.parameters(), strict=True):
        assert expected.grad.norm() > 0
        assert (mine.grad.cpu() - expected.grad).norm() <= tolerance * expected.grad.norm()


def train_side_by_side(dense, batches, objective, passes):
    "Train a tuned copy beside `dense`, comparing every step. Returns the dead features at each."
    tuned, cutoff, dead = deepcopy(dense), 0.0, []
    optimisers = {dictionary: sae_optimiser(dictionary, 0.01) for dictionary in (dense, tuned)}
    for batch in batches:
        loss, cutoff = tuned_backward(tuned, batch, objective, passes, cutoff)
        assert loss == pytest.approx(dense_backward(dense, batch, objective), rel=1e-9)
        assert_same_gradients(tuned, dense, 1e-8)
        assert torch.equal(tuned.idle, dense.idle)
        dead.append(dense.idle >= objective.dead_after)
        for dictionary, optimiser in optimisers.items():
            finish_step(dictionary, optimiser)
    assert_close(tuned.state_dict(), dense.state_dict())
    return torch.stack(dead)


@both_passes
@pytest.mark.parametrize(
    ("rows", "width", "size", "objective"),
    [
        pytest.param(60, 16, 12288, Objective(), id="the paper's settings"),
        pytest.param(200, 16, 128, Objective(k=2), id="fewer dead than aux_k"),
        pytest.param(200, 7, 301, Objective(3, 10, 1.0, 2), id="odd sizes, heavy auxiliary loss"),
        pytest.param(200, 3, 64, Objective(1, 1, 0.5, 1), id="one feature of each kind"),
        pytest.param(200, 16, 128, Objective(k=2, aux_weight=0), id="no auxiliary loss"),
        pytest.param(1, 16, 64, Objective(k=4, aux_k=8), id="one example"),
        pytest.param(3, 16, 64, Objective(k=64, aux_k=8, dead_after=1), id="too few positive activations"),
    ],
)
def test_tuned_training_follows_dense_training(passes, rows, width, size, objective):
    dictionary, x = synthetic_problem(rows, width, size)
    assert train_side_by_side(dictionary, [x] * 8, objective, passes)[-1].any()


@both_passes
def test_they_agree_as_features_die_and_revive_between_batches(passes):
    dictionary, x = synthetic_problem(250, 16, 256)
    dead = train_side_by_side(dictionary, x.split(60) * 3, Objective(4, 16, 0.25, dead_after=2), passes)
    assert (dead[:-1] & ~dead[1:]).any() and (~dead[:-1] & dead[1:]).any()


@both_passes
def test_they_agree_on_a_batch_of_several_blocks(passes):
    dictionary, x = synthetic_problem(1400, 16, 3072)
    assert train_side_by_side(dictionary, [x] * 2, Objective(8, 64, dead_after=1), passes).sum(1).min() > 64


def compare_in_single_precision(passes, device):
    dense, x = synthetic_problem(300, 16, 12288, torch.float32)
    dense.idle += Objective().dead_after
    tuned = deepcopy(dense).to(device)
    loss, _ = tuned_backward(tuned, x.to(device), Objective(), passes)
    assert loss == pytest.approx(dense_backward(dense, x, Objective()), rel=1e-3)
    assert_same_gradients(tuned, dense, 0.01)  # rounding may swap two features at a cutoff


@both_passes
def test_they_agree_in_single_precision(passes):
    compare_in_single_precision(passes, "cpu")


def test_they_agree_on_an_accelerator(accelerator):
    compare_in_single_precision(TILED, accelerator)


@both_passes
def test_the_auxiliary_loss_adds_no_bias_and_shares_the_main_scale(passes):
    dictionary = Dictionary(2, 2, torch.Generator()).double()
    weights = {"encoder": torch.eye(2), "decoder": torch.eye(2) / 2, "bias": torch.ones(2)}
    dictionary.load_state_dict(weights | {"idle": torch.tensor([0, 5])})
    x, objective = torch.tensor([[5.0, 3.0]]).double(), Objective(k=1, aux_weight=0.5)
    # Activations (4, 2); reconstruction (3, 1); residual (2, 2), of which the dead feature explains (0, 1).
    by_hand = (2**2 + 2**2) / 2 + 0.5 * (2**2 + 1**2) / 2
    assert tuned_backward(dictionary, x, objective, passes)[0] == by_hand
    assert dense_backward(dictionary, x, objective) == by_hand


@both_passes
@pytest.mark.parametrize("floor", [0.0, 10.0, 1000.0])
@pytest.mark.parametrize("count", [1, 50, 1000])
def test_activations_tied_at_the_cutoff_are_all_kept(passes, floor, count):
    rng = np.random.default_rng(count)
    x, encoder = (torch.tensor(rng.integers(-3, 4, size)).double() for size in [(200, 5), (5, 40)])
    activations = x @ encoder
    expected = activations >= activations.flatten().sort().values[-count]
    cutoff, fired = batch_cutoff(x, encoder, count, passes, floor)
    assert torch.equal(activations > cutoff, expected) and torch.equal(fired, expected.any(0))


def test_the_compiled_passes_do_not_depend_on_the_number_of_threads():
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        dictionary, x = synthetic_problem(3000, 16, 3072, torch.float32)
        loss_and_cutoff = tuned_backward(dictionary, x, Objective(8, 64, dead_after=1), COMPILED)
        results.append((loss_and_cutoff, dictionary.encoder.grad, dictionary.decoder.grad))
    assert_close(*results, rtol=0, atol=0)


def small_sae(**changes):
    return BatchTopKSAE(**dict(dict_size=96, k=3, epochs=12, random_state=0, device="cpu") | changes)


def test_labels_do_not_depend_on_the_batch():
    sae, unseen = small_sae().fit(synthetic_embeddings(200)), synthetic_embeddings(50, seed=1)
    alone = np.vstack([sae.transform(row[None]).toarray() for row in unseen])
    among_others = sae.transform(np.vstack([synthetic_embeddings(300), unseen])).toarray()[300:]
    assert alone.any() and np.array_equal(alone > 0, among_others > 0)


def test_the_public_attributes_are_the_whole_state():
    embeddings = 40 * synthetic_embeddings(200) + 7
    sae = small_sae(batch_size=64).fit(embeddings)
    x = (embeddings - embeddings.mean(1, keepdims=True)) / (embeddings.std(1, ddof=1, keepdims=True) + 1e-5)
    activations = (x - sae.bias_) @ sae.encoder_
    codes = sae.transform(embeddings).toarray()
    np.testing.assert_allclose(codes, activations * (activations > sae.threshold_), atol=1e-5)
    assert (codes > 0).sum(1).mean() == pytest.approx(sae.k, rel=0.1)


def test_a_seed_fixes_the_fit_and_refitting_starts_afresh():
    embeddings, state = synthetic_embeddings(100), torch.get_rng_state()
    first = small_sae().fit(embeddings)
    again = clone(first).fit(synthetic_embeddings(30, width=5)).fit(embeddings)
    assert np.array_equal(first.encoder_, again.encoder_) and first.threshold_ == again.threshold_
    assert not np.array_equal(first.encoder_, small_sae(random_state=1).fit(embeddings).encoder_)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(embeddings, synthetic_embeddings(100))


@pytest.mark.parametrize(
    ("name", "value"),
    [("k", 0), ("k", 97), ("epochs", -1), ("learning_rate", 0), ("aux_weight", -1), ("device", "gpu")],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        small_sae(**{name: value}).fit(synthetic_embeddings(20))


def test_bad_embeddings_are_refused():
    with pytest.raises(NotFittedError):
        small_sae().transform(synthetic_embeddings(20))
    with pytest.raises(ValueError, match="NaN"):
        small_sae().fit(np.vstack([synthetic_embeddings(20), np.full(16, np.nan)]))
    with pytest.raises(ValueError, match="expecting 16 features"):
        small_sae().fit(synthetic_embeddings(20)).transform(synthetic_embeddings(20, width=8))


def test_fitting_on_an_accelerator_follows_the_cpu(accelerator):
    ours, cpu = (small_sae(device=device).fit(synthetic_embeddings(200)) for device in (accelerator, "cpu"))
    assert ours.loss_curve_ == pytest.approx(cpu.loss_curve_, rel=0.01)
    assert ours.threshold_ == pytest.approx(cpu.threshold_, rel=0.01)
