"The score of a set of found children, and the baselines that selection is set against."

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

COUNTS = range(2, 13)


def pair_children(found, truth):
    "The best one-to-one pairing of two boolean (examples, children) arrays: columns of each, and their F1."
    overlap = found.T.astype(float) @ truth
    f1 = 2 * overlap / np.maximum(found.sum(0)[:, None] + truth.sum(0), 1)
    ours, theirs = linear_sum_assignment(f1, maximize=True)
    return ours, theirs, f1[ours, theirs]


def one_to_one_f1(found, truth):
    "The mean F1 of the best pairing, in which a missed or surplus child scores zero."
    children = max(found.shape[1], truth.shape[1])
    return float(pair_children(found, truth)[2].sum() / children) if children else 1.0


def best_k_means(members, seed):
    "The fitted k-means whose count has the best silhouette."
    fits = [
        KMeans(count, n_init=3, random_state=seed).fit(members) for count in COUNTS if count < len(members)
    ]
    return max(
        fits, key=lambda fit: silhouette_score(members, fit.labels_, sample_size=2000, random_state=seed)
    )


def k_means_children(members, held_out, has_parent, seed):
    "Cluster a parent's `members`, with the count of best silhouette, and label the `held_out` examples."
    best = best_k_means(members, seed)
    return (best.predict(held_out)[:, None] == np.arange(best.n_clusters)) & has_parent[:, None]


def task_label_children(member_labels, predicted_labels, has_parent):
    "A child for each task label that occurs with the parent, and none if there is only one."
    labels = np.unique(member_labels)
    return (predicted_labels[:, None] == labels[: len(labels) * (len(labels) > 1)]) & has_parent[:, None]


def true_corrections(taught, truth, held_out_truth):
    "Each found child's value on held-out examples: that of the true child it pairs with in training, or NaN."
    ours, theirs, _ = pair_children(taught, truth)
    corrections = np.full((len(held_out_truth), taught.shape[1]), np.nan)
    corrections[:, ours] = held_out_truth[:, theirs]
    return corrections
