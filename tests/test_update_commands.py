"`hicem update` and `audit`, examples without a class, and files of answers that change one."

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from test_commands import contents, hicem

from hicem import ImageEncoder, load
from hicem.project.project import Project

COLOURS = {"red": (220, 30, 30), "yellow": (230, 200, 30), "blue": (30, 60, 200), "grey": (99, 99, 99)}
PIXELS = "--backbone", "pixels", "--no-names", "--max-epochs", "6"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def swatches(folder, colour, numbers):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        pixels = np.random.default_rng([number, *COLOURS[colour]]).normal(COLOURS[colour], 6, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{folder}/{colour}{number}.png")


def labels():
    table = pd.read_csv("model/labels.csv", dtype=str, keep_default_na=False)
    return table.set_index(table.columns[0])


@pytest.fixture
def photos():
    for colour, name in {"red": "warm", "yellow": "warm", "blue": "cold"}.items():
        swatches(f"photos/train/{name}", colour, range(30))
        swatches(f"photos/test/{name}", colour, range(30, 33))
    hicem("fit", "photos", *PIXELS, "--pictures", "--out", "model")
    hicem("rename", "model", f"{labels().fine['train/warm/red0.png']}=red")
    hicem("move", "model", "red1.png", "--to", "warm/odd")
    return labels()


def test_a_folder_is_taken_as_it_is_now_and_only_new_pictures_are_encoded(photos, monkeypatch):
    swatches("photos/train/warm", "red", range(40, 45))
    swatches("photos/test/cold", "blue", [40])
    swatches("photos/train/dull", "grey", range(12))
    Path("photos/train/warm/red1.png").rename("photos/train/warm/renamed.png")
    Path("photos/train/warm/red2.png").rename("photos/train/cold/red2.png")
    Path("photos/train/cold/blue0.png").unlink()
    encoded, transform = [], ImageEncoder.transform
    monkeypatch.setattr(ImageEncoder, "transform", lambda self, X: encoded.extend(X) or transform(self, X))
    said = hicem("update", "model", "photos").stdout
    assert len(encoded) == 18 and "17 added, 1 removed, 1 relabelled" in said and "dull" in said
    now = labels()
    assert {*now.index} == {path.relative_to("photos").as_posix() for path in Path("photos").rglob("*.png")}
    assert now.fine[photos.index.intersection(now.index)].equals(photos.fine[photos.index.isin(now.index)])
    changed = ["warm/renamed", "warm/red44", "cold/red2", "dull/grey0"]
    assert now.fine[[f"train/{name}.png" for name in changed]].tolist() == [
        "warm/odd",
        "warm/red",
        "cold",
        "dull",
    ]
    assert len(load("model").index_) == now.index.str.startswith("train").sum()
    hicem("review", "model")

    before = contents(Path("model"))
    assert (
        "changes no example" in hicem("update", "model", "photos").stdout
        and contents(Path("model")) == before
    )


def test_an_update_is_undone_and_redone_and_leaves_no_file_behind(photos):
    swatches("june/dull", "grey", range(12))
    swatches("june/warm", "red", [50])
    hicem("update", "model", "june")
    watcher, updated = Project(Path("model")), labels()
    assert updated.fine["june/warm/red50.png"] == "warm/red" and len(updated) == len(photos) + 13
    Project(Path("model")).go(-1)
    assert (
        labels().equals(photos)
        and len(watcher.refresh().model.index_) == len(watcher.holdings.features) == 90
    )
    watcher.go(1)
    assert labels().equals(updated) and "dull" in load("model").classes_
    watcher.restore()
    watcher.go(-1)
    watcher.go(-1)
    hicem("rename", "model", "warm/red=scarlet")
    assert len([*Path("model").glob("training-rows*")]) == len([*Path("model").glob("examples*")]) == 1


def test_more_pictures_of_one_class_or_of_none(photos):
    swatches("a/warm", "red", [50])
    swatches("b", "blue", [50])
    swatches("c/dull", "grey", range(3))
    assert "--exact-classes" in hicem("update", "model", "c", status=1).output
    for words in (["a"], ["b"], ["c", "--exact-classes"], ["photos"]):
        hicem("update", "model", *words)
    found = labels().loc[["a/warm/red50.png", "b/blue50.png", "c/dull/grey0.png"], ["fine", "predicted"]]
    assert found.to_numpy().tolist() == [["warm/red", ""], ["cold", "yes"], ["dull", ""]]
    hicem("update", "model", "photos", "--replace")
    assert labels().fine.equals(photos.fine)


@pytest.mark.parametrize("place", ["photos", "photos/unlabelled"])
def test_pictures_without_a_class_take_part(place):
    for colour, name in {"red": "warm", "yellow": "warm", "blue": "cold"}.items():
        swatches(f"photos/{name}", colour, range(4))
        swatches(place, colour, range(4, 30))
    hicem("fit", "photos", *PIXELS, "--out", "model")
    table = labels().assign(colour=lambda t: t.index.str.extract(r"([a-z]+)\d", expand=False))
    assert len(table) == 90 and len(table[["colour", "fine"]].drop_duplicates()) == table.fine.nunique() == 3
    assert (table.predicted == "yes").tolist() == [key[:5] not in ("warm/", "cold/") for key in table.index]


def test_a_folder_with_no_classes_is_one_parent():
    for colour in COLOURS:
        swatches("photos", colour, range(25))
    hicem("fit", "photos", *PIXELS, "--out", "model")
    assert len({*zip(labels().index.str[:3], labels().fine, strict=True)}) == labels().fine.nunique() == 4
    assert len(pd.read_csv(io.StringIO(hicem("predict", "model", "photos").stdout)).fine.unique()) == 4
    hicem("review", "model")


def synthetic_table(rows):
    kinds = np.array(rows) % 4
    numbers = [np.random.default_rng(row).normal(size=4) for row in rows] + 9 * np.eye(4)[kinds]
    return pd.DataFrame(numbers, columns=[*"abcd"]).assign(kind=np.array(["cat", "dog"])[kinds // 2])


def fit(table, *words):
    table.to_csv("may.csv", index=False)
    return hicem("fit", "may.csv", "--max-epochs", "6", "--out", "model", *words or ["--target", "kind"])


def update(table, name, *words):
    table.to_csv(name, index=False)
    return hicem("update", "model", name, *words).stdout


def test_each_table_speaks_for_its_own_rows_alone():
    fit(may := synthetic_table(range(120)))
    first = labels().fine
    assert "41 added, 0 removed" in update(synthetic_table([0, *range(120, 160)]), "month.csv")
    assert "40 added, 0 removed" in update(synthetic_table(range(160, 200)), "month.csv")
    assert "0 added, 20 removed" in update(may[:100][::-1], "may.csv")
    assert "0 removed, 1 relabelled" in update(may[:3].assign(kind=["DOG", "", "dog"]), "fixes.csv")
    now = labels()
    assert [*now.index[[0, 100, -1]]] == ["2", "month.csv:2", "month.csv (2):41"] and len(now) == 181
    assert now.fine[:99].tolist() == first[1:100][::-1].tolist() and now["class"]["101"] == "dog"


@pytest.mark.parametrize("digits", ["%.15g", "%.7g"])
def test_a_table_that_was_saved_again_is_the_same(digits):
    fit(table := synthetic_table(range(120)), "--target", "kind", "--hold-back", "0.2")
    table.to_csv("again.csv", index=False, float_format=digits)
    assert "changes no example" in hicem("update", "model", "again.csv").stdout


def test_a_few_rows_of_a_table_remove_nothing_and_copies_of_held_back_rows_are_held_back():
    fit(table := synthetic_table(range(120)), "--target", "kind", "--hold-back", "0.2")
    table.loc[120] = [1, 2, None, None, None]  # a footnote
    assert "Kept 100" in update(table[100:], "may.csv")
    update(pd.concat([table[:40], synthetic_table(range(200, 260))]), "june.csv")
    examples = Project(Path("model")).holdings.examples
    assert len(examples.ids) == 220 and {*examples.ids[: len(examples.rows)]}.isdisjoint(
        examples.ids[len(examples.rows) :]
    )
    hicem("review", "model")
    assert "held-back rows:" not in Path("model/review.html").read_text("utf-8")


def test_rows_that_are_alike_by_chance_are_not_taken_for_old_ones():
    def counts(size, seed):
        table = pd.DataFrame(np.random.default_rng(seed).integers(2, 6, (size, 3)), columns=[*"abc"])
        return table.assign(kind=np.where(table.a > 3, "cat", "dog"))

    fit(counts(300, 0), "--target", "kind", "--feature", "?")
    counts(200, 1).to_csv("june.csv", index=False)
    assert "--add or --replace" in hicem("update", "model", "june.csv", status=1).output
    assert "200 added, 0 removed, 0 relabelled" in hicem("update", "model", "june.csv", "--add").stdout


def test_a_part_of_a_folder_a_copy_and_a_refilled_inbox_lose_nothing(photos):
    hicem("update", "model", "photos/train")
    swatches("copies/warm", "red", [1])
    hicem("update", "model", "copies")
    Path("copies/warm/red1.png").unlink()
    assert labels().equals(photos) and all(Project(Path("model")).holdings.located.files)
    for numbers in ([50, 51], [52]):
        swatches("inbox", "red", numbers)
        hicem("update", "model", "inbox")
    for number, path in enumerate(Path("inbox").iterdir(), 60):
        swatches("card", "blue", [number])
        Path(f"card/blue{number}.png").replace(path)
    swatches("later/test/warm", "red", [70])
    assert "3 added, 0 removed" in hicem("update", "model", "inbox", "--add").stdout
    assert "0 added" in hicem("update", "model", "later").stdout and len(labels()) == len(photos) + 7


def test_held_back_rows_and_their_groups_are_never_trained_on():
    table = synthetic_table(range(200)).assign(patient=lambda t: "p" + (t.index // 5).astype(str))
    table["split"] = np.where(table.index < 160, "train", "test")
    fit(table, "--target", "kind", "--group", "patient")
    more = synthetic_table(range(200, 204)).assign(patient=["p0", "p39", "p50", "p51"])
    update(more.assign(split=["train", "train", "train", "test"]), "june.csv")
    trained = Project(Path("model")).holdings.keys[: len(load("model").index_)]
    assert trained[158:] == ["160", "161", "june.csv:2", "june.csv:4"]


def test_a_table_with_concepts_and_rows_without_a_class_is_fitted_and_updated():
    table = synthetic_table(range(240))
    table = table.assign(
        tame=(table.a > 4.5) | (table.c > 4.5), coat=np.where(table.d + table.a > 4.5, "long", "short")
    )
    table.loc[table.index % 3 == 0, "kind"] = ""
    fit(table[:200], "--target", "kind", "--hold-back", "0")
    update(table[200:][table.coat[200:] == "long"], "june.csv")
    model, rows = load("model"), table[(table.index < 200) | (table.coat == "long")]
    assert model.predicted_.tolist() == (rows.kind == "").tolist()
    assert model.training_concepts_["tame"].tolist() == rows.tame.tolist()
    assert model.training_concepts_["coat:short"].tolist() == (rows.coat == "short").tolist()


def test_a_table_needs_no_classes():
    fit(synthetic_table(range(120)).drop(columns="kind"), "--no-target")
    update(synthetic_table(range(120, 124)), "june.csv")
    assert labels().fine.tolist() == labels().fine[:4].tolist() * 31 and labels().fine.nunique() == 4


def test_python_cannot_make_a_folder_forget_its_examples():
    fit(table := synthetic_table(range(120)))
    model = load("model").refit(table[[*"abcd"]][:100].to_numpy(), table.kind[:100])
    with pytest.raises(ValueError, match="hicem update"):
        model.save("model")
    model.save("other")
    assert len(labels()) == 120 and len(load("other").index_) == 100


def test_the_suspects_come_back_as_answers_which_outlive_an_update():
    table = synthetic_table(range(200))
    table.loc[[0, 4, 8], "kind"] = "dog"
    fit(table, "--target", "kind", "--children", "2")
    hicem("suspects", "model", "--out", "suspects.csv")
    found = pd.read_csv("suspects.csv").sort_values("row")
    found.assign(answer=["yes", "Cat", "no"]).to_csv("suspects.csv", index=False)
    written = Path("may.csv").read_bytes()
    assert "2 from 'dog' to 'cat'" in hicem("answer", "model", "suspects.csv").stderr
    hicem("answer", "model", "suspects.csv")
    assert Path("may.csv").read_bytes() == written
    update(table[::-1][1:], "may.csv")
    now = labels()[::-1]
    assert (
        now["class"].iloc[[0, 4, 8]].tolist() == ["cat", "cat", "dog"]
        and now.fine.iloc[0] == now.fine.iloc[12]
    )
    assert pd.read_csv(io.StringIO(hicem("suspects", "model").stdout)).empty


@pytest.mark.parametrize(
    ("kind", "fine", "outcome"),
    [
        ("Dog", None, "dog/"),
        ("dog", "pug", "dog/pug"),
        (None, "dog/pug", "dog/pug"),
        ("fox", None, "no class"),
        ("dog", "cat/tom", "agree"),
    ],
)
def test_a_class_is_changed_in_labels_csv(kind, fine, outcome):
    fit(synthetic_table(range(120)))
    table = labels()
    table.loc["2", ["class", "fine"]] = kind or "cat", fine or table.fine["2"]
    table.to_csv("edited.csv")
    result = hicem("answer", "model", "edited.csv", status=int("/" not in outcome))
    assert outcome in (result.output if result.exit_code else labels().fine["2"])


def test_an_audit_counts_yes_no_and_labels_and_refuses_other_rows():
    fit(synthetic_table([*range(100), *range(100)]))
    before = contents(Path("model"))
    table = pd.read_csv(io.StringIO(hicem("audit", "model", "-n", "30").stdout), dtype=str)
    table["answer"] = ["Yes"] * 14 + ["correct"] + [*table.found[15:17], "no", "?", "cat/tom"] + [""] * 10
    table.sort_values("row").to_csv("audit.csv", index=False)
    assert "17 of 19 random labels are right, with 1 skipped" in hicem("audit", "model", "audit.csv").stdout
    pd.read_csv(io.StringIO(hicem("ask", "model").stdout)).assign(answer="yes").to_csv(
        "asked.csv", index=False
    )
    table.assign(answer="fine").to_csv("vague.csv", index=False)
    assert "no verdict" in hicem("audit", "model", "vague.csv", status=1).output
    assert "random rows" in hicem("audit", "model", "asked.csv", status=1).output
    assert contents(Path("model")) == before
