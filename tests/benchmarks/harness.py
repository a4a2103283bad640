"""What the benchmarks share.

A benchmark is a file `bench_NAME.py` with a function `measure()` that yields `Result`s.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import psutil


class Result(NamedTuple):
    "A measured value and the bound that it must respect."

    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    @property
    def target(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return ", ".join(
            f"{word} {bound:g}{self.unit}" for word, bound in bounds.items() if bound is not None
        )


def median_seconds(rounds: int, calls: int = 1, **work: Callable[[], object]) -> dict[str, float]:
    "Each function's median time per call. They take turns, so that other load slows them alike."
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(1 + rounds):
        for name, function in work.items():
            start = perf_counter()
            for _ in range(calls):
                function()
            times[name].append((perf_counter() - start) / calls)
    return {name: median(seconds[1:]) for name, seconds in times.items()}  # the first round warms up


def milliseconds(seconds: dict[str, float], *names: str) -> str:
    return ", ".join(f"{name} {1000 * seconds[name]:.1f} ms" for name in names)


def kernel_result(what: str, compiled: float, batched: float) -> Result:
    "A kernel earns its place by saving a quarter of the time that the batched PyTorch form takes."
    detail = f"compiled {1000 * compiled:.1f} ms, PyTorch {1000 * batched:.1f} ms"
    return Result(f"{what}, time over PyTorch's form", compiled / batched, "x", at_most=0.75, detail=detail)


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def peak_megabytes() -> float:
    "The most that this process has held since it started."
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * (1 if sys.platform == "darwin" else 1024)
    )


ROOT = Path(__file__).resolve().parents[2]


def python(
    *arguments: object, code: Path = ROOT, check: bool = True, **variables: object
) -> tuple[float, str]:
    "The wall time and the output of a new Python that imports hicem from `code`."
    environment = os.environ | {name: str(value) for name, value in {"PYTHONPATH": code, **variables}.items()}
    command, start = [sys.executable, *map(str, arguments)], perf_counter()
    done = subprocess.run(command, cwd=code, env=environment, capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return perf_counter() - start, done.stdout
