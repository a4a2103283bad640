"The memory that `fit` needs for a million rows of 384 features, the rows and the imports included."

from time import process_time

from harness import Result, peak_megabytes
from synthetic_kinds import KINDS, rows_of_kinds

from hicem import HiCEMClassifier


def measure():
    features, classes, _ = rows_of_kinds(1_000_000)
    # Real data has copies, and setting them aside costs memory.
    features[::100], classes[::100] = features[1::100], classes[1::100]
    start = process_time()
    model = HiCEMClassifier(random_state=0).fit(features, classes)
    seconds, groups = process_time() - start, len(model.sub_concepts_)
    detail = f"{seconds:.0f} s of processor time; {groups} groups for {KINDS} kinds"
    yield Result("fit, 1,000,000 x 384, peak", peak_megabytes() / 1000, " GB", at_most=8, detail=detail)
