import json
from itertools import product

import pytest

from hicem.hierarchy import Concept, Hierarchy, Side, grow, hierarchy_from_json, hierarchy_to_json


def test_columns_agree_with_a_recursive_walk(synthetic_hierarchy, seed):
    tree = synthetic_hierarchy

    def walk(concept, path, parent, depth):
        column = tree.index(path)
        assert (tree.names[column], tree.parents[column]) == (concept.name, parent)
        assert column in tree.levels[depth]
        yield column
        for sign, children in [("", concept.positive), ("~", concept.negative)]:
            side = Side(column, positive=not sign)
            assert [tree.names[c] for c in tree.children(side)] == [child.name for child in children]
            for child in children:
                yield from walk(child, f"{path}/{sign}{child.name}", side, depth + 1)

    assert sorted(c for top in tree.concepts for c in walk(top, top.name, None, 0)) == list(range(len(tree)))
    assert len(tree.levels) == 1 + seed % 4


def test_growing_adds_only_the_new_paths(synthetic_hierarchy):
    paths = synthetic_hierarchy.paths
    grown = grow(synthetic_hierarchy, {Side(0, True): ["new"], Side(len(paths) - 1, False): ["new"]})
    assert sorted(grown.paths) == sorted([*paths, f"{paths[0]}/new", f"{paths[-1]}/~new"])


def test_awkward_names_get_distinct_paths_and_survive_json():
    names = ["".join(letters) for length in (1, 2, 3) for letters in product("é/~\\", repeat=length)]
    tree = Hierarchy(Concept(name, names[:20], names[:20]) for name in names)
    assert len(set(tree.paths)) == len(tree)
    assert hierarchy_from_json(json.loads(json.dumps(hierarchy_to_json(tree)))) == tree


@pytest.mark.parametrize("concepts", [[], [""], ["  "], [None], [3]], ids=repr)
def test_a_hierarchy_needs_named_concepts(concepts):
    with pytest.raises(ValueError, match=r"at least one concept|non-empty text"):
        Hierarchy(concepts)
