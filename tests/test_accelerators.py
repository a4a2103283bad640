"""Whole jobs on a real GPU, against the CPU. Without one they are skipped."""

import numpy as np
import pytest
from synthetic_plates import synthetic_plates

import hicem
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.runner import run_plan


@pytest.mark.parametrize("method", ["clustering", "paper-sae"])
def test_a_model_fitted_there_opens_on_the_cpu_and_obeys_alike(accelerator, method, tmp_path):
    X, y, truth = synthetic_plates(400)
    model = hicem.HiCEMClassifier(method=method, max_epochs=20, random_state=0, device=accelerator)
    model.fit(X, y, concepts=truth[["fruit"]]).save(tmp_path / "model")
    loaded = hicem.load(tmp_path / "model").set_params(device="cpu")
    assert model.score(X, y) > np.unique(y, return_counts=True)[1].max() / len(y) + 0.2
    for correction in (None, {"fruit": True}):
        there, here = (m.predict_proba(X, interventions=correction) for m in (model, loaded))
        np.testing.assert_allclose(there, here, atol=1e-3)


def test_the_smoke_profile_scores_as_on_the_cpu(accelerator, tmp_path):
    there, here = (
        run_plan(
            make_plan(make_request("smoke", "MNIST-ADD", 0, device=device, output_dir=tmp_path / device))
        )
        for device in (accelerator, "cpu")
    )
    assert {record.setup["device"] for record in there.records} == {accelerator}
    aucs = [[r.metrics.get("provided_concept_auc", 0) for r in run.records] for run in (there, here)]
    assert max(aucs[0]) > 0.6 and np.median(np.abs(np.subtract(*aucs))) < 0.02
