"What a person waits for besides the work: starting a command, and other processes."

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from harness import ROOT, Result, median_seconds, python

COMMAND = "from hicem.cli.main import main; main()"
FIT = """
import time, numpy as np
from hicem import HiCEMClassifier
rng = np.random.default_rng(0)
kinds = rng.integers(20, size=2500)
synthetic = 0.2 * (rng.normal(size=(5, 768))[kinds // 4] + rng.normal(size=(20, 768))[kinds])
synthetic += rng.normal(size=synthetic.shape)
start = time.perf_counter()
HiCEMClassifier(random_state=0).fit(synthetic, kinds // 4)
print(time.perf_counter() - start)
"""


def fit_seconds():
    return float(python("-c", FIT)[1])


def ratio(what, measured, reference, at_most):
    return Result(
        what, measured / reference, "x", at_most=at_most, detail=f"{measured:.2f} s, {reference:.2f} s"
    )


def one_picture(scratch):
    "The seconds of `hicem predict` on a picture that no cache holds, and of importing torch."
    for name in ("Egg", "Pasta"):
        (scratch / "pictures" / name).mkdir(parents=True)
        for picture in sorted((ROOT / "data/pantry" / name).iterdir())[:8]:
            shutil.copy(picture, scratch / "pictures" / name)
    python("-c", COMMAND, "fit", scratch / "pictures", "--out", scratch / "model", "--no-names")
    predict = "-c", COMMAND, "predict", scratch / "model", picture, "--cache"
    return median_seconds(
        3, torch=lambda: python("-c", "import torch"), predict=lambda: python(*predict, mkdtemp(dir=scratch))
    )


def measure():
    seconds = median_seconds(
        3,
        torch=lambda: python("-c", "import torch"),
        help=lambda: python("-c", COMMAND, "--help"),
        slip=lambda: python("-c", COMMAND, "fit", ".", "--otu", "model", check=False),
    )
    yield ratio("hicem --help, against importing torch", seconds["help"], seconds["torch"], 0.2)
    yield ratio("a usage error, against importing torch", seconds["slip"], seconds["torch"], 0.2)
    with TemporaryDirectory() as scratch:
        seconds = one_picture(Path(scratch))
    yield ratio("predicting one picture, against importing torch", seconds["predict"], seconds["torch"], 3.5)

    alone = fit_seconds()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            shared = fit_seconds()
        finally:
            busy.kill()
    yield ratio("a fit on 2,500 rows beside a busy process, against alone", shared, alone, 2.2)
