"The map of the paper's tables and figures is complete, and true."

import json
import re

import pandas as pd
import pytest

from hicem.paper.names import Method, project_root
from hicem.paper.records import load_results
from hicem.paper.show.contents import CONTENTS
from hicem.paper.show.illustrations import save_illustrations
from hicem.paper.show.readme import readme_parts, with_parts
from hicem.paper.show.verdicts import VERDICTS

ROOT = project_root()
NBS = ROOT / "nbs"
README = (ROOT / "README.md").read_text("utf-8")


def files_of(notebook):
    return {name for item in CONTENTS if item.notebook == notebook for name in item.files}


def numbered(folder):
    "The names in `folder` that are exactly those of one of the paper's tables or figures."
    return {path.name for kind in ("table", "figure") for path in folder.glob(f"{kind}_[0-9][0-9].*")}


def test_it_lists_fourteen_tables_and_fourteen_figures_with_their_pages():
    expected = [(kind, number) for kind in ("Table", "Figure") for number in range(1, 15)]
    assert [(item.kind, item.number) for item in CONTENTS] == expected
    assert [item.page for item in CONTENTS if not (NBS / item.page).is_file()] == []


def test_every_file_is_published():
    assert numbered(ROOT / "figures") == {name for item in CONTENTS for name in item.published}


@pytest.mark.parametrize("notebook", sorted({item.notebook for item in CONTENTS} - {"05_tables.ipynb"}))
def test_a_results_notebook_rebuilds_its_files_from_the_published_records(notebook, tmp_path):
    namespace = {}
    for cell in json.loads((NBS / notebook).read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
        if "parameters" in cell["metadata"].get("tags", []):
            namespace["figures_dir"] = str(tmp_path)
    assert numbered(tmp_path) == files_of(notebook)
    published = {path.name: ROOT / "figures" / path.name for path in tmp_path.glob("*.md")}
    assert [
        name for name, path in published.items() if path.read_bytes() != (tmp_path / name).read_bytes()
    ] == []


def test_the_last_chapter_saves_the_other_figures(tmp_path):
    assert "save_illustrations(" in (NBS / "05_tables.ipynb").read_text("utf-8")
    save_illustrations(load_results(ROOT / "data" / "results"), None, tmp_path)
    assert numbered(tmp_path) == files_of("05_tables.ipynb")


def test_the_readme_has_the_records_figures_and_no_others():
    parts = readme_parts(load_results(ROOT / "data" / "results"))
    assert with_parts(README, parts) == README, "Run python -m hicem.paper.show.readme"
    typed = with_parts(README, dict.fromkeys(parts, ""))
    assert re.findall(r"\d+%|\b0\.\d+|\d+ (?:of|seeds|seconds|minutes|hours)\b", typed) == []


def test_the_readme_repeats_the_published_tables():
    ours, theirs = (
        pd.read_csv(ROOT / "data" / name).set_index(["table", "method", "dataset"])["mean"].sort_index()
        for name in ("results/results.csv", "reported.csv")
    )
    rows = re.findall(r"^\| ([\w-]+)[^|]*((?:\| [\d.–]+ )+)\|$", README, re.M)
    assert {dataset for dataset, _ in rows} == {*ours[1, Method.HICEM].dropna().index}
    for dataset, cells in rows:
        auc, reported_auc, _, accuracy, reported_accuracy, *_ = cells.replace("|", "").split()
        for table, shown in {1: (auc, reported_auc), 3: (accuracy, reported_accuracy)}.items():
            expected = [side[table, Method.HICEM, dataset] for side in (ours, theirs)]
            assert [*map(float, shown)] == pytest.approx(expected, abs=6e-4)


def test_the_home_page_and_the_readme_give_each_main_claim_its_published_verdict():
    lines = pd.read_csv(ROOT / "figures" / "verdicts.csv").query("recipe == 'as written'")
    firsts = lines.groupby("topic").verdict.first()[["RQ1", "RQ2", "RQ3", "User study"]]
    for text in (README, (NBS / "index.ipynb").read_text("utf-8")):
        assert re.findall(r"\) \| \*\*([\w ]+)\*\*", text) == firsts.str.capitalize().tolist()


def test_the_guides_are_short():
    cells = [json.loads(path.read_text("utf-8"))["cells"] for path in NBS.glob("guides/*.ipynb")]
    words = [
        sum(len("".join(c["source"]).split()) for c in own if c["cell_type"] == "markdown") for own in cells
    ]
    assert max(words) <= 1500 and sum(words) < 13_000


def shown_tally(notebook):
    "The counts of each verdict under the two recipes, as the page's stored output has them."
    cells = json.loads((NBS / notebook).read_text("utf-8"))["cells"]
    (cell,) = [cell for cell in cells if "tally_table(results)" in "".join(cell["source"])]
    (output,) = cell["outputs"]
    rows = re.findall(r"\| ([A-Za-z ]+) \| (\d+) \| (\d+) \|", "".join(output["data"]["text/markdown"]))
    return {kind.lower(): [*map(int, counts)] for kind, *counts in rows}


def test_the_home_page_and_the_readme_tally_the_verdicts():
    lines = pd.read_csv(ROOT / "figures" / "verdicts.csv").query("topic != 'Chance'")
    given = lines.drop_duplicates(["claim", "recipe"])
    counted = {
        kind: [
            len(given[(given.recipe == r) & (given.verdict == kind)]) for r in ("as written", "as released")
        ]
        for kind in VERDICTS
    }
    assert shown_tally("index.ipynb") == shown_tally("results/verdicts.ipynb") == counted
    stated = re.findall(r"(\d+) (?:supported|mixed|inconclusive|contradicted|not tested)", README)
    assert [*map(int, stated)] == [written for written, _ in counted.values()]


def test_the_readme_counts_the_cells_that_agree():
    ours, theirs = (pd.read_csv(ROOT / "data" / name) for name in ("results/results.csv", "reported.csv"))
    cells = theirs.dropna(subset="mean").merge(ours, on=["table", "method", "dataset"])
    gaps = cells.query("dataset in ['MNIST-ADD', 'SHAPES']").eval("abs(mean_x - mean_y)")
    sentence = f"{(gaps <= 0.03 + 1e-9).sum()} of the paper's {len(gaps)} numbers"
    assert sentence in README


def test_every_captioned_figure_is_stored_with_its_notebook():
    recomputed = {NBS / "index.ipynb", *NBS.glob("results/*.ipynb")}  # when the site is built
    missing = [
        f"{path.name}, cell {number}"
        for path in {*NBS.glob("*.ipynb"), *NBS.glob("guides/*.ipynb"), *NBS.glob("api/**/*.ipynb")}
        - recomputed
        for number, cell in enumerate(json.loads(path.read_text("utf-8"))["cells"])
        if re.search(r"(?m)^#\| fig-alt:", "".join(cell["source"]))
        and not any(kind.startswith("image/") for out in cell["outputs"] for kind in out.get("data", {}))
    ]
    assert missing == []
