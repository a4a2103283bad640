"""The user study's analysis: against formulas, and on tables as people save or spoil them."""

from math import comb, erfc, exp, sqrt
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

from hicem.study import chi_square
from hicem.study.counts import read_counts

PUBLISHED = Path(__file__).resolve().parents[1] / "data" / "user_study_counts.csv"
SYNTHETIC = """question,group,yes,no,not_sure,same,total
café,control,10,30,3,,43
café,experimental,26,10,1,4,41
"""


def synthetic_counts(a, b, c, d):
    "The experimental group's yes and no, then the control's."
    return pd.DataFrame({"question": "q", "group": ["experimental", "control"], "yes": [a, c], "no": [b, d]})


def analyse(folder, content):
    path = folder / "synthetic.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return chi_square(path)


@pytest.mark.parametrize("load", [str, Path, pd.read_csv, lambda path: pd.read_csv(path, index_col=[0, 1])])
def test_published_counts(load):
    plain, yates = chi_square(load(PUBLISHED)), chi_square(load(PUBLISHED), correction=True)
    assert plain.index.name == "question"
    assert plain["statistic"].round(2).to_dict() == {
        "sub_concept_relationship": 378.43,
        "image_label": 338.71,
    }
    assert yates["statistic"].round(2).tolist() == [375.55, 335.93]
    assert plain["p_value"].tolist() == pytest.approx([2.73e-84, 1.22e-75], rel=0.005, abs=0)


def test_random_tables_agree_with_the_formulas(seed):
    a, b, c, d = np.random.default_rng(seed).integers(10, 300, 4).tolist()
    n, z = a + b + c + d, NormalDist().inv_cdf(0.95)
    for correction in (False, True):
        result = chi_square(synthetic_counts(a, b, c, d), correction, confidence=0.9).loc["q"]
        gap = max(abs(a * d - b * c) - correction * n / 2, 0)
        statistic = n * gap**2 / ((a + b) * (c + d) * (a + c) * (b + d))
        assert result["statistic"] == pytest.approx(statistic)
        assert result["p_value"] == pytest.approx(erfc(sqrt(statistic / 2)), abs=0, rel=1e-6)
    spread = exp(z * sqrt(1 / a + 1 / b + 1 / c + 1 / d))
    assert result["odds_ratio_low"] == pytest.approx(a * d / (b * c) / spread)
    assert result["odds_ratio_high"] == pytest.approx(a * d / (b * c) * spread)
    # Wilson's ends are the rates that lie z of their own standard errors from the one observed.
    for end, sign in (("low", 1), ("high", -1)):
        p = result[f"control_rate_{end}"]
        assert (c / (c + d) - p) / sqrt(p * (1 - p) / (c + d)) == pytest.approx(sign * z)


def test_the_difference_has_a_hand_worked_interval():
    # Wilson's intervals are 0.6918 to 0.8770 for 56/70, and 0.4905 to 0.7004 for 48/80.
    result = chi_square(synthetic_counts(56, 14, 48, 32)).loc["q"]
    interval = result[["difference", "difference_low", "difference_high"]].tolist()
    assert interval == pytest.approx([0.2, 0.0524, 0.3339], abs=1e-4)


def test_few_answers_warn_and_get_an_exact_test():
    with pytest.warns(UserWarning, match="'q' has an expected count below 5"):
        result = chi_square(synthetic_counts(4, 0, 0, 4)).loc["q"]
    assert (result["statistic"], result["min_expected"], result["odds_ratio"]) == (8, 2, np.inf)
    assert result["fisher_p_value"] == pytest.approx(2 / comb(8, 4))
    assert np.isnan(result["odds_ratio_low"]) and 0 < result["difference_low"] < 1


@pytest.mark.parametrize("cells", [(20, 0, 30, 0), (0, 20, 0, 30)])
def test_a_unanimous_question_has_no_statistic_and_spoils_no_other(cells):
    counts = pd.concat([synthetic_counts(*cells), synthetic_counts(30, 10, 10, 30).assign(question="other")])
    with pytest.warns(UserWarning, match="All answers to 'q' are alike") as caught:
        result = chi_square(counts)
    assert len(caught) == 1 and result.loc["q", ["statistic", "p_value"]].isna().all()
    assert result["difference"].tolist() == [0, 0.5] and result.loc["other", "statistic"] == 20


SAVED = {
    "byte-order mark": SYNTHETIC.encode("utf-8-sig"),
    "Windows": SYNTHETIC.replace("\n", "\r\n"),
    "Unicode text": SYNTHETIC.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\n" + SYNTHETIC.replace(",", ";").replace("26", "26,00"),
    "title and gaps": "Pilot, by group\n\n" + SYNTHETIC.replace("\n", ",,\n,,,\n"),
    "typed": SYNTHETIC.replace(",", ", ").replace("not_sure", "Not Sure").replace("control", "Control"),
    "dash": SYNTHETIC.replace(",,", ",–,").replace("same", "They are the same"),
    "total row": SYNTHETIC + "Total,,36,40,4,4,84\n",
    "notes column": SYNTHETIC.replace("total", "total,notes").replace("43", '43,"late, tired"'),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, content):
    result = analyse(tmp_path, content)
    assert result["statistic"].to_dict() == {"café": 20} and result.loc["café", "difference"] == 0.5


@pytest.mark.parametrize(("name", "encoding"), [("café", "cp1252"), ("груша", "cp1251")])
def test_a_guessed_code_page_is_announced_and_can_be_overruled(tmp_path, recwarn, name, encoding):
    with pytest.warns(UserWarning, match=r"synthetic\.csv.*UTF-8.*encoding") as caught:
        (guessed,) = analyse(tmp_path, SYNTHETIC.replace("café", name).encode(encoding)).index
    assert guessed in str(caught[0].message) and (guessed == name) == (encoding == "cp1252")
    assert chi_square(read_counts(tmp_path / "synthetic.csv", encoding))["statistic"].to_dict() == {name: 20}
    assert not recwarn


@pytest.mark.parametrize("encoding", ["utf-8", "no such code page"])
def test_a_wrong_encoding_is_named(tmp_path, encoding):
    (path := tmp_path / "synthetic.csv").write_text(SYNTHETIC, "cp1252")
    with pytest.raises(ValueError, match=rf"synthetic\.csv as {encoding}"):
        read_counts(path, encoding)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",no,", ",nay,", r"row 1: the columns \['no'\] are missing"),
        ("not_sure", "Yes", r"\['yes'\] appear twice"),
        ("same,total", "smae,sum", r"\['smae', 'sum'\] are unknown"),
        ("same", "smae", "row 3: total is 41, but yes . no . not_sure is 37"),
        ("43", "44", "row 2: total is 44"),
        ("control", "placebo", "row 2: group is 'placebo'"),
        ("experimental", "control", "row 3: 'café' has a second control row"),
        ("café,experimental", "cafe,experimental", "'café' has no experimental row"),
        ("café,experimental", ",experimental", "row 3: question is empty"),
        ("26", "-26", "row 3: yes is '-26'"),
        ("26", "25.5", "yes is '25.5'"),
        ("26", "26.000", "without thousands separators"),
        ("26", "1,026", "row 3 has more cells"),
        ("26", "", "yes is empty"),
        ("0,1,4,41", "", "row 3: total is empty"),
        (SYNTHETIC.partition("\n")[2], "", "has no rows"),
        (SYNTHETIC, "", "has no header"),
        (SYNTHETIC, "PK\x03\x04", "is a workbook"),
    ],
)
def test_bad_files_are_named_with_their_fault(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=rf"synthetic\.csv.*{message}"):
        analyse(tmp_path, SYNTHETIC.replace(old, new))


@pytest.mark.parametrize("value", [-1, 2.5, np.nan, np.inf, True, "many"])
def test_bad_counts_in_a_frame(value):
    with pytest.raises(ValueError, match="row 1: yes is"):
        chi_square(synthetic_counts(30, 10, value, 30))


def test_a_group_without_answers():
    with pytest.raises(ValueError, match="control group of 'q' has no answer"):
        chi_square(synthetic_counts(30, 10, 0, 0).assign(not_sure=9))


@pytest.mark.parametrize("option", [{"confidence": 95}, {"confidence": "0.9"}, {"correction": "no"}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        chi_square(PUBLISHED, **option)


def test_a_bare_array_is_refused():
    with pytest.raises(TypeError, match="DataFrame or a CSV"):
        chi_square(np.ones((2, 2)))
