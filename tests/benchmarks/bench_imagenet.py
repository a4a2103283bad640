"""The paper's pipeline on synthetic features of ImageNet's shape, for one epoch, within 8 GB. Linux only.

It runs on request: `make bench BENCH=imagenet`. It needs about 16 GB of disk under runs/, which it frees.
HICEM_BENCH_SHARE=0.02 rehearses it on that share of the examples.

The figure is the peak of the memory that no file backs, read from outside every 10 ms. So that no brief
peak escapes, the kernel also refuses the process more than 8 GB of it.
"""

import os
import resource
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Result

SIZES, N_FEATURES, N_CONCEPTS, N_CLASSES = (1_231_167, 50_000, 50_000), 768, 55, 1000
LIMIT = 8 * 10**9


def pipeline(folder, sizes, report):
    "Runs each step, and reports its name and what it found when it ends."
    resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT))
    from synthetic_workspaces import synthetic_workspace, with_bank

    from hicem.paper.names import Method
    from hicem.paper.run.discovery import cem_sides, discover_with_sae
    from hicem.paper.run.methods import RECIPES
    from hicem.paper.run.stages import Trial

    space, kinds = synthetic_workspace(Path(folder), sizes, N_FEATURES, N_CONCEPTS, N_CLASSES)
    report(("imports, and writing the synthetic cache", f"{sizes[0]:,} x {N_FEATURES}"))
    report(("reading and standardising features", f"{space.features()['train'].nbytes / 1e9:.1f} GB"))
    for method in (Method.CBM, Method.CEM):
        accuracy = RECIPES[method].run(Trial(space, 0)).metrics["task_accuracy"]
        report((f"{method}: one epoch, test curve", f"accuracy {accuracy:.2f}"))

    trial = Trial(with_bank(space, kinds), 0)
    found = discover_with_sae(trial, cem_sides(trial), epochs=1)
    report(
        ("the paper's SAE on both sides of the largest concept", f"{len(found.bank_columns)} of 8 matched")
    )

    outcome = RECIPES[Method.HICEM].run(Trial(space, 0))
    found = f"{len(outcome.sub_concepts)} sub-concepts, accuracy {outcome.metrics['task_accuracy']:.2f}"
    report(("HiCEM: selection, one epoch, test curve", found))


def unmapped_bytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))


def watch(folder, sizes):
    context = get_context("spawn")
    reports, sender = context.Pipe(duplex=False)
    process = context.Process(target=pipeline, args=(folder, sizes, sender.send))
    process.start()
    peak, started = 0, time.monotonic()
    while process.is_alive() or reports.poll():
        if reports.poll(0.01):
            step, found = reports.recv()
            detail = f"{time.monotonic() - started:.0f} s; {found}"
            print(f"  {step}: {peak / 1e9:.1f} GB, {detail}", flush=True)
            yield Result(step, peak / 1e9, " GB", at_most=LIMIT / 1e9, detail=detail)
            peak, started = 0, time.monotonic()
        else:
            peak = max(peak, unmapped_bytes(process.pid))
    assert process.exitcode == 0, f"the pipeline ended with status {process.exitcode}"


def measure():
    share, runs = float(os.environ.get("HICEM_BENCH_SHARE", 1)), Path(__file__).resolve().parents[2] / "runs"
    runs.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="bench-", dir=runs) as folder:  # the usual place may itself be memory
        yield from watch(folder, [round(share * size) for size in SIZES])
