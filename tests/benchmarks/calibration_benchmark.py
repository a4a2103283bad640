"""Whether HiCEMClassifier's probabilities agree, and are the chances that they claim to be.

Each task is fitted on its classes alone, and again with its true tree. Both models are scored on the test
examples. With the default seeds, the record replaces the one in data/benchmarks/calibration, which the guide
to selection reads. Exits with status 1 if a target is missed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from fine_tasks import SEEDS, TASKS, on_real_tasks
from sklearn.linear_model import LogisticRegression

from hicem import Concept, HiCEMClassifier, Hierarchy
from hicem.estimator.holding_out import hold_out
from hicem.hierarchy import Side
from hicem.support.provenance import library_versions
from hicem.support.storage import save_json

RECORDS = Path(__file__).parents[2] / "data/benchmarks/calibration"
AT_MOST = {"disagreement": 0.01, "class ECE": 0.02, "fine ECE": 0.04, "behind the regression": 0.005}


def calibration_error(said, right, bins=15):
    "The mean gap between probability and accuracy, in bins of equal width."
    return float(
        np.abs(np.bincount((said * bins).astype(int).clip(max=bins - 1), said - right)).sum() / len(said)
    )


def disagreement(model, features):
    "The widest gap between a class and its concept, or between a concept and the sum of its children."
    concepts, tree = model.predict_concepts(features).to_numpy(), model.hierarchy_
    families = {top: tree.children(Side(top, True)) for top in tree.levels[0]}
    gaps = [concepts[:, own].sum(1) - concepts[:, top] for top, own in families.items() if own]
    return float(
        np.abs(np.column_stack([model.predict_proba(features) - concepts[:, : tree.n_top], *gaps])).max()
    )


def regression_accuracy(task):
    "Of a logistic regression whose penalty is chosen on a tenth of the training examples."

    def fitted(part, strength):
        return LogisticRegression(C=strength, max_iter=1000).fit(part.features / length, part.coarse)

    held, length = hold_out(task.train.coarse, 0.1, 0), np.linalg.norm(task.train.features, axis=1).mean()
    rest, aside = task.train.take(~held), task.train.take(held)
    best = max((100, 10, 1), key=lambda c: fitted(rest, c).score(aside.features / length, aside.coarse))
    return fitted(task.train, best).score(task.test.features / length, task.test.coarse)


def with_true_tree(train, seed):
    kinds = {
        str(c): [f.partition("/")[2] for f in np.unique(train.fine[train.coarse == c])]
        for c in np.unique(train.coarse)
    }
    tree = Hierarchy(Concept(name, own) for name, own in kinds.items())
    concepts = pd.DataFrame({path: (train.coarse == path) | (train.fine == path) for path in tree.paths})
    model = HiCEMClassifier(hierarchy=tree, exclusive={"class": [*kinds]}, random_state=seed)
    return model.fit(train.features, train.coarse, concepts=concepts)


def trial(task, seed):
    train, test = task.train, task.test
    plain, told = (
        HiCEMClassifier(random_state=seed).fit(train.features, train.coarse),
        with_true_tree(train, seed),
    )
    right, fine = plain.predict(test.features) == test.coarse, told.predict_fine(test.features)["class"]
    said = told.predict_concepts(test.features).to_numpy()[
        np.arange(len(fine)), fine.map(told.hierarchy_.index)
    ]
    return {
        "disagreement": max(disagreement(model, test.features) for model in (plain, told)),
        "accuracy": float(right.mean()),
        "class ECE": calibration_error(plain.predict_proba(test.features).max(1), right),
        "fine accuracy": float((fine == test.fine).mean()),
        "fine ECE": calibration_error(said, fine.to_numpy() == test.fine),
    }


def run_task(name, seeds, folder):
    "Print one task's figures, and return whether they meet the targets."
    task = TASKS[name](folder)
    trials, rival = [trial(task, seed) for seed in seeds], regression_accuracy(task)
    record = {"task": name, "data": task.data, "features": task.features, "versions": library_versions()}
    if seeds == SEEDS:
        save_json(
            RECORDS / f"{name.lower()}.json", "benchmark", record | {"regression": rival, "trials": trials}
        )
    table = pd.DataFrame(trials, seeds)
    table["behind the regression"] = rival - table["accuracy"]
    missed = [measure for measure, most in AT_MOST.items() if table[measure].mean() > most]
    print(f"{name}\n{table.round(4).to_string()}\nMissed: {', '.join(missed) or 'nothing'}", flush=True)
    return not missed


if __name__ == "__main__":
    sys.exit(on_real_tasks(run_task, __doc__))
