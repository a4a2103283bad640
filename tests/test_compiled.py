import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import hicem
from hicem._kernels.compiling import in_threads


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)


def test_items_run_side_by_side_and_come_back_in_order(three_threads):
    meeting = threading.Barrier(3, timeout=30)

    def work(item):
        meeting.wait()  # passes only if three items are in progress at once
        return -item

    assert in_threads(work, range(6)) == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(3))
def test_an_error_in_any_thread_reaches_the_caller(three_threads, error, failing):
    meeting = threading.Barrier(3, timeout=30)

    def work(item):
        meeting.wait()
        if item == failing:
            raise error(f"item {item}")

    with pytest.raises(error, match=f"item {failing}"):
        in_threads(work, range(3))


def test_work_may_itself_use_threads(three_threads):
    assert in_threads(lambda n: sum(in_threads(abs, range(-n, 0))), range(5)) == [0, 1, 3, 6, 10]


@pytest.fixture
def kernels(tmp_path):
    "The kernels' folder in a copy of the package that has never been run."
    shutil.copytree(
        Path(hicem.__file__).parent, tmp_path / "hicem", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path / "hicem" / "_kernels"


def run_beside(kernels, program):
    "What `program` prints, using the copy. Its home lies under a file, so not even root can write there."
    folder, home = kernels.parents[1], str(kernels / "__init__.py" / "home")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    environment |= dict(PYTHONPATH=str(folder), HOME=home)
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


FIT = """
import sys
import numpy as np
from hicem import HiCEMClassifier, load

X = np.random.default_rng(0).normal(size=(1200, 4))
HiCEMClassifier(max_epochs=2, random_state=0).fit(X, X[:, 0] > 0, concepts=X[:, :2] > 0).save("model")
model = load("model")
model.explain(X[0]), model.predict(X, interventions={model.hierarchy_.paths[0]: True})
print("torch" in sys.modules, *{"numba", "llvmlite", "hicem._kernels"} & sys.modules.keys())
"""


def test_a_default_fit_and_its_predictions_need_no_compiler(kernels):
    assert run_beside(kernels, FIT) == ["True"]


def test_with_no_writable_cache_a_kernel_is_compiled_afresh(kernels):
    (kernels / "__pycache__").touch()  # a file where the folder would be
    program = "from hicem._kernels.compiling import decay; print(decay(0.0), decay.stats.cache_path)"
    assert run_beside(kernels, program) == ["1.0", "None"]


def test_no_module_imports_the_kernels_until_it_has_work_for_them(kernels):
    files = [path.relative_to(kernels.parents[1]) for path in kernels.parent.rglob("*.py")]
    modules = [".".join(path.with_suffix("").parts) for path in files if "_kernels" not in path.parts]
    program = f"""
import importlib, sys
for name in {modules}:
    importlib.import_module(name.removesuffix(".__init__"))
print("hicem.splitting.turtle" in sys.modules, "hicem._kernels" in sys.modules)
"""
    assert run_beside(kernels, program) == ["True", "False"]


def test_machine_code_is_reused_until_a_kernel_in_another_file_changes(kernels):
    inner = "from .compiling import compiled\n@compiled\ndef inner(): return "
    (kernels / "synthetic_outer.py").write_text(
        "from .compiling import compiled\nfrom .synthetic_inner import inner\n"
        "@compiled\ndef outer(): return inner()"
    )
    program = "from hicem._kernels.synthetic_outer import outer; print(outer(), len(outer.stats.cache_hits))"
    for answer, cache_hits in [("1", "0"), ("1", "1"), ("22", "0")]:
        (kernels / "synthetic_inner.py").write_text(inner + answer)
        assert run_beside(kernels, program) == [answer, cache_hits]
