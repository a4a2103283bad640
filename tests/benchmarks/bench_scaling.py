"""Each stage of the paper's pipeline for one epoch, on 10,000 and on 100,000 synthetic examples.

The models are narrow, to keep this short. Work that grew faster than the examples would show all the more.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Result, median_seconds, milliseconds
from synthetic_workspaces import synthetic_workspace, with_bank

from hicem.models.flat import CBM, CEM
from hicem.models.hicem import HiCEM
from hicem.paper.run.discovery import cem_sides, discover_with_clustering, discover_with_sae
from hicem.paper.run.scoring import score_model
from hicem.paper.run.stages import Trial
from hicem.splitting.varieties import find_varieties
from hicem.splitting.views import make_space

SMALL, LARGE = 10_000, 100_000
SETTINGS = {
    "sae": {"dict_size": 512, "k": 8, "epochs": 1},
    "clustering": {"max_clusters": 4, "iterations": 1},
}


def stages(folder, size):
    "Each stage as a function that does its work again, with the stages before it cached."
    trial = Trial(
        with_bank(*synthetic_workspace(folder, (size, size // 10, size), 128, 8, 100, **SETTINGS)), 0
    )
    space, dataset = trial.workspace, trial.workspace.dataset
    hicem = trial.fit(HiCEM, dataset.hierarchy, dataset.train.bank)
    trial.fit(CEM, role="second")
    shutil.copytree(folder / "stages", folder / "prepared")

    def afresh(work, keep_models=False):
        def again():
            for path in (folder / "stages").iterdir():
                path.unlink()
            if keep_models:
                shutil.copytree(folder / "prepared", folder / "stages", dirs_exist_ok=True)
            work()

        return again

    return {
        "reading and standardising features": lambda: (space.release(), space.features()),
        "CBM": afresh(lambda: trial.fit(CBM)),
        "CEM": afresh(lambda: trial.fit(CEM)),
        "HiCEM": afresh(lambda: trial.fit(HiCEM, dataset.hierarchy, dataset.train.bank)),
        "embedding, SAE, matching": afresh(lambda: discover_with_sae(trial, cem_sides(trial)), True),
        "embedding, clustering, merging": afresh(lambda: discover_with_clustering(trial), True),
        "selection without a bank": lambda: find_varieties(
            make_space(space.features()["train"].numpy(), dataset.train.concepts, 0),
            dataset.train.concepts[:, :1],
            None,
            0,
        ),
        "AUCs and intervention curves": lambda: score_model(trial, hicem, np.arange(8)),
    }


def measure():
    with TemporaryDirectory() as folder:
        small, large = (stages(Path(folder, str(size)), size) for size in (SMALL, LARGE))
        for name in small:
            seconds = median_seconds(3, small=small[name], large=large[name])
            ratio, detail = seconds["large"] / seconds["small"], milliseconds(seconds, "small", "large")
            yield Result(f"{name}, 10x the examples", ratio, "x", at_most=12, detail=detail)
