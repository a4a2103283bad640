"""The rule for verdicts, on synthetic records."""

import numpy as np
import pytest
from scipy import stats

from hicem.paper.names import Method
from hicem.paper.records import Record, Results
from hicem.paper.show.claims import BEATS, CLAIMS
from hicem.paper.show.verdicts import findings, judge, verdict, verdicts_table
from hicem.paper.show.workings import cost_table

NEAR_THE_CEM = CLAIMS["RQ2"][0]  # no more than 2 points below
LEVEL, BELOW, UNSURE = [0.1, -0.1, 0], [-5.1, -4.9, -5], [-6, 1, 2]


def synthetic(dataset, gaps, method=Method.HICEM, rival=Method.CEM, **setup):
    "The seeds differ far more than the methods do, so only paired seeds can decide."
    return [
        Record(dataset, row, seed, {"task_accuracy": 0.2 + 0.3 * (seed % 3) + gap / 100}, setup=setup)
        for seed, own in enumerate(gaps)
        for row, gap in [(method, own), (rival, 0)]
    ]


@pytest.mark.parametrize(
    "digits, shapes, expected",
    [
        (LEVEL, LEVEL, "supported"),
        (BELOW, BELOW, "contradicted"),
        (UNSURE, UNSURE, "inconclusive"),
        (LEVEL, BELOW, "mixed"),
        (LEVEL, UNSURE, "mixed"),
        ([-50], [], "inconclusive"),
        ([], [], "not tested here"),
    ],
)
def test_each_verdict_is_given_whatever_the_stand_ins_say(digits, shapes, expected):
    own = [*synthetic("MNIST-ADD", digits), *synthetic("SHAPES", shapes)]
    stand_ins = synthetic("PseudoKitchens", BELOW, coverage="our own render")
    stand_ins += synthetic("ImageNet", LEVEL, source="Tiny ImageNet")
    for records in (own, own + stand_ins):
        assert verdict(Results(tuple(records)), NEAR_THE_CEM) == expected


def test_a_partial_copy_and_the_authors_kitchens_vote():
    for records in (
        synthetic("CUB", BELOW, coverage="127 of 200 classes"),
        synthetic("PseudoKitchens", BELOW),
    ):
        assert verdict(Results(tuple(records)), NEAR_THE_CEM) == "contradicted"


def test_the_interval_is_scipys_paired_one(seed):
    rng = np.random.default_rng(seed)
    results = Results(tuple(synthetic("SHAPES", rng.normal(-2, 2, rng.integers(2, 11)))))
    ours, theirs = (
        [100 * r.metrics["task_accuracy"] for r in results.of("SHAPES", m)] for m in (Method.HICEM, "CEM")
    )
    found = findings(results, NEAR_THE_CEM)["SHAPES"]
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    assert found.seeds == len(ours)


def test_without_an_effect_one_run_in_twenty_decides():
    decided = [
        judge(v, BEATS).verdict != "inconclusive" for v in np.random.default_rng(0).normal(size=(1000, 3))
    ]
    assert 0.03 < np.mean(decided) < 0.07


def test_seeds_beyond_the_fixed_number_change_nothing():
    fixed, more = (Results(tuple(synthetic("CUB", [*UNSURE, 0, 0] + [0] * extra))) for extra in (0, 40))
    assert findings(more, NEAR_THE_CEM) == findings(fixed, NEAR_THE_CEM)


def test_the_table_judges_each_recipe_and_owns_up_to_the_backbone_and_the_seeds():
    written = synthetic("SHAPES", BELOW, backbones={"main": "ResNet-18"})
    released = synthetic("SHAPES", LEVEL, Method.HICEM_RELEASED, Method.CEM_RELEASED)
    table = verdicts_table(Results((*written, *released)))
    row = table.cells.Claim.str.endswith(NEAR_THE_CEM.text).argmax()
    assert table.cells.loc[row : row + 1, ["Verdict", "SHAPES"]].values.tolist() == [
        ["contradicted", "contradicted: −5.0 (−5.2 to −4.8), n = 3"],
        ["supported", "supported: 0.0 (−0.2 to 0.2), n = 3"],
    ]
    assert "SHAPES on ResNet-18" in table.notes[0] and "10 on SHAPES" in table.notes[1]
    whole = synthetic("CUB", [0] * 5, backbones={"main": "CLIP ViT-L/14 (stored)"})
    assert not any("CUB" in note for note in verdicts_table(Results(tuple(whole))).notes)


def test_the_cost_claim_reads_the_plain_forms():
    seconds = {"plain_clustering_seconds": 100, "tuned_sae_seconds": 9, "tuned_clustering_seconds": 3}
    results = Results(
        tuple(Record("MNIST-ADD", Method.COST, n, seconds | {"plain_sae_seconds": 24 + n}) for n in range(3))
    )
    found = findings(results, CLAIMS["Clustering"][-1])["MNIST-ADD"]
    assert (found.effect, found.verdict) == (75, "supported")
    assert cost_table(results).cells.values.tolist() == [["25 ± 1", "100 ± 0", "9 ± 0", "3 ± 0"]]
