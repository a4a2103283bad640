"""What a column or a folder is taken for when nobody says. Everything is synthetic but the bundled tables."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn import datasets

from hicem.cli.main import main
from hicem.inputs.codes import Codes
from hicem.inputs.folders import read_class_folders
from hicem.inputs.labelled import read_labelled
from hicem.inputs.roles import Roles

ROWS, RNG = np.arange(240), np.random.default_rng(0)
WHO, KIND = ROWS // 6, RNG.integers(3, size=40)[ROWS // 6]
NAMES = np.array(["pear", "plum", "lime"])
BASE = {"weight": RNG.normal(size=240).round(4), "ripe": RNG.integers(2, size=240), "kind": NAMES[KIND]}
TEXT = {"text": [f"parcel {row}" for row in ROWS], "weight": None, "ripe": None}


@pytest.fixture
def read(tmp_path):
    "Reads `BASE` with other columns, in which `None` removes one."

    def read(columns, request=None, **options):
        table = pd.DataFrame({name: cells for name, cells in (BASE | columns).items() if cells is not None})
        table.to_csv(tmp_path / "table.csv", index=False)
        return read_labelled(tmp_path / "table.csv", Roles("kind", **request or {}), **options)

    return read


def hicem(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_a_coin_toss_for_each_patient_is_not_learnt(tmp_path):
    rng, who = np.random.default_rng(1), np.arange(800) // 5
    table = pd.DataFrame(rng.normal(size=(160, 8))[who] + rng.normal(0, 0.1, (800, 8))).add_prefix("x")
    table.assign(patient=who, large=table.x0 > 0, kind=rng.integers(2, size=160)[who]).to_csv(
        tmp_path / "t.csv"
    )
    fit = "fit", tmp_path / "t.csv", "--target", "kind", "--depth", 0, "--max-epochs", 1, "--out"
    printed = hicem(*fit, tmp_path / "model").output
    low, high, groups = map(int, re.search(r"(\d+)% to (\d+)%, from (\d+) groups", printed).groups())
    assert "Groups:   patient (160)" in printed and low < 50 < high
    assert 24 <= groups <= 32  # a fifth of the patients; those who look alike count as one
    assert "Groups:" not in hicem(*fit, tmp_path / "parted", "--no-group").output


@pytest.mark.parametrize(
    "name", ["patient", "PatientID", "subject_no", "userid", "Patientennummer", "mouse_id", "ID", "video"]
)
@pytest.mark.parametrize("cells", [WHO + 100, [f"P{n}" for n in WHO]], ids=["numbers", "codes"])
def test_an_identifier_is_the_group_and_no_feature(read, name, cells):
    for request in (
        {},
        {"features": ["weight"]},
        {"ignored": [name]},
        {"features": ["*"], "concepts": ["ripe"]},
    ):
        examples = read({name: cells}, request)
        assert examples.groups.tolist() == WHO.tolist() and examples.roles.features == ["weight"]
    assert name in examples.notes[-1]


def test_the_user_can_overrule_a_group(read):
    assert read({"patient": WHO}, {"group": ""}).groups is None
    examples = read({"patient": WHO}, {"features": ["weight", "patient"]})
    assert examples.groups is None and examples.features.shape[1] == 2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", ROWS + 1001),
        ("x", RNG.permutation(300)[:240]),
        ("customerNumber", ROWS**3),
        ("PassengerId", ROWS**2),
    ],
)
def test_numbers_that_tell_rows_apart_are_no_features(read, name, cells):
    examples = read({name: cells})
    assert examples.roles.ignored == [name] and examples.groups is None


def test_an_identifier_under_any_name_is_known_by_its_cells(read):
    assert read({"Tier": [f"T-{n}" for n in WHO]}).groups.tolist() == WHO.tolist()
    with pytest.raises(ValueError, match=r"--group Tier.*--no-group"):
        read({"Tier": WHO})
    assert read({"Tier": WHO}, {"features": ["weight"]}).groups.tolist() == WHO.tolist()
    assert read({"Tier": WHO}, {"group": ""}).roles.features == ["weight", "Tier"]


def test_of_several_identifiers_the_widest_person_is_taken_or_the_user_is_asked(read):
    columns = {"lesion_id": ROWS // 2, "session": ROWS % 12, "patient": WHO, "hospital_id": ROWS // 24}
    assert read(columns).roles.group == "patient"
    assert read({"lesion_id": ROWS // 2, "mouse_id": WHO}).roles.group == "mouse_id"
    with pytest.raises(ValueError, match=r"(?s)'mouse_id', 'cage_id'.*--group"):
        read({"mouse_id": WHO, "cage_id": ROWS % 11})


def test_unknown_people_are_not_one_person(read):
    assert len(set(read({"patient": np.where(ROWS < 12, "n/a", WHO.astype(str))}).groups)) == 12 + 38


HONEST = {
    "age": RNG.integers(20, 80, 240),
    "salary": RNG.integers(20_000, 90_000, 240),
    "cost per patient": RNG.integers(50, size=240),
    "registered user": RNG.integers(50, size=240),
    "savings account": RNG.integers(2, 6, 240),
    "age group": RNG.integers(2, 14, 240),
    "visit": RNG.integers(2, 14, 240),
    "family": RNG.integers(2, 6, 240),
    "lipid": RNG.integers(90, 200, 240),
    "atomic number": RNG.integers(2, 90, 240),
    "person": RNG.random(240).round(2),
    "pips": 10 * KIND + RNG.integers(2, 8, 240),  # it parts the classes perfectly
}


@pytest.mark.parametrize("copies", [1, 3])
def test_honest_features_stay(read, copies):
    examples = read({name: np.tile(cells, copies) for name, cells in (BASE | HONEST).items()})
    assert examples.roles.features == ["weight", *HONEST] and not examples.notes


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_well_known_tables_keep_every_measurement(tmp_path, name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    table.to_csv(tmp_path / "table.csv")
    roles = read_labelled(tmp_path / "table.csv", Roles("target")).roles
    assert not roles.ignored and roles.group is None


@pytest.mark.parametrize(
    "columns",
    [{"subject": np.array(["maths", "art", "law"])[ROWS % 3]}, {"intent_id": 4 * KIND + ROWS % 4}],
)
def test_kinds_of_example_are_no_groups(read, columns):
    assert read(columns).groups is None


FINE = np.char.add(NAMES[KIND], np.array([" a", " b"])[ROWS % 2])


@pytest.mark.parametrize(
    "columns",
    [
        {"Sorte": FINE},
        {"Sorte": [FINE[KIND[0] != KIND][0], *FINE[1:]]},
        {"y": KIND + 2},
        {"y": KIND},
        {"subtype": 2 * KIND + ROWS % 2 + 5},
        {f"is_{name}": NAMES[KIND] == name for name in NAMES},
        {f"kind_{name}": (NAMES[KIND] == name) * 1 for name in NAMES},
    ],
    ids=range(7),
)
@pytest.mark.parametrize("request_", [{}, {"concepts": ["ripe"]}])
def test_labels_are_neither_concepts_nor_features(read, columns, request_):
    assert read(columns, request_).roles.ignored == list(columns)


def test_one_flag_that_is_the_target_again_is_left_out_but_attributes_of_two_classes_are_not(read):
    two = {"kind": NAMES[KIND % 2], "approved": KIND % 2}
    assert read(two).roles.ignored == ["approved"]
    assert read(two | {"long": 1 - KIND % 2}).roles.concepts == ["ripe", "approved", "long"]


def test_attributes_of_whole_classes_are_concepts(read):
    columns = {"round": KIND > 0, "long": KIND == 0, "skin": np.array(["thin", "thin", "thick"])[KIND]}
    assert read(columns).roles.concepts == ["ripe", *columns]
    assert read(TEXT | columns, {"text": "text"}).roles.concepts == list(columns)


@pytest.mark.parametrize("seed", range(10))
def test_an_exports_other_columns_are_no_concepts_of_its_texts(read, seed):
    rng = np.random.default_rng(seed)
    export = {"branch": rng.choice(["north", "south", "east"], 240), "replied": rng.random(240) < 0.2}
    examples = read(TEXT | export, {"text": "text"})
    assert examples.concepts.empty and "'branch', 'replied'" in examples.notes[0]
    assert read(TEXT | export, {"text": "text", "concepts": ["replied"]}).concepts.shape[1] == 1

    noisy = {"urgent": (KIND == 0) ^ (rng.random(240) < 0.2)}
    a, b = rng.integers(2, size=(2, 240))
    for honest in (noisy, {"a": a, "b": b, "kind": NAMES[a ^ b]}):
        assert read(TEXT | honest, {"text": "text"}).roles.concepts == [c for c in honest if c != "kind"]


@pytest.mark.parametrize(
    "both",
    ["pear#plum", "plum|pear", "pear; ripe", "pear, plum", "pear plum", "pear+plum", "['pear', 'fig']"],
)
def test_several_classes_in_a_cell_are_refused(read, both):
    columns = {"kind": [*NAMES[KIND][:-10], *[both] * 10]}
    with pytest.raises(ValueError, match=r"(?s)row 232: .*several classes.*--exact-classes"):
        read(columns)
    assert both in read(columns, exact_classes=True).classes


@pytest.mark.parametrize(
    "names",
    [
        "AC/DC,Queen,R&B",
        "C,C#,C++",
        "good,very good,not good",
        "a/x,a/y,b/x",
        "-2,-1,0,1,2",
        "+,-",
        "1-2,2-1,1,2",
    ],
)
def test_names_with_marks_are_single_classes(read, names):
    assert set(read({"kind": np.resize(names.split(","), 240)}).classes) == set(names.split(","))


def test_rows_said_to_be_unlabelled_have_no_class(read):
    examples = read({"kind": [*NAMES[KIND][:-4], "Unlabeled", "", "no_label", "n/a"]})
    assert (examples.classes == "").sum() == 4 and "rows 238-241" in examples.notes[0]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"codes": Codes(unknown=["knid=9"])}, r"(?s)no column 'knid'.*--unknown"),
        ({"": BASE["weight"]}, {}, "column 4 is filled, but has no name"),
        ({"text": np.where(KIND == 0, "", "a")}, {"request": {"text": "text"}}, "class 'pear' has a text"),
    ],
)
def test_nothing_goes_unused_by_a_slip(read, columns, options, message):
    with pytest.raises(ValueError, match=message):
        read(columns, **options)


def pictures(folder, *places, suffix="png"):
    for place in places:
        (folder / place).mkdir(parents=True, exist_ok=True)
        for n in range(4):
            Image.new("L", (2, 2), n).save(folder / place / f"{suffix}{n}.{suffix}", "PNG")
    return folder


@pytest.mark.parametrize(
    "places",
    [
        ("pear", "plum", "unlabeled"),
        ("labelled/pear", "labelled/plum", "Unlabelled"),
        ("train/pear", "train/plum", "test/unlabeled"),
        ("pear/unlabeled", "plum/unsorted", "_unlabeled/a"),
    ],
)
def test_a_folder_of_unlabelled_pictures_is_no_class(tmp_path, places):
    examples = read_class_folders(pictures(tmp_path, *places))
    assert (
        sorted(examples.classes) == [""] * 4 + ["pear"] * 4 + ["plum"] * 4 and "4 images" in examples.notes[0]
    )


def test_other_folders_without_a_class_are_named_by_an_option(tmp_path):
    folder = pictures(tmp_path / "data", "pear", "plum", "unsorted")
    fit = (
        "fit",
        folder,
        "--backbone",
        "pixels",
        "--no-names",
        "--max-epochs",
        1,
        "--cache",
        tmp_path,
        "--out",
        tmp_path / "m",
    )
    assert "--unknown class=unsorted" in hicem(*fit).stderr
    assert "names no folder" in hicem(*fit, "--unknown", "unsorted", "--unknown", "inbox").stderr
    assert "is for a table" in hicem(*fit, "--yes", "1").stderr
    assert "class (pear, plum)" in hicem(*fit, "--unknown", "class=unsorted").stderr


@pytest.mark.parametrize("suffix", ["dcm", "CR2", "mp4", "npy"])
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("inside", ["", "archive/train/"])
def test_a_class_of_unread_files_stops_the_work(tmp_path, suffix, skip, inside):
    pictures(pictures(tmp_path / inside, "pear", "plum"), "lime", suffix=suffix)
    with pytest.raises(ValueError, match=rf"class 'lime' .* 4 files \(4 \.{suffix.lower()}\)"):
        read_class_folders(tmp_path, skip_unreadable=skip)
    assert len(read_class_folders(tmp_path, unknown=["class=lime"]).rows) == 8


def test_skipping_damaged_files_does_not_lose_a_class(read, tmp_path):
    paths = sorted(pictures(tmp_path, "pear", "plum", "lime").glob("*/*"))
    for path in paths[:4]:
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="class 'lime'"):
        read_class_folders(tmp_path, skip_unreadable=True)
    with pytest.raises(ValueError, match="class 'lime'"):
        read(
            dict.fromkeys(BASE) | {"image": paths, "kind": [p.parent.name for p in paths]},
            skip_unreadable=True,
        )


def test_unread_pictures_stop_the_work_other_data_is_named_and_companions_are_not(tmp_path):
    pictures(tmp_path, "pear", "plum", "boxes", suffix="xml")
    pictures(tmp_path, "pear", "plum")
    for name in ("pear/png0.NEF", "pear/png1.MOV", "pear/Thumbs.db", "LICENSE", "labels.csv"):
        (tmp_path / name).touch()
    assert read_class_folders(tmp_path).notes == []
    (tmp_path / "pear/clip.mp4").touch()
    assert "1 .mp4): pear/clip.mp4" in read_class_folders(tmp_path).notes[0]
    (tmp_path / "pear/night.dng").touch()
    with pytest.raises(ValueError, match=r"(?s)pear/night\.dng.*--skip-unreadable"):
        read_class_folders(tmp_path)
    assert "2 files" in read_class_folders(tmp_path, skip_unreadable=True).notes[0]
