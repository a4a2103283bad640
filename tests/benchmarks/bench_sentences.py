"""`fit` against the usual pipeline: UMAP and HDBSCAN within each class, and a logistic regression.

Both are warm, and timed by processor time. The sentences are HWU64's, in $HICEM_DATA/requests. Without them
the rows are synthetic, and the results say so.
"""

import warnings
from time import process_time

import numpy as np
from fine_tasks import requests
from harness import Result
from sklearn.cluster import HDBSCAN
from sklearn.linear_model import LogisticRegression
from synthetic_kinds import rows_of_kinds
from umap import UMAP

from hicem import HiCEMClassifier
from hicem.support.downloads import data_folder


def ours(features, classes):
    HiCEMClassifier(random_state=0).fit(features, classes)


def usual(features, classes):
    "With BERTopic's settings."
    for own in (features[classes == name] for name in np.unique(classes)):
        with warnings.catch_warnings(action="ignore"):  # that a seed means one thread
            points = UMAP(15, 5, metric="cosine", min_dist=0, random_state=0).fit_transform(own)
        HDBSCAN(min_cluster_size=10, copy=True).fit(points)
    LogisticRegression(C=10, max_iter=1000).fit(features, classes)


def seconds(work, *data):
    start = process_time()
    work(*data)
    return process_time() - start


def measure():
    if is_real := (data_folder(None) / "requests/requests.csv").exists():
        features, classes, _ = requests(data_folder(None)).train
    else:
        features, classes, _ = rows_of_kinds(10_000)
    for work in (ours, usual):  # imports and compiles
        work(*rows_of_kinds(200)[:2])
    order = np.random.default_rng(0).permutation(len(classes))
    for rows in (order[:4000], order[:10_000]):
        own, theirs = (seconds(work, features[rows], classes[rows]) for work in (ours, usual))
        what = (
            f"fit on {len(rows):,} {'sentences' if is_real else 'synthetic rows'}, against the usual pipeline"
        )
        yield Result(what, own / theirs, "x", at_most=1, detail=f"{own:.1f} s, {theirs:.1f} s")
