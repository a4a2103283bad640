"An answer lands on the example that it was given for, with the name that was written."

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_commands import contents, hicem

from hicem import HiCEMClassifier, load
from hicem.project.attaching import attach_examples
from hicem.project.project import Project

KINDS = np.arange(80) % 4
TABLE = (
    pd.DataFrame(np.random.default_rng(0).normal(size=(80, 4)) + 9 * np.eye(4)[KINDS])
    .round(3)
    .add_prefix("f")
)
X, y = TABLE.copy(), pd.Series(np.array(["3", "3", "007", "b"])[KINDS])
QUICK = "--target", "kind", "--max-epochs", 1, "--children", "3=2"


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    TABLE.assign(kind=y).to_csv((folder := tmp_path_factory.mktemp("synthetic")) / "table.csv", index=False)
    hicem("fit", folder / "table.csv", *QUICK, "--out", folder / "model")
    return folder


@pytest.fixture
def folder(synthetic, tmp_path):
    return shutil.copytree(synthetic / "model", tmp_path / "model")


def answer(folder, table, status=0):
    table.to_csv(path := folder.with_name("answers.csv"), index=False)
    return hicem("answer", folder, path, status=status).stderr


def test_rows_that_are_typed_back_are_answers_and_the_untouched_are_not(folder):
    first, rows = read(folder / "labels.csv"), np.arange(0, 40, 4)
    hicem("move", folder, *(rows + 2), "--to", "new")
    edited = read(folder / "labels.csv")
    edited.loc[rows[:7], "fine"] = first["fine"][rows[:7]]
    assert "Spreading 7 answers" in answer(folder, edited)
    assert read(folder / "labels.csv").query("fine == '3/new'").index.tolist() == rows[7:].tolist()


def test_answers_find_their_examples_after_the_table_is_sorted_and_fitted_again(folder, tmp_path):
    questions = read(io.StringIO(hicem("ask", folder, "-n", 12).stdout))
    asked, order = questions["row"].astype(int) - 2, TABLE["f0"].argsort()
    TABLE.assign(kind=y).iloc[order].to_csv(tmp_path / "sorted.csv", index=False)
    hicem("fit", tmp_path / "sorted.csv", *QUICK, "--out", folder, "--overwrite")
    answer(folder, questions.assign(answer=[f"was {row}" for row in asked]))
    given = load(folder).answers_.str.partition("was ")[2].astype(int)
    assert len(given) == 12 and given.tolist() == order[given.index].tolist()


def test_a_file_without_ids_is_read_by_its_texts(tmp_path):

    HiCEMClassifier(max_epochs=1, random_state=0).fit(X, y).save(folder := tmp_path / "model")
    attach_examples(Project(folder), X, texts=[f"text {n}" for n in range(80)])
    answer(folder, pd.DataFrame({"row": [0], "text": ["text 4"], "answer": "four"}))
    assert load(folder).answers_.to_dict() == {4: "3/four"}
    assert "no example" in answer(folder, pd.DataFrame({"row": [0], "text": ["gone"], "answer": "x"}), 1)


def test_a_label_means_the_group_that_had_it_when_the_file_was_written(folder):
    edited = read(folder / "labels.csv")
    edited.loc[0, "fine"] = edited["fine"][1]
    hicem(
        "rename",
        folder,
        *(f"{label[1:]}=was {n}" for n, label in enumerate(read(folder / "labels.csv")["fine"][:2])),
    )
    answer(folder, edited)
    assert load(folder).answers_.to_dict() == {0: "3/was 1"}


def test_a_column_of_the_users_own_ids_is_passed_over(folder):
    answer(folder, pd.DataFrame({"id": [17], "row": [5], "answer": "odd"}))
    assert load(folder).answers_.to_dict() == {3: "b/odd"}


@pytest.mark.parametrize(
    "labels", [[Path(f"{n}.png") for n in range(80)], np.arange(80) / 7, pd.timedelta_range(0, periods=80)]
)
def test_any_index_can_be_saved(tmp_path, labels):
    HiCEMClassifier(max_epochs=1, depth=0).fit(X.set_axis(labels), y.to_numpy()).save(tmp_path)
    assert [*map(str, load(tmp_path).fine_labels_.index)] == [*map(str, labels)]


def test_an_answer_never_makes_a_sibling_that_differs_only_in_case(folder):
    model = load(folder).rename({"3/1": "Other"}).move([0, 1], "3")
    assert model.hierarchy_.names[3:] == ("Other", "2")


def like_a_spreadsheet(cell):
    return {"3/1": "1-Mar", "3/2": "2-Mar", "007": "7"}.get(cell, cell)


@pytest.mark.parametrize("columns", [["row", "class", "fine", "confidence", "id"], ["id", "fine"]])
def test_one_edit_in_a_spreadsheet_is_one_answer(folder, columns):
    edited = read(folder / "labels.csv").map(like_a_spreadsheet)
    edited.loc[3, "fine"] = "b/odd"
    answer(folder, edited[columns].sample(frac=1, random_state=0))
    assert load(folder).answers_.to_dict() == {3: "b/odd"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns=["id", "confidence"]), "lacks the column 'id'"),
        (lambda t: t.assign(fine=t["fine"].str.lstrip("'").map(like_a_spreadsheet)), "made a date"),
        (lambda t: t.assign(**{"class": t["class"].mask(t.index == 7, "c")}), "row 9: there is no class"),
        (lambda t: t.assign(fine=t["fine"].mask(t.index == 7, "")), "row 9: its fine label was cleared"),
        (lambda t: t.assign(fine=t["fine"].mask(t.index == 7, "3")), "a class or a group"),
        (lambda t: t.assign(fine=t["fine"].mask(t.index == 7, "odd?")), "question mark"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(folder, spoil, message):
    edited, before = read(folder / "labels.csv"), contents(folder)
    edited.loc[3, "fine"] = "b/odd"
    assert message in answer(folder, spoil(edited), 1) and contents(folder) == before


def test_words_for_not_knowing_are_no_answer(folder):
    words = ["odd", "?", "-", "unknown", "don't know", "Not sure", "b/?"]
    answer(folder, pd.DataFrame({"row": np.arange(7) * 4 + 5, "answer": words}))
    assert load(folder).answers_.to_dict() == {3: "b/odd"}
    model = load(folder).answer(X.to_numpy(), dict(zip(range(3, 28, 4), words, strict=True)))
    assert model.answers_.to_dict() == {3: "b/odd"}


def test_a_name_is_a_name(synthetic, folder):
    names = ["AC/DC", "n/a", "~5kg", "a\\b", "=1+1", "'1-Mar"]
    answer(folder, pd.DataFrame({"row": np.arange(6) * 4 + 5, "answer": names}))
    expected = [f"b/{name.lstrip(chr(39))}" for name in names]
    labels = read(folder / "labels.csv")
    assert labels["fine"][3:24:4].tolist() == expected
    assert (
        read(io.StringIO(hicem("predict", folder, synthetic / "table.csv").stdout))["fine"][3:24:4].tolist()
        == expected
    )
    row = next(row for row in range(27, len(labels), 4) if labels["fine"][row] != "b/AC/DC")
    labels.loc[row, "fine"] = "b/AC/DC"
    answer(folder, labels)
    hicem("rename", folder, "b/AC/DC=rock")
    assert load(folder).answers_[[3, row]].tolist() == ["b/rock"] * 2


@pytest.mark.parametrize(
    "index",
    [
        np.arange(80),
        [f"p{n}" for n in range(80)],
        pd.date_range("2020", periods=80),
        pd.MultiIndex.from_arrays([KINDS, np.arange(80)]),
    ],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_a_pandas_index_means_the_same_rows_everywhere(tmp_path, index, as_array):
    table = TABLE.assign(kind=y, truth=KINDS).set_axis(index)
    shuffled = table.sample(frac=1, random_state=0)
    features = shuffled[[*TABLE]].to_numpy() if as_array else shuffled[[*TABLE]]
    HiCEMClassifier(max_epochs=1, n_children={"3": 2}, random_state=0).fit(features, shuffled["kind"]).save(
        tmp_path
    )
    model, said = load(tmp_path), ("k" + table["truth"].astype(str))[:12]
    model.answer(features, said)
    assert model.answers_.to_dict() == (table["kind"] + "/" + said).dropna().to_dict()
    table["fine"], table["b"] = model.fine_labels_["class"], model.training_concepts_["b"]
    assert (table["fine"] == table["kind"] + "/k" + table["truth"].astype(str)).all()
    assert (table["b"] == (table["kind"] == "b")).all()

    last = np.arange(80) == 79
    for rows in (
        table.index[last],
        pd.Series(last, table.index),
        np.flatnonzero(shuffled.index.isin(table.index[last])),
    ):
        assert load(tmp_path).move(rows, "x").answers_.index.tolist() == table.index[last].tolist()


def test_classes_in_another_order_than_the_features_are_refused():
    with pytest.raises(ValueError, match="y has the rows of X in another order"):
        HiCEMClassifier().fit(X.sample(frac=1, random_state=0), y)


def test_an_answer_holds_for_the_copies_of_its_example():
    features, classes = np.vstack([X, X[:4]]), [*y, *y[:4]]
    model = HiCEMClassifier(max_epochs=1, random_state=0).fit(features, classes)
    assert len({tuple(features[row]) for row in model.ask(features, 84)}) == len(model.ask(features, 84))
    with pytest.raises(ValueError, match="copy with another answer"):
        model.answer(features, {0: "one", 80: "other"})
    assert model.move([80], "mine").answers_.to_dict() == {0: "3/mine", 80: "3/mine"}


def test_a_held_back_copy_has_the_label_of_its_answered_twin(tmp_path):
    table = pd.concat([TABLE.assign(kind=y, split="train"), TABLE.assign(kind=y, split="test")[:8]])
    table.to_csv(tmp_path / "table.csv", index=False)
    hicem("fit", tmp_path / "table.csv", *QUICK, "--out", tmp_path / "model")
    hicem("move", tmp_path / "model", 2, "--to", read(tmp_path / "model/labels.csv")["fine"][1].lstrip("'"))
    fine = read(tmp_path / "model/labels.csv")["fine"].tolist()
    assert fine[80:] == fine[:8] and fine[0] == fine[1]
