"`evaluate`, `suspects` and `familiarity`, and their commands."

import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, kstest
from sklearn.metrics import confusion_matrix, roc_auc_score
from test_commands import hicem

from hicem import HiCEMClassifier, load

NAMES = np.array(["<cat>", "dog", "fox"])


def synthetic(size, seed, gap=7):
    "Three classes of two kinds each."
    kinds = np.arange(size) % 6
    return (
        np.random.default_rng(seed).normal(size=(size, 7)) + gap * np.eye(7)[kinds],
        NAMES[kinds // 2],
        kinds,
    )


def fitted(X, y, **given):
    return HiCEMClassifier(max_epochs=15, n_children=2, random_state=0).fit(X, y, **given)


@pytest.fixture(scope="module")
def model():
    return fitted(*synthetic(360, 0)[:2])


@pytest.mark.parametrize("seed", range(3))
def test_the_reports_numbers_are_those_of_plain_counts(model, seed):
    X, y, _ = synthetic(300, seed + 1, gap=2)
    report, predicted, said = model.evaluate(X, y), model.predict(X), model.predict_proba(X).max(1)
    counts, right = pd.DataFrame(confusion_matrix(y, predicted), NAMES, NAMES), predicted == y
    assert report.accuracy == pytest.approx(right.mean()) and right.mean() < 0.95
    for name, row in report.by_class.iterrows():
        interval = binomtest(counts.loc[name, name], 100).proportion_ci(method="wilson")
        assert [*row] == pytest.approx([100, counts.loc[name, name] / 100, *interval], abs=1e-4)
    assert report.by_class["accuracy"].is_monotonic_increasing
    assert [counts.loc[a, b] for a, b, _ in report.confusions.to_numpy()] == [*report.confusions["rows"]]
    assert report.confusions["rows"].sum() == (~right).sum() and report.by_group["rows"].sum() == 300
    bins = np.minimum(said * 10, 9).astype(int)
    gaps = sum(abs((said - right)[bins == n].sum()) for n in range(10))
    assert report.calibration_error == pytest.approx(gaps / 300, abs=1e-5)
    assert "<cat>" in str(report) and "<cat>" not in report._repr_html_()


def test_a_failing_kind_is_the_worst_group_though_it_is_taken_for_another_class(model):
    X, y, kinds = synthetic(300, 1)
    X[kinds == 1, 4] += 12
    groups = (report := model.evaluate(X, y)).by_group
    assert (kinds[report.groups == groups.index[0]] == 1).mean() > 0.9
    assert groups["accuracy"].iloc[0] < 0.3 < 0.9 < groups["accuracy"].iloc[1:].min()


def test_a_kind_too_rare_for_a_group_is_still_shown_to_fail():
    X, y, kinds = synthetic(600, 0)
    y[[1, 7]], kept = "dog", (kinds != 1) | (np.arange(600) < 24)
    model = HiCEMClassifier(max_epochs=15, random_state=0).fit(X[kept], y[kept])
    X, y, kinds = synthetic(300, 1)
    report = model.evaluate(X, y)
    assert (kinds[report.groups.index[report.groups == report.by_group.index[0]]] == 1).mean() > 0.9


def test_rows_like_those_in_training_seldom_make_a_group_of_their_own(model):
    reports = (model.evaluate(*synthetic(size, seed)[:2]) for seed in (1, 2, 3) for size in (120, 360, 900))
    assert np.mean([len(report.by_group) > 6 for report in reports]) < 0.25


def test_classes_may_be_true_and_false():
    X, y, _ = synthetic(120, 0)
    assert {*fitted(X, y == "dog").evaluate(X, y == "dog").by_class.index} == {True, False}


def test_fine_labels_and_a_bank_give_the_papers_auc(model):
    X, y, kinds = synthetic(300, 1, gap=3)
    own = model.fine_labels_["class"][:6]
    probs = model.predict_concepts(X)
    auc = np.mean([roc_auc_score(kinds == kind, probs[path]) for kind, path in own.items()])
    by_label, by_bank = (model.evaluate(X, y, fine=fine).fine for fine in (kinds, pd.get_dummies(kinds)))
    assert by_label.iloc[-1] == pytest.approx(auc, abs=1e-4) and by_bank.equals(by_label.iloc[1:])
    assert by_label.iloc[0] == (model.predict_fine(X)["class"] == own.to_numpy()[kinds]).mean()
    with pytest.raises(ValueError, match="each of the 300"):
        model.evaluate(X, y, fine=kinds[1:])


def test_training_rows_and_new_classes_do_not_flatter(model):
    X, y, _ = synthetic(360, 0)
    new = synthetic(60, 1)[0]
    report = model.evaluate(np.vstack([X, new]), [*y, *["wolf"] * 60])
    assert report.overall.iloc[:2, :2].to_numpy().tolist() == [[420, 360 / 420], [60, 0]]
    assert report.by_class.index[0] == "wolf" and report.by_group["rows"].sum() == 360
    with pytest.raises(ValueError, match="No label in y"):
        model.evaluate(X, np.zeros(360))


def test_a_model_of_concepts_is_scored_by_its_sub_concepts_too():
    X, y, kinds = synthetic(360, 0)
    model = fitted(X, y, concepts=pd.DataFrame({"pet": kinds < 2, "wild": kinds > 3}))
    assert model.evaluate(*synthetic(120, 1)[:2]).by_group["rows"].tolist() == [20] * 4


@pytest.mark.parametrize("copies", [1, 6])
def test_flipped_classes_are_the_suspects_even_when_their_repeats_agree(copies):
    X, y, kinds = synthetic(240, 0)
    X = np.hstack([X.repeat(4, 1), np.random.default_rng(1).normal(size=(240, 60))])  # room to memorise
    y[:4], y[4] = NAMES[(kinds[:4] // 2 + 1) % 3], "owl"
    X, y = X.repeat(copies, 0), y.repeat(copies)
    found = HiCEMClassifier(max_epochs=1, depth=0, random_state=0).fit(X, y).suspects(X)
    first = found.head(4 * copies)
    assert sorted(first["row"]) == [*range(4 * copies)] and "owl" not in set(found["given"])
    assert (first["suggested"] == NAMES[kinds[first["row"] // copies] // 2]).all()


@pytest.mark.parametrize("copies", [1, 5])
def test_familiarity_is_uniform_for_rows_like_the_old_and_low_for_a_new_kind(copies):
    X, y, _ = synthetic(600, 0)
    model = HiCEMClassifier(max_epochs=1, depth=0, random_state=0).fit(X.repeat(copies, 0), y.repeat(copies))
    new = synthetic(600, 1)[0]
    assert kstest(model.familiarity(new), "uniform").statistic < 0.1
    assert np.median(model.familiarity(new + 7 * np.eye(7)[6])) < 0.01


def test_rows_that_are_all_in_one_group_still_give_a_scale():
    X, y, _ = synthetic(300, 0)
    model = HiCEMClassifier(max_epochs=1, depth=0, random_state=0).fit(X, y, groups=np.zeros(300))
    assert model.familiarity(synthetic(300, 1)[0]).mean() == pytest.approx(0.5, abs=0.1)


def test_a_model_saved_from_python_asks_for_its_training_features(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, X, (new, y, _) = load(tmp_path / "model"), synthetic(360, 0)[0], synthetic(30, 1)
    with pytest.raises(ValueError, match="among="):
        loaded.familiarity(new)
    with pytest.raises(ValueError, match="Row 0 is not"):
        loaded.familiarity(new, among=X[::-1])
    assert np.array_equal(loaded.familiarity(new, among=X), model.familiarity(new))
    assert len(model.evaluate(new, y).overall) == 1 + len(loaded.evaluate(new, y).overall)


def test_the_commands_find_a_wrong_class_a_strange_row_and_the_score(tmp_path):
    def table(name, X, y):
        pd.DataFrame(X, columns=[*"abcdefg"]).assign(kind=y).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    X, y, _ = synthetic(240, 0)
    y[10] = "dog"
    hicem("fit", table("old.csv", X, y), "--target", "kind", "--max-epochs", "15", "--out", tmp_path / "m")
    suspects = pd.read_csv(io.StringIO(hicem("suspects", tmp_path / "m").stdout))
    assert suspects.iloc[:, :3].to_numpy().tolist() == [[12, "dog", "fox"]]  # as a spreadsheet counts
    X, y, _ = synthetic(42, 1)
    X[5, 6] = 9
    typed = table("new.csv", X, ["", "N/A", "fox", "DOG ", *y[4:]])
    predicted = hicem("predict", tmp_path / "m", typed)
    assert pd.read_csv(io.StringIO(predicted.stdout))["familiarity"][5] == 0 and "of 42" in predicted.stderr
    scored = hicem("evaluate", tmp_path / "m", typed)
    assert "97.5%" in scored.stdout and "2 of 42" in scored.stderr
    assert "--target" in hicem("evaluate", tmp_path / "m", typed, "--target", "a", status=1).output
