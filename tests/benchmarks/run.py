"""Run the benchmarks, each in a fresh process, and set what they measure against their targets.

Exits with status 1 if a target is missed or a benchmark fails. OMP_NUM_THREADS sets the number of threads.
"""

import argparse
import os
import platform
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
from harness import Result

ON_REQUEST = ["imagenet", "million", "reproduce"]  # too long to run by default


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(name: str) -> list[Result]:
    return list(import_module(f"bench_{name}").measure())


def describe_machine() -> str:
    import torch  # not at the top: a child's peak memory starts from its parent's

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("hicem", "torch", "numba", "numpy"))
    return (
        f"{next(models, platform.processor())}, {os.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.machine()}; "
        f"threads used: {torch.get_num_threads()}\nPython {platform.python_version()}, {libraries}"
    )


def table(rows: list[list[str]]) -> str:
    rows = [["Benchmark", "Quantity", "Measured", "Target", "Verdict", "Detail"], *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def main() -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    default = [name for name in known if name not in ON_REQUEST]
    parser.add_argument(
        "names", nargs="*", help=f"any of {', '.join(known)}; by default {', '.join(default)}"
    )
    names = [name for word in parser.parse_args().names for name in word.split(",") if name] or default
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    load, rows, passed = psutil.getloadavg()[0], [], True
    for name in names:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            results = in_fresh_process(measure, name)
        except Exception as error:  # the other benchmarks are still worth having
            traceback.print_exc()
            rows.append([name, "", "", "", "FAILED", type(error).__name__])
            passed = False
            continue
        for result in results:
            measured, verdict = f"{result.value:.4g}{result.unit}", "met" if result.met else "MISSED"
            rows.append([name, result.what, measured, result.target, verdict, result.detail])
            passed &= result.met
    print(f"\n{table(rows)}\n\n{describe_machine()}\nLoad average at the start: {load:.1f}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
