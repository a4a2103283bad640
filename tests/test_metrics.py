import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hicem.metrics import concept_aucs


def test_aucs_agree_with_scikit_learn_on_small_tied_subsets(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(2, 60), 6)
    truth, among = (
        rng.random(shape) < [0.5, 0.5, 0.5, 0.05, 0.95, 0],
        rng.random(shape) < [1, 0.5, 0, 1, 1, 1],
    )
    scores = rng.integers(1 + seed % 6, size=shape).astype(np.float32)
    expected = [
        roc_auc_score(t[rows], s[rows]) if len(set(t[rows])) == 2 else np.nan
        for s, t, rows in zip(scores.T, truth.T, among.T, strict=True)
    ]
    np.testing.assert_allclose(concept_aucs(scores, truth, among), expected, atol=1e-12)


def test_single_precision_scores_lose_nothing_on_a_large_set():
    rng = np.random.default_rng(0)
    truth = rng.random((200_000, 1)) < 0.4
    scores = (truth + rng.normal(size=truth.shape)).astype(np.float32)
    assert concept_aucs(scores, truth)[0] == pytest.approx(roc_auc_score(truth, scores), abs=1e-12)
