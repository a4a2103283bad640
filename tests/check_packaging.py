"""Install the last commit as a user would, outside the checkout, and use it.

One fresh environment takes a built wheel and a git URL in turn, on NumPy 1.26 and on NumPy 2. That needs a
package index, ResNet-18, SigLIP and about 7 GB of temporary space, so it runs on request: make packaging
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]

# What the library must do without.
EXTRAS = (
    *("nbdev", "fastcore", "IPython", "ipykernel", "jupyter_core", "nbformat", "papermill"),
    *("bpy", "dask", "distributed", "mlxtend", "playwright"),
)

IMPORT_EVERYTHING = """
import importlib, pkgutil, hicem
for module in pkgutil.walk_packages(hicem.__path__, "hicem."):
    importlib.import_module(module.name)
"""

DESCRIBE = f"""
import importlib.util, sys, hicem, numpy, torch
assert hicem.__file__.startswith(sys.prefix), f"hicem came from {{hicem.__file__}}"
assert numpy.__version__.startswith(sys.argv[1] + "."), f"NumPy is {{numpy.__version__}}"
assert not (extras := [name for name in {EXTRAS} if importlib.util.find_spec(name)]), f"It needs {{extras}}"
print("hicem", hicem.__version__, "with NumPy", numpy.__version__, "and PyTorch", torch.__version__)
"""


def readme_example(root: Path) -> str:
    "The README's first block of Python."
    block = re.search(r"^```python\n(.*?)^```", (root / "README.md").read_text("utf-8"), re.S | re.M)
    if not block:
        sys.exit("README.md has no Python example.")
    return block[1].replace('"data/', f'"{root.as_posix()}/data/')


def outside_the_checkout() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(folder: Path, *words: object) -> str:
    "What a command prints when run in `folder`. If it fails, so does this script."
    command = [*map(str, words)]
    result = subprocess.run(command, cwd=folder, env=outside_the_checkout(), capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}\nFailed: {' '.join(command)}")
    return result.stdout


def write_synthetic_tables(folder: Path) -> list[str]:
    "Red, yellow and blue swatches, as numbers.csv and images.csv. Returns each row's class."
    colours = {"red": (220, 30, 30), "yellow": (230, 200, 30), "blue": (30, 60, 200)}
    kinds, rng = [*colours] * 40, np.random.default_rng(0)
    tables = {"numbers.csv": ["kind,warm,r,g,b"], "images.csv": ["kind,warm,file"]}
    for row, kind in enumerate(kinds):
        red, green, blue = rng.normal(colours[kind], 5).astype(int).tolist()
        Image.new("RGB", (32, 32), (red, green, blue)).save(folder / f"{row}.png")
        tables["numbers.csv"].append(f"{kind},{kind != 'blue'},{red},{green},{blue}")
        tables["images.csv"].append(f"{kind},{kind != 'blue'},{row}.png")
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return kinds


def fit_and_serve(hicem: Path, folder: Path) -> None:
    "Fit a folder of pictures, then fetch the workbench's page and every file that the page names."
    pantry = ROOT / "data" / "pantry"
    run(folder, hicem, "fit", pantry, "--out", "pantry", "--backbone", "resnet18", "--no-names")
    labels = list(csv.DictReader((folder / "pantry/labels.csv").read_text("utf-8-sig").splitlines()))
    if len(labels) != len(list(pantry.glob("*/*.jpg"))):
        sys.exit(f"labels.csv has {len(labels)} rows, and not one for each picture.")
    command, fetch = [hicem, "workbench", "pantry", "--port", "0"], build_opener(ProxyHandler({})).open
    with subprocess.Popen(command, cwd=folder, env=outside_the_checkout(), stdout=subprocess.PIPE) as server:
        try:
            address = re.findall(r"http://\S+", server.stdout.readline().decode())[0]
            files = re.findall(r'(?:src|href)="([^"#:]+\.(?:js|css))"', fetch(address).read().decode())
            if not files or not all(fetch(urljoin(address, name)).read() for name in files):
                sys.exit(f"The workbench's page lacks its scripts and styles: {files}")
        finally:
            server.terminate()
    print(f"  hicem fit labelled {len(labels)} pictures, and the workbench was served.", flush=True)


def use(programs: Path, folder: Path, example: str, numpy_version: str) -> None:
    "Run the example and the commands of the environment whose executables are in `programs`."
    python, hicem = programs / "python", programs / "hicem"
    run(folder, python, "-m", "pip", "check")
    print("  " + run(folder, python, "-c", IMPORT_EVERYTHING + DESCRIBE, numpy_version).strip(), flush=True)
    run(folder, python, "-c", example)
    print("  The README's example ran.", flush=True)
    kinds = write_synthetic_tables(folder)
    for name, options in {"numbers": [], "images": ["--backbone", "resnet18-grid"]}.items():
        table, cache = f"{name}.csv", ["--cache", "cache"]
        run(folder, hicem, "fit", table, "--target", "kind", "--out", name, *options, *cache)
        rows = csv.DictReader(run(folder, hicem, "predict", name, table, *cache).splitlines())
        accuracy = np.mean([row["prediction"] == kind for row, kind in zip(rows, kinds, strict=True)])
        if accuracy < 0.9:
            sys.exit(f"The model fitted to {table} has an accuracy of only {accuracy:.2f}.")
        run(folder, hicem, "review", name, "--out", f"{name}.html")
        print(f"  hicem fit, predict and review ran on {table}, with accuracy {accuracy:.2f}.", flush=True)
    fit_and_serve(hicem, folder)


def check_installs(scratch: Path) -> None:
    run(scratch, "git", "clone", ROOT, "clone")
    venv.create(scratch / "environment", with_pip=True)
    programs, example = scratch / "environment" / "bin", readme_example(scratch / "clone")
    pip = [programs / "python", "-m", "pip"]
    run(scratch, *pip, "wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
    sources = {"wheel": next(scratch.glob("dist/*.whl")), "git URL": f"git+{(scratch / 'clone').as_uri()}"}
    for numpy_version in ("1.26", "2"):
        for kind, source in sources.items():
            print(f"From a {kind}, on NumPy {numpy_version}:", flush=True)
            run(scratch, *pip, "uninstall", "--yes", "hicem")
            # No pins: every dependency is the newest that accepts this NumPy, as a user would get it.
            newest = ["--upgrade", "--upgrade-strategy", "eager", "--no-compile"]
            run(scratch, *pip, "install", *newest, source, f"numpy=={numpy_version}.*")
            use(programs, Path(tempfile.mkdtemp(dir=scratch)), example, numpy_version)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_installs(Path(scratch).resolve())
    print("All four installs work.")
