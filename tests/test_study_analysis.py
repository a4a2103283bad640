"""A study's analysis, on synthetic answers with known counts."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from synthetic_study import synthetic_study

from hicem.cli.main import main
from hicem.study import chi_square
from hicem.study.analysis import analyse, summary
from hicem.study.questions import CHOICES, IMAGE, RELATIONSHIP
from hicem.study.store import Store, new_id

COLUMNS = ["participant", "position", "question", "group", "answer"]


def synthetic_answers(tables):
    "From each person's ((control yes, no), (experimental yes, no)), after five that must be discarded."
    rows = []
    for person, table in enumerate(tables):
        cells = [(group, answer) for group in ("control", "experimental") for answer in ("yes", "no")]
        given = [("control", "yes")] * 5 + [cells[i] for i in np.repeat(range(4), np.ravel(table))]
        rows += [(person, position, IMAGE, *cell) for position, cell in enumerate(given)]
    return pd.DataFrame(rows, columns=COLUMNS)


def test_the_papers_counts_are_recovered_from_among_warm_up_answers(request):
    published = pd.read_csv(request.config.rootpath / "data" / "user_study_counts.csv", index_col=[0, 1])
    published, rng = published.fillna(0).astype(int), np.random.default_rng(0)
    counted = [(*key, a) for key, row in published.iterrows() for a in CHOICES[key[0]] for _ in range(row[a])]
    rows = []
    for person, share in enumerate(np.array_split(rng.permutation(len(counted)), 20)):
        queues = {
            kind: [(kind, rng.choice(["control", "experimental"]), rng.choice(choices)) for _ in range(5)]
            + [counted[i] for i in share if counted[i][0] == kind]
            for kind, choices in CHOICES.items()
        }
        order = rng.permutation([kind for kind, queue in queues.items() for _ in queue])
        rows += [(person, position, *queues[kind].pop(0)) for position, kind in enumerate(order)]
    result = analyse(pd.DataFrame(rows, columns=COLUMNS).sample(frac=1, random_state=0))
    assert result.counts.equals(published) and result.answers["discarded"].sum() == 200
    for kind, table in ((RELATIONSHIP, [[17, 387], [270, 109]]), (IMAGE, [[4, 424], [244, 172]])):
        for prefix in ("", "yates_"):
            expected = stats.chi2_contingency(table, correction=bool(prefix))
            found = result.tests.loc[kind, [f"{prefix}statistic", f"{prefix}p_value"]].tolist()
            assert found == pytest.approx([expected.statistic, expected.pvalue], rel=1e-9, abs=0)


def test_from_the_database_to_the_csv_files(tmp_path):
    study, rng = synthetic_study(tmp_path, limit=40, name='=kind "{}", é'), np.random.default_rng(0)
    store, given, tables = Store(study), [], {kind: np.zeros((2, 2), int) for kind in CHOICES}
    for stops_after in (40, 40, 40, 0, 40, 3, 40, 25, 40, 40):
        store.enrol(person := new_id())
        seen = dict.fromkeys(CHOICES, 0)
        for _, position, question, _ in store.entries(person)[:stops_after]:
            choice = str(rng.choice(CHOICES[question.kind]))
            store.record(person, position, choice)
            seen[question.kind] += 1
            given.append([f"'{question.name}", question.group, choice, seen[question.kind] <= 5])
            if seen[question.kind] > 5 and choice != "not_sure":
                tables[question.kind][int(question.group == "control"), int(choice == "no")] += 1
    result = CliRunner().invoke(main, ["study", "analyse", str(tmp_path)])
    assert f"Participants who answered: 9. Answers: {len(given)}." in result.output
    exported = pd.read_csv(tmp_path / "analysis" / "answers.csv", dtype={"image": str})
    assert exported[["name", "group", "answer", "discarded"]].to_numpy().tolist() == given
    assert all((tmp_path / "images" / f"{row}.jpg").is_file() for row in exported["image"].dropna())
    tests = pd.read_csv(tmp_path / "analysis" / "tests.csv", index_col=0)
    for kind, table in tables.items():
        expected = stats.chi2_contingency(table, correction=False).pvalue
        assert f"p = {expected:.3g}" in result.output
        for found in (tests, chi_square(tmp_path / "analysis" / "counts.csv")):
            assert found.loc[kind, "p_value"] == pytest.approx(expected, rel=1e-5)


def synthetic_people(rng, n):
    "People who differ widely in how often they accept an experimental image. The true difference is 0.5."
    yes = rng.binomial(20, np.column_stack([np.full(n, 0.1), rng.beta(3, 2, n)]))
    return np.stack([yes, 20 - yes], 2)


def test_the_interval_agrees_with_scipys_bootstrap():
    tables = synthetic_people(np.random.default_rng(0), 20)
    tables[:5] *= 4  # pooling must weigh people by their answers

    def difference(people, axis):
        pooled = tables[people].sum(-3)
        return np.diff(pooled[..., 0] / pooled.sum(-1))[..., 0]

    level = 2 * stats.norm.cdf((20 / 19) ** 0.5 * 2.093) - 1
    expected = stats.bootstrap(
        [np.arange(20)], difference, confidence_level=level, method="percentile", random_state=1
    )
    found = analyse(synthetic_answers(tables)).tests.loc[IMAGE]
    assert [found["resampled_low"], found["resampled_high"]] == pytest.approx(
        expected.confidence_interval, abs=0.008
    )
    assert found.equals(analyse(synthetic_answers(tables)).tests.loc[IMAGE])


def test_the_interval_covers_where_the_independent_one_does_not():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        result = analyse(synthetic_answers(synthetic_people(rng, 10)))
        ours, naive = result.tests.loc[IMAGE], chi_square(result.counts.loc[[IMAGE]]).iloc[0]
        covered.append(
            [
                ours["resampled_low"] < 0.5 < ours["resampled_high"],
                naive["difference_low"] < 0.5 < naive["difference_high"],
            ]
        )
    ours, naive = np.mean(covered, 0)
    assert ours >= 0.88 > naive


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "control group has none left"),
        ([[[0, 0], [0, 0]]] * 30, "control group has none left"),
        ([[[9, 9], [0, 0]]], "experimental group has none left"),
        ([[[0, 5], [0, 5]]] * 6, "all 60 usable answers are alike"),
        ([[[0, 10], [9, 1]]], "smallest expected count is 4.5, and chi-square needs 5"),
        ([[[0, 50], [1, 49]]] * 6, "smallest expected count is 3.0"),
    ],
)
def test_too_few_answers_give_a_message_and_no_p_value(tables, message):
    result = analyse(synthetic_answers(tables))
    assert message in result.tests.loc[IMAGE, "note"] and message in summary(result)
    assert result.tests.filter(regex="p_value|statistic|resampled").isna().all(axis=None)
    assert "p =" not in summary(result) and "nan" not in summary(result)


@pytest.mark.parametrize(("people", "message"), [(1, "and has 1"), (4, "and has 4"), (5, "do not differ")])
def test_an_interval_needs_several_people_who_differ(people, message):
    result = analyse(synthetic_answers([[[0, 10], [10, 0]]] * people))
    assert message in summary(result) and "nan" not in summary(result)
    assert result.tests.loc[IMAGE, "statistic"] == 20 * people
    assert pd.isna(result.tests.loc[IMAGE, "resampled_low"])


def test_a_study_that_nobody_has_taken(tmp_path):
    synthetic_study(tmp_path)
    result = CliRunner().invoke(main, ["study", "analyse", str(tmp_path)])
    assert result.exit_code == 0 and result.output.count("Too few answers") == 2
    assert pd.read_csv(tmp_path / "analysis" / "answers.csv").empty
