import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import FunctionTransformer

from hicem.splitting import BatchTopKSAE
from hicem.splitting.candidates import MIN_EXAMPLES, Candidates, split_side
from hicem.splitting.matching import match_bank_to_candidates

SYNTHETIC_NOISE = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)


def split(embeddings):
    sae = BatchTopKSAE(dict_size=64, k=2, epochs=8, random_state=0, device="cpu")
    return split_side(sae, embeddings, np.ones(len(embeddings), dtype=bool))


@pytest.mark.parametrize(
    "embeddings",
    [
        pytest.param(SYNTHETIC_NOISE[:0], id="no training examples"),
        pytest.param(SYNTHETIC_NOISE[: MIN_EXAMPLES - 1], id="one too few"),
        pytest.param(0 * SYNTHETIC_NOISE, id="zeros"),
        pytest.param(SYNTHETIC_NOISE[0] * (1 + 1e-7 * SYNTHETIC_NOISE), id="constant but for rounding"),
    ],
)
def test_a_degenerate_set_gives_no_sub_concepts_and_a_message(embeddings):
    candidates = split(embeddings)
    assert len(candidates) == 0 and candidates.message
    assert match_bank_to_candidates(candidates, embeddings > 0) == []


def test_the_smallest_allowed_set_is_split():
    candidates = split(SYNTHETIC_NOISE[:MIN_EXAMPLES])
    assert len(candidates) > 1 and not candidates.message


def test_copies_of_an_embedding_get_the_same_labels():
    labels = split(SYNTHETIC_NOISE[np.arange(40) % 3]).activations.toarray() > 0
    assert labels.any() and np.array_equal(labels[3:], labels[:-3])


def test_candidates_are_indexed_by_training_row_not_by_place_on_the_side():
    codes, members = SYNTHETIC_NOISE.clip(0) * (np.arange(16) != 5), np.arange(40) % 3 > 0
    candidates = split_side(FunctionTransformer(), codes, members)
    expected = np.delete(codes * members[:, None], 5, axis=1)
    assert np.array_equal(candidates.activations.toarray(), expected)
    assert candidates.prototypes(7, count=3)[0].tolist() == np.argsort(-expected[:, 7])[:3].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_matching_agrees_with_a_loop_over_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((400, 6)) < 0.3
    bank = labels[:, rng.integers(6, size=6)] ^ (rng.random((400, 6)) < [0, 0.1, 0.1, 0.2, 0.3, 0.5])
    aucs = np.array([[roc_auc_score(truth, label) for label in labels.T] for truth in bank.T])
    claims = sorted((row.max(), row.argmax(), concept) for concept, row in enumerate(aucs))
    expected = {(candidate,): concept for auc, candidate, concept in claims if auc > 0.7}  # the best is last
    matches = match_bank_to_candidates(Candidates(sparse.csc_array(labels * rng.random(labels.shape))), bank)
    assert {match.candidates: match.bank_concept for match in matches} == expected
