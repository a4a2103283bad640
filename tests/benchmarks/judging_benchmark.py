"""Whether `familiarity`, `suspects` and `evaluate` find what was planted, beside plain baselines.

Each trial harms one task's training data, at most 4,000 rows of it, in three ways at different kinds: two
are left out, one is cut to a tenth with half of that mislabelled, and 5% of all classes are flipped in a
second copy. cleanlab takes part if it is installed. Exits with status 1 if a target is missed.
"""

import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
from fine_tasks import TASKS, on_real_tasks, samples
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from hicem import HiCEMClassifier


def other_classes(coarse, rows, rng):
    classes, flipped = np.unique(coarse), coarse.copy()
    steps = rng.integers(1, len(classes), len(rows))
    flipped[rows] = classes[(np.searchsorted(classes, coarse[rows]) + steps) % len(classes)]
    return flipped


def flips_found(train, seed, rng):
    "The share of the flipped rows that is among each method's first 5%."
    wrong = rng.permutation(len(train.coarse))[: len(train.coarse) // 20]
    given = other_classes(train.coarse, wrong, rng)
    model = HiCEMClassifier(depth=0, max_epochs=1, random_state=seed)  # suspects does not read the network
    targets, rival = np.unique(given, return_inverse=True)[1], LogisticRegression(C=10, max_iter=1000)
    probs = cross_val_predict(rival, normalize(train.features), targets, method="predict_proba")
    orders = {
        "suspects": model.fit(train.features, given).suspects(train.features)["row"],
        "regression": probs[np.arange(len(probs)), targets].argsort(),
    }
    if find_spec("cleanlab"):
        from cleanlab.filter import find_label_issues

        orders["cleanlab"] = find_label_issues(
            targets, probs, return_indices_ranked_by="self_confidence", n_jobs=1
        )
    return {name: np.isin(wrong, order[: len(wrong)]).mean() for name, order in orders.items()}


def kinds_found(train, test, seed, rng):
    kinds = pd.Series(train.fine).groupby(train.coarse).unique()
    *absent, weak = (rng.choice(own) for own in kinds[kinds.map(len) > 2].sample(3, random_state=seed))
    rows = rng.permutation(np.flatnonzero(train.fine == weak))
    given = other_classes(train.coarse, rows[: len(rows) // 20], rng)
    kept = ~np.isin(train.fine, absent) & ~np.isin(range(len(given)), rows[len(rows) // 10 :])
    model = HiCEMClassifier(random_state=seed).fit(train.features[kept], given[kept])
    nearest = NearestNeighbors(n_neighbors=3, metric="cosine").fit(train.features[kept])
    is_new = np.isin(test.fine, absent)
    seen = test.take(~is_new)
    report = model.evaluate(seen.features, seen.coarse)
    worst = [report.groups.index[report.groups == name] for name in report.by_group.index[:3]]
    return {
        "familiarity": roc_auc_score(is_new, -model.familiarity(test.features)),
        "nearest three": roc_auc_score(is_new, nearest.kneighbors(test.features)[0].mean(1)),
        "weak kind's accuracy": model.score(*seen.take(seen.fine == weak)[:2]),
        "weak kind shown": float(any((seen.fine[rows] == weak).mean() > 0.5 for rows in worst)),
    }


def run_task(name, seeds, folder):
    "Print one task's figures, and return whether they meet the targets."
    task, trials = TASKS[name](folder), []
    for seed, rng, train in samples(task, seeds):
        trials.append(flips_found(train, seed, rng) | kinds_found(train, task.test, seed, rng))
    means = (table := pd.DataFrame(trials, seeds)).mean()
    targets = {
        "suspects": means["regression"] - 0.02,
        "familiarity": means["nearest three"],
        "weak kind shown": 0.5,
    }
    missed = [measure for measure, least in targets.items() if means[measure] < least]
    print(f"{name}\n{table.round(3).to_string()}\nMissed: {', '.join(missed) or 'nothing'}", flush=True)
    return not missed


if __name__ == "__main__":
    sys.exit(on_real_tasks(run_task, __doc__))
