"""Tables and images as people save them read the same as clean ones, or are refused by row."""

import csv
import io
import unicodedata

import numpy as np
import openpyxl
import pytest
from PIL import Image, ImageCms

from hicem.inputs.images import list_images, locate_images
from hicem.inputs.labelled import read_labelled
from hicem.inputs.roles import Roles
from hicem.inputs.tables import TableOptions, read_table
from hicem.support.image_files import open_image

SYNTHETIC = [
    ["weight", "ripe", "kind"],
    ["1.25", "1", "café"],
    ["1300.5", "0", "pie, apple"],
    ["-0.125", "", "café"],
    ["2.125", "1", "pie, apple"],
]


def as_text(rows=SYNTHETIC, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def read(tmp_path, content, request=None, options=None, **others):
    path = tmp_path / "labels.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_labelled(path, request or Roles("kind"), options, **others)


def assert_is_the_clean_table(examples):
    assert examples.features.tolist() == [[1.25], [1300.5], [-0.125], [2.125]]
    assert examples.classes.tolist() == ["café", "pie, apple"] * 2
    np.testing.assert_array_equal(examples.concepts, [[1], [0], [np.nan], [1]])


CLEAN, SEMICOLONS = as_text(), as_text(delimiter=";")
SAVED_AS = {
    "clean": CLEAN,
    "tabs": as_text(delimiter="\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1300", "1.300"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1300", "1\u202f300"),
    "thousands commas": CLEAN.replace("1300.5", '"1,300.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "all quoted": as_text(quoting=csv.QUOTE_ALL),
    "windows lines": as_text(lineterminator="\r\n"),
    "old mac lines": as_text(lineterminator="\r"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": as_text(delimiter="\t").encode("utf-16"),
    "utf-16 without its mark": CLEAN.encode("utf-16-le"),
    "code page": CLEAN.encode("cp1252"),
    "one decomposed accent": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 1),
    "title": "Harvest, autumn; north field\n\n" + CLEAN,
    "padded title": "Harvest;;\nExported by;Ann;\n;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "stray spaces": as_text([[f" {cell}\xa0" for cell in row] for row in SYNTHETIC]),
    "header in capitals": CLEAN.replace("weight,ripe,kind", "Weight,RIPE,Kind"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "unnamed index": as_text([[n or "", *row] for n, row in enumerate(SYNTHETIC)]),
    "named index": as_text([[n or "sample", *row] for n, row in enumerate(SYNTHETIC)]),
    "columns reversed": as_text([row[::-1] for row in SYNTHETIC]),
    "files joined": as_text([*SYNTHETIC[:3], SYNTHETIC[0], *SYNTHETIC[3:]]),
    "words": CLEAN.replace(",1,", ",Yes,", 1).replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "floats from pandas": CLEAN.replace(",1,", ",1.0,").replace(",0,", ",0.0,").replace(",,", ",NaN,"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_tables_read_alike(tmp_path, form):
    assert_is_the_clean_table(read(tmp_path, SAVED_AS[form]))


def test_another_code_page_is_asked_for_and_then_read(tmp_path):
    content = CLEAN.replace("café", "груша").encode("cp1251")
    with pytest.raises(ValueError, match=r"cp1251.*--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, options=TableOptions("cp1251")).classes[0] == "груша"


@pytest.mark.parametrize("title", ["", "Harvest\nMay, June; July\n"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [["kind"], ["image", "kind"]])
@pytest.mark.parametrize("cell", ["a, b, c", "a;b;c", "a|b|c", '5" nail', "two\nlines"])
def test_no_title_or_cell_hides_the_separator(tmp_path, title, separator, header, cell):
    rows = [[f"{n}.jpg", cell][-len(header) :] for n in range(40)]
    (path := tmp_path / "labels.csv").write_text(title + as_text([header, *rows], delimiter=separator))
    assert read_table(path, ["kind"]).columns == dict(zip(header, zip(*rows, strict=True), strict=True))


def test_a_table_needs_no_concepts(tmp_path):
    assert read(tmp_path, as_text([row[::2] for row in SYNTHETIC])).concepts.shape == (4, 0)


def test_classes_stay_text(tmp_path):
    content = "weight,ripe,kind\n" + "5,1,007\n7,0,NA\n9,0,None\n8,1,7\n" * 2
    assert read(tmp_path, content, exact_classes=True).classes[:4].tolist() == ["007", "NA", "None", "7"]


def test_classes_that_differ_in_case_need_permission(tmp_path):
    content = "weight,ripe,kind\n" + "5,1,A\n7,0,a\n" * 2
    with pytest.raises(ValueError, match="--exact-classes"):
        read(tmp_path, content)
    assert set(read(tmp_path, content, exact_classes=True).classes) == {"A", "a"}


@pytest.mark.parametrize(("decimal", "weight"), [(",", 1.234), (".", 1234)])
def test_an_ambiguous_number_is_never_guessed(tmp_path, decimal, weight):
    content = "weight;ripe;kind\n" + "1,234;1;a\n7;0;b\n" * 2
    with pytest.raises(ValueError, match=r"(?s)row 2: '1,234'.*--decimal"):
        read(tmp_path, content)
    assert read(tmp_path, content, options=TableOptions(decimal=decimal)).features[0, 0] == weight


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows below"),
        (CLEAN + "7.5,1", "row 6: the header has 3 cells and this row has 2"),
        (CLEAN + "7,5,1,café", "row 6: the header has 3 cells and this row has 4"),
        (CLEAN + '7,1,"café\n8,0,café\n', "row 6: .*quotation marks"),
        (CLEAN + "Total,2,", "row 6: 'Total' looks like a row of totals"),
        (CLEAN + "inf,1,café", "row 6: 'inf' in column 'weight'"),
        (CLEAN + "1_0,1,café", "row 6: '1_0' in column 'weight'"),
        (CLEAN + "1e300,1,café", "row 6: '1e300' in column 'weight'"),
        (CLEAN + "7,1,#N/A", "row 6: '#N/A' .* spreadsheet error"),
        (CLEAN.replace(",0,", ",,"), "'ripe' is never absent"),
        (CLEAN.replace("weight", "ripe"), "2 columns are called 'ripe'"),
        (CLEAN.replace('"pie, apple"', "café"), "1 class in 4 rows"),
        ("weight,ripe,kind\n5,1,0.3\n7,0,0.4\n6,1,0.7\n", "3 classes in 3 rows"),
        (as_text([row[1:] for row in SYNTHETIC]), "no column holds image paths or numeric features"),
        (bytes(range(256)), "not plain text"),
        (b"PK\x03\x04 cut short", "not a whole Excel workbook"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as CSV"),
    ],
    ids=range(18),
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(tmp_path, content)
    assert "labels.csv" in str(caught.value)


def test_naming_the_concepts_frees_other_flags_to_be_features(tmp_path):
    content = "weight,washed,ripe,kind\n" + "5,0,1,a\n7,1,0,b\n" * 2
    assert read(tmp_path, content).roles.concepts == ["washed", "ripe"]
    assert read(tmp_path, content, Roles("kind", concepts=["ripe"])).roles.features == ["weight", "washed"]
    with pytest.raises(ValueError, match="'kind' already has another role"):
        read(tmp_path, content, Roles("kind", features=["kind"]))


def synthetic_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the harvest"])
    sheet = workbook.create_sheet("Data")
    for row in (["Harvest"], [], SYNTHETIC[0], [1.25, True, "café"], ["1.300,5", "no", "pie, apple"]):
        sheet.append([None, *row])
    for row in ([-0.125, None, "café"], [2.125, 1, "pie, apple"]):
        sheet.append([None, *row])
    sheet.merge_cells("B1:D1")
    return workbook, sheet


def test_a_workbook_reads_like_text(tmp_path):
    workbook, sheet = synthetic_workbook()
    workbook.save(path := tmp_path / "labels.xlsx")
    examples = read_labelled(path, Roles("kind"))
    assert_is_the_clean_table(examples)
    assert examples.rows == [4, 5, 6, 7]

    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        read_labelled(path, Roles("kind"))
    assert_is_the_clean_table(read_labelled(path, Roles("kind"), TableOptions(sheet="data")))


def test_merged_cells_and_pending_formulas_are_not_unknown(tmp_path):
    workbook, sheet = synthetic_workbook()
    sheet.merge_cells("C5:C6")
    sheet["C7"] = "=1=1"
    workbook.save(path := tmp_path / "labels.xlsx")
    assert read_table(path, ["kind"]).columns["ripe"][:3] == ("TRUE", "no", "no")
    with pytest.raises(ValueError, match="row 7: '#UNCALCULATED!'"):
        read_labelled(path, Roles("kind"))


def synthetic_picture():
    "Black on the left and white on the right, wider than tall."
    pixels = np.full((16, 32), 255, np.uint8)
    pixels[:, :16] = 0
    return Image.fromarray(pixels)


def rotated_by_exif(picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture.rotate(90, expand=True), {"format": "JPEG", "exif": exif}


def transparent(picture):
    alpha = picture.point(lambda value: 255 - value)
    return Image.merge("LA", [Image.new("L", picture.size), alpha])


def with_transparent_index(picture):
    indexed = Image.frombytes("P", picture.size, picture.point(lambda value: value // 255).tobytes())
    indexed.putpalette([0, 0, 0, 255, 0, 0])
    return indexed, {"format": "PNG", "transparency": 1}


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PICTURES = {
    "grey": lambda p: (p, {"format": "PNG"}),
    "one bit": lambda p: (p.convert("1"), {"format": "BMP"}),
    "sixteen bit": lambda p: (Image.fromarray(np.asarray(p, np.uint16) * 255 + 500), {"format": "TIFF"}),
    "float": lambda p: (Image.fromarray(np.asarray(p, np.float32) / 255), {"format": "TIFF"}),
    "cmyk": lambda p: (p.convert("CMYK"), {"format": "JPEG"}),
    "profile": lambda p: (p.convert("RGB"), {"format": "JPEG", "icc_profile": SRGB}),
    "damaged profile": lambda p: (p.convert("RGB"), {"format": "JPEG", "icc_profile": b"damaged"}),
    "rotated": rotated_by_exif,
    "grey and alpha": lambda p: (transparent(p), {"format": "PNG"}),
    "rgba": lambda p: (transparent(p).convert("RGBA"), {"format": "WEBP", "lossless": True}),
    "transparent index": with_transparent_index,
}


@pytest.mark.parametrize("form", PICTURES)
def test_images_look_alike_whatever_their_form_or_suffix(tmp_path, form):
    image, settings = PICTURES[form](synthetic_picture())
    image.save(tmp_path / "picture.jpg", **settings)
    expected = np.asarray(synthetic_picture().convert("RGB"), int)
    np.testing.assert_allclose(np.asarray(open_image(tmp_path / "picture.jpg"), int), expected, atol=3)


def test_every_fault_is_reported_at_once(tmp_path):
    for name in "abc":
        synthetic_picture().save(tmp_path / f"{name}.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-10])
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    rows = ["a.jpg,yes,x", "", "b.jpg,maybe,y", "lost.jpg,no,x", "cut.jpg,no,y", "page.jpg,no,x", "a.jpg,1,y"]
    with pytest.raises(ValueError, match="5 problems") as caught:
        read(tmp_path, "\n".join(["photo,ripe,kind", *rows]))
    lines = {line.split(":")[0].strip(): line for line in str(caught.value).splitlines()}
    for row, word in {4: "maybe", 5: "lost.jpg", 6: "cut.jpg", 7: "page.jpg", 8: "also in row 2"}.items():
        assert word in lines[f"row {row}"]


def test_paths_from_another_machine(tmp_path):
    for name in ("cats/1.jpg", "1.jpg", unicodedata.normalize("NFD", "cats/é.JPG")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = locate_images(
        [r"C:\pets\cats\1.jpg", r"C:\pets\dogs\1.jpg", r".\Cats\é.jpg", "", "cats"], tmp_path
    )
    assert found[0] == tmp_path / "cats/1.jpg" and found[2].suffix == ".JPG"
    assert found[1] is found[3] is found[4] is None


def test_listing_follows_links_and_skips_hidden_files(tmp_path):
    for name in ("in [1]/a.PNG", "in [1]/.thumbs/a.png", "in [1]/notes.txt", "elsewhere/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in [1]/linked").symlink_to(tmp_path / "elsewhere")
    assert [path.name for path in list_images(tmp_path / "in [1]")] == ["a.PNG", "b.jpg"]


def test_sparse_counts_and_constants_are_features(tmp_path):
    rows = [[count, 0, n % 2, "ab"[n % 2]] for n, count in enumerate([0, 0, 0, 1, 0, 4, 0, 7])]
    roles = read(tmp_path, as_text([["worms", "stones", "ripe", "kind"], *rows])).roles
    assert (roles.features, roles.concepts) == (["worms", "stones"], ["ripe"])
