"Copies, near repeats and markers neither flatter a score nor mislead discovery. All data is synthetic."

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from hicem import HiCEMClassifier, load
from hicem.cli import learning
from hicem.cli.main import main
from hicem.splitting.sae import BatchTopKSAE


def brief(**settings):
    return HiCEMClassifier(**{"max_epochs": 1, "random_state": 0} | settings)


def repeated(width, noise, examples=100, times=6, seed=0):
    "Features, a class that is a coin toss for each example, and which example each row shows."
    rng = np.random.default_rng(seed)
    example = rng.permutation(examples * times) % examples
    features = rng.normal(size=(examples, width))[example] + noise * rng.normal(size=(len(example), width))
    return features, rng.permutation(examples)[example] % 2, example


def kinds(size=600, width=8, seed=0):
    "Four kinds in two classes."
    rng, kind = np.random.default_rng(seed), np.arange(size) % 4
    return np.eye(4)[kind][:, np.arange(width) % 4] + 0.1 * rng.normal(size=(size, width)), kind // 2, kind


def fine(model):
    return model.fine_labels_["class"].to_numpy(str)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    "Runs `hicem fit` on a table, and gives what it said and which rows it trained on."
    held, choose = [], learning.rows_to_hold_back
    monkeypatch.setattr(learning, "rows_to_hold_back", lambda *given: held.append(choose(*given)) or held[-1])

    def run(features, classes, *options, **columns):
        table = pd.DataFrame(features).add_prefix("x").assign(label=np.array(["a", "b"])[classes], **columns)
        table.to_csv(tmp_path / "t.csv", index=False)
        given = ["fit", tmp_path / "t.csv", "--target", "label", "--feature", "x*", "--out", tmp_path / "m"]
        result = CliRunner().invoke(main, [*map(str, [*given, "--overwrite", *options])])
        assert result.exit_code == 0, result.output
        return result.output, ~held[-1]

    return run


QUICK = "--depth", 0, "--max-epochs", 1
AT_RANDOM = "--hold-back", 0.2, *QUICK


@pytest.mark.parametrize(
    ("width", "noise", "examples", "times"),
    [
        (2, 0, 100, 6),
        (2, 0.005, 100, 6),
        (16, 0.2, 100, 6),
        (1000, 0.3, 50, 4),
        (8, 0.05, 20, 30),
        (8, 0, 12, 80),
    ],
)
def test_repeats_are_held_back_together(fit, width, noise, examples, times):
    features, coin, example = repeated(width, noise, examples, times)
    said, trained = fit(features, coin, *AT_RANDOM)
    assert not set(example[trained]) & set(example[~trained]) and 0.1 < (~trained).mean() < 0.3
    assert int(re.search(r"from (\d+) groups", said)[1]) <= len(set(example[~trained]))


def test_the_interval_is_that_of_the_different_examples(fit):
    said, _ = fit(*repeated(16, 0)[:2], *AT_RANDOM)
    share, *interval = map(
        float, re.search(r"rows: ([\d.]+)% \(95% interval (\d+)% to (\d+)%", said).groups()
    )
    wanted = binomtest(round(share / 5), 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(interval, 100 * np.array(wanted), atol=0.51)


def test_copies_of_many_yes_or_no_features_are_held_back_together(fit):
    features, coin, example = repeated(14, 0)
    _, trained = fit((features > 0).astype(int), coin, *AT_RANDOM)
    assert not set(example[trained]) & set(example[~trained])


def test_repeats_join_the_given_groups(fit):
    features, coin, example = repeated(16, 0.01, 300, 2)
    visit = np.where(example < 200, example // 2, 1000 + np.arange(600))
    _, trained = fit(features, coin, *AT_RANDOM, "--group", "visit", visit=visit)
    assert not any(set(own[trained]) & set(own[~trained]) for own in (example, visit)) and not trained.all()


def test_a_blank_row_in_every_group_leaves_rows_to_hold_back_and_is_reported(fit):
    features, classes, _ = kinds(400)
    features[::10] = 0
    said, trained = fit(features, classes, *AT_RANDOM, "--group", "visit", visit=np.arange(400) // 10)
    assert (
        40 <= (~trained).sum() <= 120 and f"the {(~trained).sum() * 9 // 10} rows that share nothing" in said
    )


def test_a_class_that_is_one_row_is_tested_and_reported(fit):
    features, classes, _ = kinds(200, width=40)
    features[classes == 0] = features[0]
    said, trained = fit(features, classes, *AT_RANDOM)
    assert np.bincount(classes[~trained]).tolist() == [20, 20] and "the 20 rows that share nothing" in said


@pytest.mark.parametrize("coded", [lambda flags: flags, lambda flags: np.c_[flags, 1 - flags]])
def test_rows_that_are_equal_by_chance_are_scored_as_new_ones_would_be(coded):
    flags, new = np.random.default_rng(0).integers(2, size=(2, 600, 3))
    model = brief(depth=0, max_epochs=30, learning_rate=0.02).fit(coded(flags), flags.sum(1) % 2)
    assert model.validation_accuracy_["HiCEM"] == model.score(coded(new), new.sum(1) % 2) == 1


@pytest.mark.parametrize("shape", ["tight classes", "small tight kinds", "chains", "plane"])
def test_every_class_has_rows_on_both_sides(fit, shape):
    rng, classes = np.random.default_rng(0), np.arange(600) // 300
    noise, kind = rng.normal(size=(600, 32)), np.arange(600) // np.where(classes, 300, 75)
    if shape == "small tight kinds":
        classes, kind = (np.arange(600) >= 60).astype(int), np.minimum(np.arange(600) // 30, 2)
    features = {"chains": noise.cumsum(0), "plane": noise[:, :2]}.get(shape)
    features = rng.normal(size=(4, 32))[kind] + 1e-4 * noise if features is None else features
    _, trained = fit(features, classes, *AT_RANDOM)
    assert (
        pd.Series(~trained)
        .groupby(classes if shape in ("chains", "plane") else kind)
        .mean()
        .between(0.1, 0.35)
        .all()
    )
    assert shape != "chains" or (trained[1:] != trained[:-1]).sum() < 30  # in runs, and not frame by frame


@pytest.mark.parametrize("noise", [0, 0.1])
def test_validation_rows_do_not_repeat_training_rows(noise, tmp_path):
    features, coin, _ = repeated(64, noise)
    model = brief(depth=0, max_epochs=10, learning_rate=0.02, validation_fraction=0.3).fit(features, coin)
    assert model.validation_accuracy_.max() < 0.75
    model.save(tmp_path)
    assert load(tmp_path).refit(features, coin).validation_accuracy_.equals(model.validation_accuracy_)


def test_a_large_table_is_searched_in_parts(fit, monkeypatch):
    monkeypatch.setattr("hicem.estimator.repeats._EXHAUSTIVE", 2000)
    features, coin, example = repeated(70, 0.1, 2000, 2)
    _, trained = fit(features.round(3), coin, *AT_RANDOM)
    assert np.isin(example[~trained], example[trained]).mean() < 0.01


def test_a_tables_split_is_also_scored_on_the_rows_that_share_nothing(fit, tmp_path):
    features, coin, _ = repeated(16, 0, 300, 1)
    features[200:220], features[220:230], coin[200:230] = features[:20], features[20:30] + 0.01, coin[:30]
    visit = np.r_[0:230, 100:115, 245:300]
    said, trained = fit(
        features, coin, *QUICK, "--group", "visit", visit=visit, split=["train"] * 200 + ["test"] * 100
    )
    assert trained.sum() == 200 and re.search(r"\b15 .*'visit'.*\b30 .*repeat", said)
    right = load(tmp_path / "m").predict(features[245:]) == np.array(["a", "b"])[coin[245:]]
    assert f"55 rows that share nothing: {right.mean():.1%}" in said


@pytest.mark.parametrize("with_concepts", [False, True])
@pytest.mark.parametrize(("width", "noise"), [(2, 0), (16, 0), (16, 0.05), (300, 0.1)])
def test_repeated_noise_has_no_sub_concepts(width, noise, with_concepts):
    features, coin, _ = repeated(width, noise)
    concepts = {"large": coin} if with_concepts else None
    assert brief().fit(features, coin, concepts=concepts).sub_concepts_.empty


def test_copies_change_no_fine_label_and_share_their_own():
    features, classes, _ = kinds(200)
    rows = np.r_[0:200, np.arange(10).repeat(30)]
    plain, copied = brief().fit(features, classes), brief().fit(features[rows], classes[rows])
    assert adjusted_rand_score(fine(plain)[rows], fine(copied)) == 1
    copied.split(features[rows], "0", 5)
    assert set(fine(copied)[10:200]) == set(fine(copied))  # none is only some copies
    assert (fine(copied) == fine(copied)[rows]).all()


@pytest.mark.parametrize("count", [3, 5])
def test_rows_that_are_equal_by_chance_get_equal_fine_labels(count):
    flags = np.random.default_rng(0).integers(3, size=(600, 3))
    labels = fine(brief(n_children=count).fit(flags, flags[:, 0] > 0))
    assert pd.Series(labels).groupby(flags @ [9, 3, 1]).nunique().max() == 1


def test_small_tight_kinds_are_all_learned():
    rng, kind = np.random.default_rng(0), np.arange(600) % 20
    features = np.eye(20)[kind] + 0.04 * rng.normal(size=(600, 20))
    model = brief(max_epochs=10, learning_rate=0.01).fit(features, kind < 10)
    assert adjusted_rand_score(kind, model.predict_fine(features)["class"]) > 0.99


@pytest.mark.parametrize(
    ("marker", "rows", "width"), [(-9999, 3, 2), (-9999, 150, 2), (999.9, 40, 40), (1e30, 40, 2), (0, 20, 2)]
)
def test_a_marker_does_not_hide_the_feature_that_gives_the_class(marker, rows, width):
    features, new = 10 + 0.01 * np.random.default_rng(0).normal(size=(2, 500, width))
    classes = features[:, 0] > 10
    features[:rows, 0] = marker
    model = brief(depth=0, max_epochs=20, learning_rate=0.01).fit(features, classes)
    assert model.score(new, new[:, 0] > 10) > 0.88


def test_two_codes_do_not_hide_a_yes_or_no_feature(fit):
    flags = np.random.default_rng(0).integers(2, size=(400, 2))
    said, _ = fit(
        np.where(np.arange(400)[:, None] < 12, np.arange(400)[:, None] % 2 + 998, flags),
        flags[:, 0],
        "--hold-back",
        0.2,
        "--depth",
        0,
        "--max-epochs",
        20,
    )
    assert float(re.search(r"rows: ([\d.]+)%", said)[1]) > 90


@pytest.mark.parametrize("with_concepts", [False, True])
@pytest.mark.parametrize("width", [8, 40])
def test_a_marker_is_no_kind_and_hides_none(width, with_concepts):
    features, classes, kind = kinds(width=width)
    features[np.random.default_rng(0).random(features.shape) < 0.02] = -9999
    model = brief(max_epochs=5).fit(features, classes, concepts={"one": classes} if with_concepts else None)
    found = model.training_concepts_[model.sub_concepts_.index].to_numpy().argmax(1)
    assert adjusted_rand_score(kind[classes == 1], found[classes == 1]) > 0.95


@pytest.mark.parametrize("column", ["rare flag", "heavy tail", "top-coded"])
def test_honest_far_values_still_give_the_class(column):
    rng = np.random.default_rng(0)
    features, rare = rng.normal(size=(600, 3)), np.arange(600) < 18
    tail = np.sort(rng.lognormal(0, 1.5, 600))[::-1]
    features[:, 0] = {"rare flag": rare, "heavy tail": tail, "top-coded": np.where(rare, 99999, tail)}[column]
    model = brief(depth=0, max_epochs=20, learning_rate=0.01).fit(features, rare)
    assert (model.predict(features) != rare).sum() <= 4


def test_a_plain_background_is_no_marker():
    rng, kind = np.random.default_rng(0), np.arange(400) % 4
    pixels = np.where(np.eye(4)[kind].repeat(16, axis=1), rng.integers(25, 35, (400, 64)), 255)
    assert adjusted_rand_score(kind, fine(brief().fit(pixels, kind < 2))) == 1


SPLITTERS = ["clustering", BatchTopKSAE(32, 2, 5), KMeans(2)]


@pytest.mark.parametrize("method", [*SPLITTERS, make_pipeline(MinMaxScaler(), NMF(2, tol=0.1))], ids=str)
def test_asking_scikit_learn_for_data_frames_changes_nothing(method):
    features, classes, _ = kinds(280, width=300)
    features[::50, 0] = -9999

    def results():
        model = brief(method=method, max_children=2).fit(features, classes)
        rows = model.ask(features, 4)
        model.split(features, "0", 3).answer(features, {0: "0/first"}).refit(features, classes)
        return [*rows, *fine(model), *model.predict_fine(features)["class"], str(model.explain(features[0]))]

    with config_context(transform_output="pandas"):
        found = results()
    assert found == results()
