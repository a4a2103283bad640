"""Judge selection without fine labels, through HiCEMClassifier with its defaults.

Each case is fitted on its training split and scored on another. With the default seeds and split, its record
replaces the one in data/benchmarks/selection, which the guide to selection reads. Tune with other seeds and
`--split validation`: such a run only prints. Exits with status 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path
from time import perf_counter, process_time
from unittest import mock

import numpy as np
import torch
from run import describe_machine
from selection_cases import CASES as PLAIN_CASES
from selection_mixtures import MIXTURES
from selection_scores import k_means_children, one_to_one_f1, task_label_children, true_corrections

from hicem import CEM, HiCEMClassifier
from hicem.estimator import fitting
from hicem.estimator.scaling import fit_scaling
from hicem.hierarchy import Side
from hicem.support.provenance import library_versions
from hicem.support.storage import save_json
from hicem.training import predict

RECORDS = Path(__file__).parents[2] / "data/benchmarks/selection"
CASES = PLAIN_CASES | MIXTURES
SEEDS = [0, 1, 2]
K_MEANS = ["k-means on the embeddings", "k-means on the features"]


def fit(train, seed):
    "The fitted estimator, a plain CEM on the same rows, and the time taken."
    with mock.patch.object(fitting, "grow_tree", wraps=fitting.grow_tree) as grow_tree:
        wall, cpu = perf_counter(), process_time()
        model = HiCEMClassifier(random_state=seed).fit(train.features, train.labels, concepts=train.parents)
        seconds = {"wall": perf_counter() - wall, "cpu": process_time() - cpu}
    trainer, cem, _, labels, _ = grow_tree.call_args.args
    return model, cem if isinstance(cem, CEM) else trainer.fit(CEM, cem, labels), seconds


def baselines(cem, train, held_out, seed):
    "The plain CEM's predicted labels, and for each parent the children that each baseline predicts."
    scale, classes = fit_scaling(train.features, train.labels), np.unique(train.labels)
    inputs, new_inputs = scale(train.features).float(), scale(held_out.features).float()
    seen, new = predict(cem, inputs), predict(cem, new_inputs)
    labels, children = classes[new.logits.argmax(1).numpy()], []
    for parent, members in enumerate(train.parents.T):
        if not train.children[parent].shape[1]:
            children.append({})
            continue
        has_parent = new.concept_probs[:, parent].numpy() > 0.5
        views = [(seen.embeddings[:, parent], new.embeddings[:, parent]), (inputs, new_inputs)]
        found = [k_means_children(a.numpy()[members], b.numpy(), has_parent, seed) for a, b in views]
        by_label = task_label_children(train.labels[members], labels, has_parent)
        all_at_once = has_parent[:, None].repeat(train.children[parent].shape[1], axis=1)
        others = {"task label": by_label, "every child, told the count": all_at_once}
        children.append(dict(zip(K_MEANS, found, strict=True)) | others)
    return labels, children


def trial(case, split, seed):
    "One fit, and everything that is measured of it."
    train, held_out = case.parts["train"], case.parts[split]
    model, cem, seconds = fit(train, seed)
    cem_labels, rivals = baselines(cem, train, held_out, seed)
    present, taught = model.predict_concepts(held_out.features) > 0.5, model.training_concepts_ == 1
    parents, corrections = [], present.iloc[:, :0].copy()
    for parent, name in enumerate(case.parents):
        columns, truth = model.hierarchy_.children(Side(parent, True)), held_out.children[parent]
        paths, found = (
            present.columns[columns],
            {"selection": present.to_numpy()[:, columns]} | rivals[parent],
        )
        parents.append(
            {
                "parent": name,
                "true": truth.shape[1],
                "found": {method: children.shape[1] for method, children in found.items()},
                "f1": {method: one_to_one_f1(children, truth) for method, children in found.items()},
                **{key: model.sub_concepts_.loc[paths, key].tolist() for key in ("support", "stability")},
            }
        )
        values = true_corrections(taught[paths].to_numpy(), train.children[parent], truth)
        corrections = corrections.assign(**dict(zip(paths, values.T, strict=True)))
    predicted = {
        "CEM": cem_labels,
        "HiCEM": model.predict(held_out.features),
        "corrected": model.predict(
            held_out.features, interventions=corrections if corrections.size else None
        ),
    }
    accuracy = {name: float((labels == held_out.labels).mean()) for name, labels in predicted.items()}
    sizes = {"train": list(train.features.shape), split: list(held_out.features.shape)}
    return {"seed": seed, "sizes": sizes, "parents": parents, "accuracy": accuracy, "seconds": seconds}


def checks(entry, trials):
    "What was measured, and the least that each measure may be; None where there is no target."
    parents = [parent for trial in trials for parent in trial["parents"]]
    if not any(parent["true"] for parent in parents):
        measures = {"unsplit": (np.mean([not p["found"]["selection"] for p in parents]), entry.unsplit)}
    else:
        split = [parent for parent in parents if parent["true"]]
        f1 = {method: np.mean([p["f1"][method] for p in split]) for method in split[0]["f1"]}
        accuracy = {name: np.mean([t["accuracy"][name] for t in trials]) for name in trials[0]["accuracy"]}
        measures = {
            "F1": (f1["selection"], entry.f1),
            "F1 above the better k-means": (f1["selection"] - max(f1[name] for name in K_MEANS), entry.lead),
            "accuracy above the CEM": (accuracy["HiCEM"] - accuracy["CEM"], -0.01),
            "accuracy gained by corrections": (accuracy["corrected"] - accuracy["HiCEM"], 0.0),
        }
    return [
        {"what": what, "value": float(value), "at_least": least, "met": bool(least is None or value >= least)}
        for what, (value, least) in measures.items()
    ]


def run_case(name, seeds, split, data_dir):
    "The record of one case."
    trials = []
    for seed in seeds:
        print(f"{name}, seed {seed}", file=sys.stderr, flush=True)
        case = CASES[name].load(seed, data_dir)
        trials.append(trial(case, split, seed))
    return {
        "case": name,
        "data": case.data,
        "backbone": case.backbone,
        "split": split,
        "seeds": seeds,
        "settings": HiCEMClassifier().get_params(),
        "versions": library_versions(),
        "machine": describe_machine().partition("\n")[0],
        "threads": torch.get_num_threads(),
        "checks": checks(CASES[name], trials),
        "trials": trials,
    }


def record_path(name):
    return RECORDS / f"{'-'.join(name.lower().replace(',', '').split())}.json"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {list(CASES)}; the default is all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--data-dir", help="the folder of datasets; the default is $HICEM_DATA")
    options, passed = parser.parse_args(), True
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {list(CASES)}")
    for name in options.cases or CASES:
        record = run_case(name, options.seeds, options.split, options.data_dir)
        if (options.seeds, options.split) == (SEEDS, "test"):
            save_json(record_path(name), "benchmark", record)
        for check in record["checks"]:
            verdict = "met" if check["met"] else "MISSED"
            target = "" if check["at_least"] is None else f" (at least {check['at_least']}: {verdict})"
            print(f"{name}: {check['what']} {check['value']:.3f}{target}", flush=True)
            passed &= check["met"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
