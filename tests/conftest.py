import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from hicem.hierarchy import Concept, Hierarchy


def pytest_configure():
    # On tensors this small, threads only wait for each other. Their number also changes the rounding,
    # so a module's fixtures must have as many as its tests.
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def back_to_one_thread():
    yield
    torch.set_num_threads(1)


@pytest.fixture(params=["cuda", "mps"])
def accelerator(request):
    if not {"cuda": torch.cuda, "mps": torch.backends.mps}[request.param].is_available():
        pytest.skip(f"this machine has no {request.param.upper()} device")
    return request.param


@pytest.fixture(scope="session")
def real_data():
    "A function from a dataset's name to its folder under HICEM_DATA."

    def find(name):
        if not os.environ.get("HICEM_DATA"):
            pytest.skip("HICEM_DATA is unset")
        folder = Path(os.environ["HICEM_DATA"], name).expanduser()
        if not folder.exists():
            pytest.skip(f"HICEM_DATA holds no {name}")
        return folder

    return find


@pytest.fixture(params=range(24), ids="seed{}".format)
def seed(request):
    return request.param


@pytest.fixture
def synthetic_hierarchy(seed):
    "A random tree of 1 to 4 levels with uneven branches of both signs."
    rng = np.random.default_rng(seed)

    def concept(name, levels_below, reach_bottom):
        counts = rng.choice(4, size=2, p=[0.5, 0.2, 0.2, 0.1]) * (levels_below > 0)
        deep_side = int(rng.integers(2)) if reach_bottom and levels_below else None
        sides = [
            [
                concept(f"c{n}", levels_below - 1, side == deep_side and n == 0)
                for n in range(max(count, side == deep_side))
            ]
            for side, count in enumerate(counts)
        ]
        return Concept(name, *sides)

    return Hierarchy(concept(f"c{n}", seed % 4, n == 0) for n in range(rng.integers(1, 4)))


@pytest.fixture
def synthetic_interventions(synthetic_hierarchy, seed):
    "Random corrections, from none in the first row to all in the last; many contradict each other."
    rng, shape = np.random.default_rng([seed, 1]), (32, len(synthetic_hierarchy))
    marked = rng.random(shape) < np.linspace(0, 1, shape[0])[:, None] ** 2
    return torch.tensor(np.where(marked, rng.integers(2, size=shape), np.nan))


@pytest.fixture(scope="session")
def synthetic_swatches(tmp_path_factory):
    from synthetic_workbench import fit_swatches

    folder = tmp_path_factory.mktemp("swatches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        fit_swatches(folder)
    return folder


@pytest.fixture
def swatch_model(synthetic_swatches, tmp_path, monkeypatch):
    "The folder of a model from `hicem fit`, beside its own copy of the photographs."
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("photos", "model"):
        shutil.copytree(synthetic_swatches / name, tmp_path / name)
    return tmp_path / "model"
