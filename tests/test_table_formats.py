"""Code pages, quotation marks, long cells, JSON Lines and Parquet. Every table here is synthetic."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from hicem.inputs.labelled import read_labelled
from hicem.inputs.roles import Roles
from hicem.inputs.tables import TableOptions, read_table

TEXTS = [f"parcel {n} is late" for n in range(40)]
KINDS = ["lost", "late"] * 20


def saved(tmp_path, content, name="table.csv"):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_classes(words, rows, width):
    numbers = np.random.default_rng(0).normal(size=(rows, width)).round(3)
    return pd.DataFrame(numbers).add_prefix("x").assign(kind=np.resize(words.split(), rows))


SIZES = pytest.mark.parametrize(("rows", "width"), [(6, 1), (300, 2), (300, 30), (100, 200)])
WESTERN = [
    "Süßkirsche Äpfel",
    "pêche mûre café",
    "piña limón",
    "maçã limão",
    "blåbär päron",
    "£5 20°C it\u2019s",
]
OTHERS = {
    "груша слива": "cp1251",
    "яблуко вишня": "cp1251",
    "αχλάδι μήλο": "cp1253",
    "אגס תפוח": "cp1255",
    "林檎 蜜柑 ぶどう": "cp932",
    "苹果 香蕉": "gb18030",
    "사과 포도": "cp949",
}


@SIZES
@pytest.mark.parametrize("words", WESTERN)
def test_western_tables_need_no_option(tmp_path, words, rows, width):
    path = saved(tmp_path, with_classes(words, rows, width).to_csv(index=False).encode("cp1252"))
    assert set(read_table(path).columns["kind"]) == set(words.split())


@SIZES
@pytest.mark.parametrize("words", OTHERS)
def test_other_scripts_are_asked_about(tmp_path, words, rows, width):
    path = saved(tmp_path, with_classes(words, rows, width).to_csv(index=False).encode(OTHERS[words]))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert set(read_table(path, options=TableOptions(OTHERS[words])).columns["kind"]) == set(words.split())


@pytest.mark.parametrize(
    "cell", [*OTHERS, "✓", "3 × 4", "<meta charset=windows-1251>é", "<meta charset=cp1251>"]
)
@pytest.mark.parametrize("above", [0, 30_000])
def test_utf8_is_never_taken_for_a_code_page(tmp_path, cell, above):
    table = read_table(saved(tmp_path, "n,kind\n" + "1,pear\n" * above + f"2,{cell}\n"))
    assert table.columns["kind"][-1] == cell and not table.notes


def unquoted(separator, changes, title=""):
    texts = [changes.get(n, text) for n, text in enumerate(TEXTS)]
    lines = map(separator.join, [("kind", "text"), *zip(KINDS, texts, strict=True)])
    return title + "\n".join(lines) + "\n", tuple(texts)


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("title", ["", "Tickets\n\n"])
@pytest.mark.parametrize(
    "changes",
    [
        {3: '"Failed" it says'},
        {3: '"Failed', 20: 'a 13"'},
        {3: '"Failed', 4: 'a 13"'},
        {3: '"Failed'},
        {3: '"', 9: '"'},
    ],
)
def test_a_table_that_quotes_nothing_keeps_its_rows_and_marks(tmp_path, separator, title, changes):
    content, texts = unquoted(separator, changes, title)
    assert read_table(saved(tmp_path, content), ["kind"]).columns["text"] == texts


@pytest.mark.parametrize("separator", ",;")
def test_a_mark_that_swallows_rows_is_named(tmp_path, separator):
    with pytest.raises(ValueError, match=r"row 5: .*quotation mark"):
        read_table(saved(tmp_path, unquoted(separator, {3: '"Failed', 20: 'a 13"'})[0]), ["kind"])


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("seed", range(10))
def test_whatever_a_csv_writer_quotes_comes_back(tmp_path, separator, seed):
    rng, pieces = np.random.default_rng(seed), ['"', "\n", separator, "word", " a "]
    texts = [f"a{''.join(rng.choice(pieces, rng.integers(6)))}z" for _ in KINDS]
    path = saved(tmp_path, pd.DataFrame({"kind": KINDS, "text": texts}).to_csv(index=False, sep=separator))
    assert list(read_table(path, ["kind"]).columns["text"]) == texts


@pytest.mark.parametrize("row", [0, 30])
def test_a_cell_may_be_of_any_length(tmp_path, row):
    texts, limit = TEXTS.copy(), csv.field_size_limit()
    texts[row] = "stopped, retrying\n" * 10_000 + "x" * 200_000
    path = saved(tmp_path, pd.DataFrame({"text": texts, "kind": KINDS}).to_csv(index=False))
    assert list(read_labelled(path, Roles("kind", text="text")).texts) == texts
    assert csv.field_size_limit() == limit


RECORDS = [
    {
        "id": 2**60 + n,
        "size": {"weight": 1.125 + n},
        "ripe": [True, False, None][n % 3],
        "kind": [["007", "7"][n % 2]],
    }
    for n in range(12)
]
WRITERS = {
    "table.jsonl": lambda path: path.write_text("\r\n".join(map(json.dumps, RECORDS)), "utf-8-sig"),
    "table.txt": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "table.json": lambda path: path.write_text(json.dumps(RECORDS, indent=2)),
    "table.parquet": lambda path: pd.DataFrame(RECORDS).set_index("id").to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_records_read_as_a_table_does(tmp_path, name):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    WRITERS[name](tmp_path / name)
    examples = read_labelled(tmp_path / name, Roles("kind"))
    assert examples.rows == list(range(1, 13)) and examples.classes.tolist() == ["007", "7"] * 6
    assert examples.features[:, 0].tolist() == [1.125 + n for n in range(12)]
    assert examples.roles.features == ["size.weight"] and examples.others["id"][1] == str(2**60 + 1)
    np.testing.assert_array_equal(examples.concepts["ripe"], [1, 0, np.nan] * 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"kind": "7", "si', "row 14: Unterminated"),
        ("[1]", "row 14: .*no record"),
        ('{"kind": [1, 2]}', "row 14: .*several"),
    ],
)
def test_a_faulty_record_is_named_by_its_line(tmp_path, line, message):
    path = saved(tmp_path, "\n".join([*map(json.dumps, RECORDS), "", line]), "table.jsonl")
    with pytest.raises(ValueError, match=message):
        read_labelled(path, Roles("kind"))


def test_odd_characters_in_a_record_stay_in_its_text(tmp_path):
    path = saved(tmp_path, '{"text": "a\u2028b"}\n{"text": "cut \\ud83d"}\n', "table.jsonl")
    assert read_table(path).columns["text"] == ("a\u2028b", "cut ?")


def test_a_broken_parquet_file_is_named(tmp_path):
    pytest.importorskip("pyarrow")
    with pytest.raises(ValueError, match=r"table\.parquet is not a whole"):
        read_table(saved(tmp_path, pd.DataFrame(RECORDS).to_parquet()[:-20], "table.parquet"))
