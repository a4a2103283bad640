import inspect
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from hicem.hierarchy import Concept, Hierarchy

# What `pytest --quick` runs for each package: a whole file test_NAME.py, or those of its tests that begin so.
QUICK = {
    "support": ["archives", "downloads", "storage", "threads"],
    "hierarchy": ["hierarchy"],
    "metrics": ["metrics"],
    "_kernels": ["int16", "compiled::test_items"],
    "backbones": ["backbones"],
    "datasets": ["datasets"],
    "kitchens": ["kitchens_scenes::test_ingredients", "kitchens_scenes::test_surfaces"],
    "models": ["hicem", "interventions", "baselines::test_pcbms", "baselines::test_label_free_is"],
    "splitting": ["candidates", "sae::test_a_"],
    "training": ["training"],
    "evaluation": ["obedient"],
    "explain": ["explain"],
    "naming": ["baselines::test_the_probe", "naming"],
    "estimator": ["estimator", "estimator_edits", "updating::test_a_", "probabilities::test_corrections"],
    "inputs": ["inputs"],
    "project": ["estimator_saving", "transactions::test_all_three", "answers::test_a_"],
    "paper": ["contents::test_it_lists"],
    "paper.run": ["experiments::test_a"],
    "paper.show": ["contents::test_every", "contents::test_the"],
    "study": ["study", "chi_square"],
    "workbench": ["workbench::test_a_"],
    "cli": ["commands"],
    "website": ["markup"],
    "hicem": ["project", "released"],
}
QUICK_STARTS = tuple(
    "test_{0}.py::{2}".format(*entry.partition("::")) for entries in QUICK.values() for entry in entries
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="some tests of each package, for use while working")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and collection_path.match("test_*.py"):
        return not any(start.startswith(collection_path.name) for start in QUICK_STARTS) or None


def is_quick(item):
    "Whether `QUICK` names the test, and it needs no process, browser or real data."
    return (
        f"{item.path.name}::{item.name}".startswith(QUICK_STARTS)
        and not {"browser", "real_data"} & set(item.fixturenames)
        and "subprocess." not in inspect.getsource(item.function)
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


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


@pytest.fixture(params=range(2, 8), ids="seed{}".format)
def seed(request):
    "These give `synthetic_hierarchy` every depth, and the two greatest twice."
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
