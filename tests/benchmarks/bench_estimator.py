"The time that `HiCEMClassifier` takes to fit by default. selection_benchmark.py measures its accuracy."

from time import perf_counter, process_time

import numpy as np
from harness import Result

from hicem import HiCEMClassifier


def measure():
    # Five independent concepts, each with three kinds. The class depends on the kinds of two.
    rng = np.random.default_rng(0)
    kinds = rng.integers(1, 4, (10_000, 5)) * (rng.random((10_000, 5)) < 0.5)
    synthetic = 0.2 * rng.normal(size=(5, 4, 768))[range(5), kinds].sum(1) + rng.normal(size=(10_000, 768))
    start, start_cpu = perf_counter(), process_time()
    model = HiCEMClassifier(random_state=0).fit(synthetic, kinds[:, :2] @ [4, 1], concepts=kinds > 0)
    detail = f"{process_time() - start_cpu:.0f} s of processor time; {len(model.sub_concepts_)} of 15 kinds"
    yield Result("fit, 10,000 x 768, 5 concepts", perf_counter() - start, " s", at_most=120, detail=detail)

    # Twenty classes, each with four kinds, and no concepts.
    kinds = rng.integers(80, size=10_000)
    synthetic = 0.2 * (rng.normal(size=(20, 768))[kinds // 4] + rng.normal(size=(80, 768))[kinds])
    synthetic += rng.normal(size=synthetic.shape)
    start, start_cpu = perf_counter(), process_time()
    model = HiCEMClassifier(random_state=0).fit(synthetic, kinds // 4)
    detail = f"{process_time() - start_cpu:.0f} s of processor time; {len(model.sub_concepts_)} of 80 kinds"
    yield Result("fit, 10,000 x 768, 20 classes", perf_counter() - start, " s", at_most=120, detail=detail)
    answers = {row: f"kind {kinds[row]}" for row in model.ask(synthetic, 240)}
    start = perf_counter()
    model.answer(synthetic, answers)
    yield Result("240 answers to that model", perf_counter() - start, " s", at_most=2)
