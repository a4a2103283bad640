"What ten times the rows cost `fit`, `ask` and `answer`, in processor time."

from itertools import pairwise
from time import process_time

from harness import Result
from synthetic_kinds import rows_of_kinds

from hicem import HiCEMClassifier


def seconds_for(size):
    features, classes, kinds = rows_of_kinds(size)
    clock = [process_time()]
    model = HiCEMClassifier(random_state=0).fit(features, classes)
    clock.append(process_time())
    asked = model.ask(features, 60)
    clock.append(process_time())
    model.answer(features, {row: f"kind {kinds[row]}" for row in asked})
    clock.append(process_time())
    return {
        step: end - start
        for step, (start, end) in zip(("fit", "ask", "answer"), pairwise(clock), strict=True)
    }


def measure():
    seconds_for(200)  # imports and compiles
    seconds = {size: seconds_for(size) for size in (2_000, 20_000, 200_000)}
    for few, many in pairwise(seconds):
        for step, before in seconds[few].items():
            after = seconds[many][step]
            what, detail = f"{step}, {many:,} rows against {few:,}", f"{after:.2f} s, {before:.2f} s"
            yield Result(what, after / before, "x", at_most=12, detail=detail)
