"""Tables as real datasets lay them out and code them. Every table and picture here is synthetic."""

import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font
from PIL import Image

from hicem.hierarchy import Concept, Hierarchy
from hicem.inputs import numbers
from hicem.inputs.codes import Codes
from hicem.inputs.corrections import parse_corrections, read_corrections
from hicem.inputs.images import list_images
from hicem.inputs.labelled import read_labelled
from hicem.inputs.roles import Roles
from hicem.inputs.source import Layout
from hicem.inputs.tables import TableOptions, read_table
from hicem.inputs.unlabelled import Unlabelled, read_unlabelled
from hicem.models.interventions import settle_categories

ROWS = 48
RIPE = [1, 0, 0] * 16
BASE = {"weight": np.arange(ROWS) + 0.5, "ripe": RIPE, "kind": ["pear", "plum"] * 24}


def cycle(*cells):
    return np.resize(np.array(cells, object), ROWS)


@pytest.fixture
def read(tmp_path):
    "Reads `BASE` with other columns, in which `None` removes one."

    def read(columns, request=None, separator=",", **options):
        table = pd.DataFrame({name: cells for name, cells in (BASE | columns).items() if cells is not None})
        table.to_csv(tmp_path / "labels.csv", index=False, sep=separator)
        return read_labelled(tmp_path / "labels.csv", Roles("kind", **request or {}), **options)

    return read


def pictures(folder, pattern="photos/{:03}.png"):
    paths = [folder / pattern.format(row) for row in range(ROWS)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(path)
    return paths


@pytest.mark.parametrize(
    ("yes", "no", "codes"),
    [
        ("1", "-1", Codes()),
        ("+1.0", "−1.0", Codes()),
        ("1.0", "-0.0", Codes()),
        ("Present", "ABSENT", Codes()),
        ("positive", "negative", Codes()),
        ("+", "-", Codes()),
        ("✓", "✗", Codes()),
        ("да", "нет", Codes()),
        ("1", "2.0", Codes(no=["2"])),
        ("0", "1", Codes(yes=["ripe=0"], no=["r*=1"])),
        ("-1", "0", Codes(yes=["-1"])),
    ],
)
def test_a_concept_reads_alike_in_any_code(read, yes, no, codes):
    assert read({"ripe": cycle(yes, no, no)}, codes=codes).concepts.to_dict("list") == {"ripe": RIPE}


@pytest.mark.parametrize("cells", [("1", "0", "-1"), ("1", "0", "-1", "-1", "-1", "-1")])
def test_minus_one_beside_zero_is_asked_about_once_and_settled_by_an_option(read, cells):
    with pytest.raises(ValueError, match=r"(?s)1 problem:.*row 4: -1 is ambiguous.*--unknown -1"):
        read({"ripe": cycle(*cells)})
    for unknown, expected in {"-1": [1, 0, np.nan], "0": [1, np.nan, 0]}.items():
        found = read({"ripe": cycle(*cells)}, codes=Codes(unknown=[unknown])).concepts["ripe"]
        np.testing.assert_array_equal(found[:3], expected)


def test_signs_stay_features_beside_concepts_in_another_code_and_a_lone_dash_is_no_answer(read):
    assert read({"spin": cycle(1, -1, -1)}).roles.features == ["weight", "spin"]
    with pytest.raises(ValueError, match="'-'"):
        read({"ripe": cycle("yes", "no", "-")})


def test_signs_are_read_alike_whichever_is_commoner(read):
    columns = {"up": cycle(1, 1, -1), "down": cycle(1, -1, -1)}
    assert read(columns).roles.concepts == ["ripe", "up", "down"]
    examples = read({"scan": cycle(1, 0, -1, -1, -1)}, codes=Codes(unknown=["-1"]))
    assert examples.roles.concepts == ["ripe", "scan"]
    assert read({"step": cycle(1, -1, -1, -1, 2)}).roles.features == ["weight", "step"]
    for other in ("2.0", "-1.0"):
        assert read({"step": cycle("0.0", "-0.0", "1.0", other)}).roles.features == ["weight", "step"]


@pytest.mark.parametrize(
    "cells", [cycle("on", ""), [*cycle("on", "off", "off")[1:], "fault"], cycle("+", "+", "-", "++")]
)
def test_other_words_that_do_not_read_cleanly_stop_only_a_table_without_plain_concepts(read, cells):
    examples = read({"pump": cells})
    assert examples.roles.ignored == ["pump"] and "'pump'" in examples.notes[0]
    with pytest.raises(ValueError, match="'pump'"):
        read({"pump": cells, "ripe": cycle("present", "absent", "absent")})


@pytest.mark.parametrize(
    "cells", [("F", "F", "M"), ("no", "no", "no", "mild", "severe"), ("positive", "negative", "neutral")]
)
def test_categories_may_look_like_yes_or_no(read, cells):
    concepts = read({"state": cycle(*cells)}).concepts
    for value in set(cells):
        assert concepts[f"state:{value}"].tolist() == (cycle(*cells) == value).tolist()


def test_fine_labels_are_left_out_under_any_name(read):
    fine = cycle("Bosc", "Victoria", "Comice", "Damson")
    for cells in (fine, cycle("Birne", "Pflaume", "?", "?")):
        examples = read({"tone": cells})
        assert examples.roles.ignored == ["tone"] and "'tone'" in examples.notes[0]
    assert read({"variety": fine}, {"concepts": ["variety"]}).concepts.shape == (ROWS, 4)
    examples = read({"type": cycle(*"abc"), "group": cycle(*"abc")})
    assert (examples.roles.concepts, examples.roles.ignored) == (["ripe", "type"], ["group"])


def test_a_misspelt_category_is_pointed_out(read):
    assert "skin:wxay" in read({"skin": [*cycle("waxy", "furry", "rough")[1:], "wxay"]}).notes[-1]


def test_categories_become_concepts_that_exclude_each_other(read):
    examples = read({"skin": cycle("waxy", "furry", "rough", "?", "Waxy", "furry", "rough", "waxy")})
    assert list(examples.concepts) == ["ripe", "skin:furry", "skin:rough", "skin:waxy"]
    expected = [[0, 0, 1], [1, 0, 0], [0, 1, 0], [np.nan] * 3, [0, 0, 1]]
    np.testing.assert_array_equal(examples.concepts.iloc[:5, 1:], expected)
    assert examples.categories == [[1, 2, 3]]


def test_other_words_are_no_categories_unless_named(read):
    columns = {
        "Sorte": cycle("Birne", "Pflaume"),
        "picked_by": cycle("Ann", "Bo", "Cy"),
        "site": cycle(*"abc"),
    }
    assert read(columns).roles.ignored == list(columns)
    assert list(read({"size": cycle(2, 3, 4)}, {"concepts": ["size"]}).concepts) == [
        f"size:{n}" for n in "234"
    ]


@pytest.mark.parametrize("cells", [[f"text {n}" for n in range(ROWS)], cycle("yes", "no", *"1010abcde")])
def test_a_column_that_is_no_concept_gives_one_message(read, cells):
    with pytest.raises(ValueError, match=r"(?s)1 problem:.*'remark'"):
        read({"remark": cells}, {"concepts": ["remark"]})


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("split", ("train", "train", "test"), ()),
        ("Usage", ("Training", "Training", "PrivateTest"), ()),
        ("whatever", ("TRAIN", "valid", "Test set"), ()),
        ("subset", ("train", "train", "val"), ()),
        ("is_training_image", (1, 1, 0), ()),
        ("isTest", ("no", "no", "yes"), ()),
        ("partition", (0, 1, 2), ("2.0",)),
        ("fold", ("A", "B", "C"), ("c",)),
    ],
)
def test_a_tables_own_split_is_used_and_is_no_concept_or_feature(read, name, cells, values):
    examples = read({name: cycle(*cells), "ripe": cycle(1, 1, 0, 0)}, test_values=values)
    assert examples.held_back.tolist() == [False, False, True] * 16
    assert (examples.roles.concepts, examples.roles.features) == (["ripe"], ["weight"])
    declined = read({name: cycle(*cells)}, {"split": ""})
    assert declined.held_back is None and (values or declined.roles.ignored == [name])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"partition": cycle(0, 1, 2)}, r"(?s)'partition' seems to be a split.*--test"),
        ({"split": cycle(0, 0, 1)}, r"(?s)'split' seems to be a split.*--test"),
        ({"split": [*cycle("train", "train", "test")[1:], "tarin"]}, "row 49: 'tarin'"),
        ({"a": cycle("train", "train", "test"), "b": cycle("dev", "train", "train")}, "Choose with --split"),
    ],
)
def test_a_doubtful_split_is_asked_about(read, columns, message):
    with pytest.raises(ValueError, match=message):
        read(columns)


@pytest.mark.parametrize("name", ["train", "test_2", "is_valid", "training"])
def test_a_concept_that_sounds_like_a_split_stays_one_with_a_note(read, name):
    examples = read({name: cycle(1, 1, 0)})
    assert name in examples.concepts and examples.held_back is None and f"--split {name}" in examples.notes[0]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("fold", range(5), "ignored"),
        ("fold", (0, 1, 2), "ignored"),
        ("fold", ("yes", "no", "no"), "concepts"),
        ("skin_fold", (1, 0, 0), "concepts"),
        ("split", ("present", "absent", "absent"), "concepts"),
        ("split", (61.5, 62, 70.25), "features"),
        ("is_train", (1, 0, 0, 0, 0), "concepts"),
        ("valid_data", (1, 1, 1, 1, 0), "concepts"),
        ("cv", (0.1, 0.2, 0.4), "features"),
        ("set", (1, 2, 3), "features"),
        ("set", ("A", "B", "C"), "ignored"),
        ("subset", ("CD4", "CD8", "NK"), "ignored"),
    ],
)
def test_a_column_that_need_not_be_a_split_stops_nothing(read, name, cells, role):
    examples = read({name: cycle(*cells)})
    assert name in getattr(examples.roles, role) and examples.held_back is None
    assert f"--split {name}" in examples.notes[0]


def test_a_split_that_leaves_one_class_is_passed_over_unless_asked_for(read):
    examples = read(columns := {"split": cycle("train", "test")})
    assert examples.held_back is None and "no split" in examples.notes[0]
    with pytest.raises(ValueError, match="fewer than two classes"):
        read(columns, {"split": "split"})


def test_a_class_called_train_is_no_split(read, tmp_path):
    for folder in ("train/train", "train/bus", "test/train", "test/bus"):
        pictures(tmp_path, folder + "/{}.png")
    rows = list(enumerate(zip(cycle("train", "train", "test"), cycle("train", "bus"), strict=True)))
    examples = read({"image": [f"{part}/{kind}/{row}.png" for row, (part, kind) in rows]})
    assert examples.held_back.tolist() == [False, False, True] * 16
    examples = read({"image": [f"test/{kind}/{row}.png" for row, (_, kind) in rows]})
    assert examples.held_back is None and not examples.notes


def test_folders_called_train_and_test_are_a_split(read, tmp_path):
    names = [f"{part}/{row}.png" for row, part in enumerate(cycle("train", "train", "test"))]
    for part in ("train", "test"):
        pictures(tmp_path, part + "/{}.png")
    assert read({"image": names}).held_back.tolist() == [False, False, True] * 16


def test_a_group_is_no_feature(read):
    examples = read({"tree": cycle(7, 9, 8, "")}, {"group": "tree"})
    assert examples.groups[:8].tolist() == [0, 1, 2, 3, 0, 1, 2, 4] and examples.roles.features == ["weight"]


@pytest.mark.parametrize(
    "written",
    [
        "{:03}",
        "{}",
        "{:03}.png",
        "photos/{:03}",
        "harvest/photos/{:03}.png",
        "/data/local-files/?d=photos%2F{:03}.png",
        "https://synthetic.invalid/media/photos/{:03}.png?expires=60",
        "s3://synthetic/{:03}.png",
        "file:///C:/My%20Pictures/photos/{:03}.png",
        "/data/upload/4/photos/0a1b2c3d-{:03}.png",
    ],
)
def test_images_are_found_by_id_or_by_the_tail_of_an_address(read, tmp_path, monkeypatch, written):
    monkeypatch.setattr("socket.socket", None)
    paths = pictures(tmp_path)
    examples = read({"weight": None, "photo": [*map(written.format, range(ROWS))]})
    assert examples.images == paths and "Searched" in examples.notes[0]
    assert read_unlabelled(tmp_path / "labels.csv", Layout(image_column="photo")).images == paths


def test_two_files_for_one_id_are_both_named_and_another_folders_file_is_not_taken(read, tmp_path):
    pictures(tmp_path)[5].with_suffix(".jpg").touch()
    with pytest.raises(
        ValueError, match=r"(?s)1 problem:.*row 7: '005' could be photos/005.jpg or photos/005.png"
    ):
        read({"weight": None, "photo": [f"{row:03}" for row in range(ROWS)]})
    with pytest.raises(ValueError, match="48 problems"):
        read({"photo": [f"scans/{row:03}.png" for row in range(ROWS)]})


def test_ids_beside_numbers_are_pointed_out_and_a_link_does_not_rival_a_path(read, tmp_path):
    paths, ids = pictures(tmp_path, "photos/IMG_{}.png"), [f"IMG_{row}" for row in range(ROWS)]
    assert "--image-column image_id" in read({"image_id": ids}).notes[0]
    assert read({"image_id": ids}, image_folder=tmp_path / "photos").images == paths
    assert (
        read({"file": paths, "link": [f"https://synthetic.invalid/{n}.png?x=1" for n in ids]}).images == paths
    )


def test_links_to_pictures_elsewhere_do_not_displace_the_numbers(read):
    examples = read({"link": [f"https://synthetic.invalid/{row}.png?size=2" for row in range(ROWS)]})
    assert examples.roles.features == ["weight"] and "'link'" in examples.notes[0]


@pytest.mark.parametrize(
    "junk", ["@eaDir/000.png", "__MACOSX", "#recycle", "$RECYCLE.BIN/x", "Previews.lrdata"]
)
def test_other_programs_folders_hold_no_photographs(tmp_path, junk):
    paths = pictures(tmp_path)
    pictures(tmp_path / "photos" / junk, "thumb{}.jpg")
    (tmp_path / "photos/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == paths


def test_a_few_bad_files_are_skipped_only_on_request_and_listed(read, tmp_path):
    paths = pictures(tmp_path)
    paths[3].write_bytes(paths[3].read_bytes()[:40])
    paths[8].unlink()
    with pytest.raises(ValueError, match=r"(?s)row 5: cannot read.*--skip-unreadable"):
        read({"photo": paths})
    examples, kept = read({"photo": paths}, skip_unreadable=True), np.delete(np.arange(ROWS), [3, 8])
    assert examples.images == [paths[n] for n in kept] and examples.rows == (kept + 2).tolist()
    assert examples.concepts["ripe"].tolist() == [RIPE[n] for n in kept]
    assert ["003.png" in examples.notes[0], "008.png" in examples.notes[1]] == [True, True]
    for source in ("photos", "labels.csv"):
        new = read_unlabelled(tmp_path / source, Layout(image_column="photo"), skip_unreadable=True)
        assert new.images == examples.images and len(new.keys["image"]) == 46 and "003.png" in new.notes[0]
    for path in paths[9:]:
        path.unlink()
    with pytest.raises(ValueError, match="41 problems"):
        read({"photo": paths}, skip_unreadable=True)


@pytest.mark.parametrize(("usual", "slip"), [("200.125", "1,6"), ("200,125", "1.6")])
@pytest.mark.parametrize("separator", "\t;,")
@pytest.mark.parametrize("column", ["weight", "height"])
def test_one_slip_does_not_multiply_a_column_by_a_thousand(read, usual, slip, separator, column):
    columns = {"weight": [usual] * ROWS, "height": ["7"] * ROWS}
    columns[column][9] = slip
    with pytest.raises(ValueError, match=rf"(?s)1 problem:.*row 11: '{slip}' in column '{column}'"):
        read(columns, separator=separator)
    features = read(columns, separator=separator, options=TableOptions(decimal=usual[3])).features
    assert features[0, 0] == 200.125 and 1.6 in features[9]


def test_the_rarer_mark_is_the_odd_one_and_other_columns_may_hold_thousands(read):
    with pytest.raises(ValueError, match=r"(?s)1 problem:.*row 2: '2\.125'"):
        read({"weight": ["2.125", *["1,5"] * 47]}, separator=";")
    assert read({"weight": ["1,5"] * ROWS, "count": ["2.125"] * ROWS}, separator=";").features[0, 1] == 2125


def test_a_million_shows_which_mark_is_for_thousands(read):
    features = read({"weight": ["2.5", "1,200,000", *["1,234"] * 46]}).features
    assert features[:3, 0].tolist() == [2.5, 1_200_000, 1234]


def test_decimal_commas_are_read_a_column_at_a_time(read, monkeypatch):
    monkeypatch.setattr(numbers, "_read_number", None)
    assert read({"weight": cycle("-1,5", "2,25e3")}, separator=";").features[:2, 0].tolist() == [-1.5, 2250]


@pytest.mark.parametrize("cell", ["NA", "?", "None", "unknown", "-1", "-100.0"])
def test_a_class_that_may_mean_unknown_is_asked_about(read, cell):
    columns = {"kind": ["0", "1"] * 23 + [cell] * 2}
    for codes in (Codes(), Codes(unknown=[cell])):  # a bare code is for the concepts
        with pytest.raises(ValueError, match=r"(?s)--unknown '?kind=.*--exact-classes"):
            read(columns, codes=codes)
    assert read(columns, codes=Codes(unknown=[f"kind={cell}"])).classes[45:].tolist() == ["1", "", ""]
    assert cell in read(columns, exact_classes=True).classes
    assert cell in read({"kind": cycle("1", cell)}).classes


def test_a_code_among_the_features_is_named_by_row_and_column(read, tmp_path):
    assert read({}).notes == []
    notes = read({"weight": [*BASE["weight"][:-1], -9999]}).notes
    assert "column 'weight' has -9999" in notes[0] and "row 49" in notes[0]
    assert read_unlabelled(tmp_path / "labels.csv", Layout(features=["weight"])).notes == notes


@pytest.mark.parametrize("value", [None, " "])
def test_a_far_formatted_cell_costs_nothing(tmp_path, value):
    workbook = openpyxl.Workbook()
    for row in (["weight", "kind"], [1.5, "pear"]):
        workbook.active.append(row)
    workbook.active.cell(2000, 200, value).font = Font(bold=True)
    workbook.save(tmp_path / "labels.xlsx")
    tracemalloc.start()
    try:
        table, peak = read_table(tmp_path / "labels.xlsx"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert table.columns == {"weight": ("1.5",), "kind": ("pear",)} and peak < 5e6


TREE = Hierarchy([Concept("skin:waxy", ["1"]), "skin:furry", Concept("ripe", ["soft"])])


@pytest.fixture
def correct(tmp_path):
    def correct(text, notes=None, codes=None, tree=TREE):
        (tmp_path / "corrections.csv").write_text(text)
        examples = Unlabelled({"row": ["2", "3"]}, None, np.eye(2))
        return read_corrections(tmp_path / "corrections.csv", tree, examples, notes=notes, codes=codes)

    return correct


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,ripe,sofft\n2,yes,present\n3,,x\n", "no concept 'sofft' .nearest: 'ripe/soft'"),
        ("row,ripe,\n2,yes,no\n3,,\n", "column 3 holds corrections, but has no name"),
        ("row,skin\n2,fury\n", "skin:furry"),
        ("row,ripe,texture\n2,yes,furry\n", "no concept 'texture'"),
        ("row,ripe,mushy\n2,yes,present\n3,,x\n", "no concept 'mushy'"),
        ("row,ripe,fine\n2,yes,ripe/soft\n", "no concept 'fine'"),
        ("row,ripe,p(ripe/soft)\n2,yes,yes\n3,,0.2500\n", r"no concept 'p\(ripe/soft\)'"),
        ("row,ripe,\n2,yes,furry\n", "column 3 holds corrections"),
    ],
)
def test_no_correction_is_dropped(correct, text, message):
    with pytest.raises(ValueError, match=message):
        correct(text)


def test_corrections_may_stand_beside_predictions_and_remarks(correct):
    given = correct("row,prediction,fine,p(ripe),ripe,Comment,spare\n2,pear,pear/1,0.2500,yes,bruised,\n")
    assert np.argwhere(given == 1).tolist() == [[0, TREE.index("ripe")]]


def test_corrections_follow_the_codes_of_the_labels_and_ask_where_those_clash(correct):
    given = correct("row,ripe\n2,1\n3,-1\n", codes=Codes(unknown=["-1"]))
    np.testing.assert_array_equal(given[:, 2], [1, np.nan])
    codes = Codes(["2"], ["1"])
    assert correct("row,ripe\n2,2\n3,no\n", codes=codes)[:, 2].tolist() == [1, 0]
    with pytest.raises(ValueError, match="'1' in column 'ripe' meant no"):
        correct("row,ripe\n2,1\n", codes=codes)


def test_a_category_is_corrected_in_every_spelling_of_its_number(correct):
    assert correct("row,size\n2,2\n3,2.0\n", tree=Hierarchy(["size:2", "size:3"]))[:, 0].tolist() == [1, 1]


def test_a_category_settles_the_others(correct):
    given = correct("row,skin,ripe\n2,Furry,absent\n3,,\n")
    expected = [[0, 1, 0, np.nan, np.nan], [np.nan] * 5]
    np.testing.assert_array_equal(settle_categories(given, [[0, 1]], TREE), expected)
    with pytest.raises(ValueError, match="exclude each other"):
        settle_categories(parse_corrections(["skin=furry", "skin:waxy/1=yes"], TREE)[None], [[0, 1]], TREE)
