"Synthetic features of any number of rows, in a few large classes."

import numpy as np

CLASSES, KINDS, WIDTH = 4, 20, 384


def rows_of_kinds(size):
    "The features, and each row's class and kind. Most of the noise lies in a few directions."
    rng = np.random.default_rng(0)
    centres = 0.4 * (
        rng.normal(size=(KINDS, WIDTH)) + rng.normal(size=(CLASSES, WIDTH)).repeat(KINDS // CLASSES, 0)
    )
    mixing = (0.25 * rng.normal(size=(32, WIDTH))).astype(np.float32)
    kinds, features = rng.integers(KINDS, size=size), np.empty((size, WIDTH), np.float32)
    for start in range(0, size, 10_000):  # in blocks, so that making them does not set the peak of memory
        own = kinds[start : start + 10_000]
        noise = rng.standard_normal((len(own), 32 + WIDTH), np.float32)
        features[start : start + 10_000] = centres[own] + noise[:, :32] @ mixing + noise[:, 32:]
    return features, kinds // (KINDS // CLASSES), kinds
