"Synthetic features of four foods, three of which are kinds of fruit."

import numpy as np
import pandas as pd

from hicem.hierarchy import Concept, Hierarchy

FOODS = np.array(["apple", "pear", "plum", "bread"])
KNOWN = Hierarchy([Concept("fruit", FOODS[:3].tolist())])


def synthetic_plates(size, seed=0, noise=0.1):
    "Features, the food as the class, and the true value of every concept of `KNOWN`."
    rng = np.random.default_rng(seed)
    food = rng.integers(4, size=size)
    truth = pd.DataFrame(np.column_stack([food < 3, food[:, None] == range(3)]), columns=list(KNOWN.paths))
    return np.eye(4)[food].repeat(2, axis=1) + noise * rng.normal(size=(size, 8)), FOODS[food], truth
