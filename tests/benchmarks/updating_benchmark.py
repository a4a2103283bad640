"""Whether a model lives on: through more rows, new kinds, and rows without a class.

Each trial takes at most 4,000 of a task's training rows. Exits with status 1 if a target is missed.
"""

import sys

import numpy as np
import pandas as pd
from fine_tasks import TASKS, on_real_tasks, samples
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from hicem import HiCEMClassifier
from hicem.metrics import matched_accuracy


def fitted(features, classes, seed):
    return HiCEMClassifier(random_state=seed).fit(features, classes)


def labels(model):
    return model.fine_labels_["class"].to_numpy(str)


def a_third_more(train, whole, seed, rng):
    "`whole` was fitted on all the rows. The first model has three quarters, a few names and some answers."
    old = train.take(slice(size := len(train.fine) * 3 // 4))
    model = fitted(old.features, old.coarse, seed)
    model.rename({path: f"named {n}" for n, path in enumerate(model.sub_concepts_.index[::2])})
    model.move([0], f"{old.coarse[0]}/set apart").move([1], labels(model)[1]).refit(old.features)
    before, paths, answers, order = (
        labels(model),
        model.hierarchy_.paths,
        model.answers_,
        rng.permutation(len(train.fine)),
    )
    model.refit(train.features[order], pd.Series(train.coarse[order], order))
    after = labels(model)[order.argsort()]
    return {
        "names and answers kept": float(
            {*paths} <= {*model.hierarchy_.paths} and model.answers_.sort_index().equals(answers)
        ),
        "old labels kept": (after[:size] == before).mean(),
        "new rows": matched_accuracy(after[size:], train.fine[size:]),
        "new rows, fresh fit": matched_accuracy(labels(whole)[size:], train.fine[size:]),
    }


def two_new_kinds(train, seed, rng):
    kinds = pd.Series(train.fine).groupby(train.coarse).unique()
    absent = [rng.choice(own) for own in kinds[kinds.map(len) > 2].sample(2, random_state=seed)]
    old = train.take(~np.isin(train.fine, absent) & (rng.random(len(train.fine)) < 0.75))
    model = fitted(old.features, old.coarse, seed).refit(train.features, train.coarse)
    offered = [train.fine[labels(model) == path] for path in model.changes_.offered]
    found = sum(any((own == kind).mean() > 0.5 for own in offered) for kind in absent)
    return {"new kinds offered": found, "groups offered": len(offered)}


def fewer_labels(train, test, whole, seed, rng):
    def on_test(model):
        return matched_accuracy(model.predict_fine(test.features)["class"].to_numpy(str), test.fine)

    tenth = np.where(rng.permutation(len(train.coarse)) % 10 == 0, train.coarse, None)
    cuts = (KMeans(count, n_init=1, random_state=seed).fit(train.features) for count in range(2, 101, 4))
    best = max(
        cuts, key=lambda cut: silhouette_score(train.features, cut.labels_, sample_size=1500, random_state=0)
    )
    return {
        "all labelled": on_test(whole),
        "a tenth labelled": on_test(fitted(train.features, tenth, seed)),
        "none labelled": on_test(fitted(train.features, None, seed)),
        "k-means with silhouette": matched_accuracy(best.predict(test.features), test.fine),
    }


def run_task(name, seeds, folder):
    "Print one task's figures, and return whether they meet the targets."
    task, trials = TASKS[name](folder), []
    for seed, rng, train in samples(task, seeds):
        whole = fitted(train.features, train.coarse, seed)
        trial = a_third_more(train, whole, seed, rng) | two_new_kinds(train, seed, rng)
        trials.append(trial | fewer_labels(train, task.test, whole, seed, rng))
    means = (table := pd.DataFrame(trials, seeds)).mean()
    targets = {
        "names and answers kept": 1,
        "old labels kept": 0.98,
        "new rows": means["new rows, fresh fit"] - 0.02,
        "new kinds offered": 1,
        "a tenth labelled": means["all labelled"] - 0.08,
        "none labelled": means["k-means with silhouette"],
    }
    missed = [measure for measure, least in targets.items() if means[measure] < least]
    shown = table.T.assign(mean=means).round(3).to_string()
    print(f"{name}\n{shown}\nMissed: {', '.join(missed) or 'nothing'}", flush=True)
    return not missed


if __name__ == "__main__":
    sys.exit(on_real_tasks(run_task, __doc__))
