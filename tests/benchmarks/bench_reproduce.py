"""The first `make reproduce`, after the install, against the first release's.

Each side starts from its committed files, with nothing cached but ResNet-18's weights. The releases have
different kitchens, so headline figures are compared on the other datasets.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from harness import FIRST_RELEASE, Result, checkout, python

from hicem.backbones.registry import named_backbone

HEADLINE = "method == 'HiCEM + Concept Splitting' and table in (1, 3) and dataset != 'PseudoKitchens'"


def reproduced(commit):
    "The seconds, and the filled cells."
    with TemporaryDirectory() as scratch:
        code = checkout(commit, Path(scratch))
        seconds, _ = python(
            "-m", "papermill", "nbs/05_tables.ipynb", "out.ipynb", "-p", "device", "cpu", code=code
        )
        cells = pd.read_csv(code / "runs/quick/results.csv").dropna(subset="mean")
    return seconds, cells.set_index(["table", "method", "dataset", "metric"])


def measure():
    named_backbone("resnet18")  # downloads it
    (before, old), (now, new) = map(reproduced, [FIRST_RELEASE, "HEAD"])
    yield Result(
        "time, against the first release",
        now / before,
        "x",
        at_most=0.5,
        detail=f"{now:.0f} s, {before:.0f} s",
    )
    yield Result(
        "cells no longer filled", len(old.index.difference(new.index)), "", at_most=0, detail=f"of {len(old)}"
    )
    falls = (old["mean"] - new["mean"]).to_frame().query(HEADLINE)["mean"]
    detail = ", ".join(f"{key[2]} {key[3]} {-fall:+.3f}" for key, fall in falls.items())
    yield Result("largest fall of a headline figure", falls.max(), "", at_most=0.01, detail=detail)
