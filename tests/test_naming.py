"Names that are true, or none."

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from hicem import HiCEMClassifier, ImageEncoder
from hicem.backbones.base import ImageTextBackbone, Preprocessing
from hicem.estimator.names import guessed_paths, unasked
from hicem.hierarchy import Concept, Hierarchy
from hicem.naming.groups import Offers, best_names
from hicem.naming.kinds import kinds_of, noun_of
from hicem.naming.nouns import static_file
from hicem.naming.phrases import counted_phrases, phrases_in
from hicem.naming.pictures import judged, proposals


def names_of(noun, *pictures, near=("walnut",), present=None):
    "For pictures whose cosines exceed the plain name's by these hundredths; by default, one a group."
    proposed = proposals(noun, [near] * len(pictures))
    assert {name for own in pictures for name in own} <= {p.name for p in proposed}
    fit = [[own.get(p.name, -3 * bool(n)) for n, p in enumerate(proposed)] for own in pictures]
    present = np.eye(len(pictures), dtype=bool) if present is None else np.array(present, bool)
    return [name for name, _ in best_names(judged(proposed, 0.1 + np.array(fit) / 100, present))]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"bosc": 2}, {}, "bosc"),
        ({"bosc": 2, "brown pear": 5}, {}, "bosc"),
        ({"bosc": 2, "anjou": 1.9}, {}, None),
        ({"bosc": 2, "anjou": 1.9, "brown pear": 1}, {}, "brown pear"),
        ({"bosc": 2}, {"bosc": 1.5}, None),
        ({"bosc": -0.5}, {}, None),
        ({"pear in a hand": 2}, {}, "pear in a hand"),
        ({"walnut": 1}, {}, None),
        ({"walnut": 6, "bosc": 2, "brown pear": 2}, {}, "walnut"),
    ],
)
def test_a_name_must_beat_the_plain_one_its_rivals_and_its_siblings(first, second, name):
    assert names_of("pear", first, second) == [name, None]


def test_half_of_a_group_does_not_name_it():
    bosc, anjou, present = {"bosc": 12}, {"anjou": 2}, [[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]
    assert names_of("pear", bosc, bosc, anjou, anjou, {}, present=present)[0] is None
    assert names_of("pear", bosc, bosc, bosc, anjou, {}, present=present)[0] == "bosc"


def test_a_kind_is_as_exact_as_is_clear():
    assert names_of("melon", {"muskmelon": 3, "honeydew": 3.1, "casaba": 3}, {})[0] == "muskmelon"
    assert names_of("melon", {"muskmelon": 3, "honeydew": 4}, {})[0] == "honeydew"


def test_a_colour_is_the_containers_if_the_pictures_show_one():
    colours, near = {"green milk": 3, "green milk carton": 2.5}, ["carton"]
    carton = {"milk carton": 3}
    assert names_of("milk", colours | carton, carton, near=near) == ["green milk carton", None]
    assert names_of("milk", colours, {}, near=near) == ["green milk", None]


def test_a_long_list_of_kinds_is_cut_to_those_near_the_pictures():
    kinds = {p.name for p in proposals("bird", [["ice", "penguin"], ["stork"]]) if p.aspect == "kind"}
    assert {"penguin", "stork"} < kinds <= {*kinds_of("bird")} and len(kinds) <= 6


def test_the_kinds_carry_their_licence_and_name_no_people():
    assert "Copyright 2006 by Princeton University" in static_file("wordnet-kinds.txt").read_text("utf-8")
    assert [noun_of(name) for name in ("women", "woman", "teacher", "3", "", "/")] == [None] * 6
    assert "carrot" in kinds_of(noun_of("Vegetables")) and "bitch" not in kinds_of("canine")


@pytest.mark.parametrize("seed", range(20))
def test_siblings_get_distinct_names_that_fit(seed):
    rng, words = np.random.default_rng(seed), [*"abcdef"]
    scores, fits = rng.normal(size=(4, 6)), rng.random((4, 6)) < 0.3
    found = best_names(Offers(words, scores, fits), taken=["A"])
    given = [name for name, _ in found if name]
    assert len({*given}) == len(given)
    for own, (name, suggestions) in zip(fits, found, strict=True):
        assert "a" not in suggestions and {*suggestions} & {*given} == {name} - {None}
        if name:
            assert own[words.index(name)] and suggestions[0] == name
        else:
            assert set(np.compress(own, words)) <= {"a", *given}


def test_a_phrase_stays_within_its_clause_and_says_something():
    found = phrases_in("Could you turn off the lamp and wake me at 7? Thanks, Al")
    assert {"turn off lamp", "wake at 7", "thanks"} <= {*found}
    assert not {"lamp wake", "lamp and wake", "thanks al", "you turn", "wake at", "off", "7"} & {*found}


def test_texts_without_words_offer_nothing():
    phrases, scores = counted_phrases(["!!", "the", "?", "it is"], np.eye(2, dtype=bool)[[0, 0, 1, 1]])
    assert best_names(Offers(phrases, scores, np.isfinite(scores))) == [(None, [])] * 2


SEEN = {"Apple/1": "granny smith", "Apple/2": "yellow", "Apple/3": "", "Pear/1": "bosc", "Pear/2": "anjou"}


class SyntheticReader(ImageTextBackbone):
    "Sees one thing in each of a picture's first four values, and nothing in the fifth."

    def _embed_text(self, texts, batch_size, device):
        found = [
            [bool(word) and f" {word} " in f"{text.lower()} " for word in SEEN.values()] for text in texts
        ]
        return nn.functional.pad(torch.tensor(found).float(), (0, 7), value=1.0)


@pytest.fixture
def orchard():
    "A model with numbered groups, and the arguments that name it."
    kinds = np.arange(100) % 5
    X = np.eye(12)[kinds] + np.random.default_rng(0).normal(0, 0.01, (100, 12))
    y = np.array([path.partition("/")[0] for path in SEEN])[kinds]
    tree = Hierarchy([Concept("Apple", ["1", "2", "3"]), Concept("Pear", ["1", "2"])])
    labels = pd.DataFrame(np.eye(5)[kinds], columns=[*SEEN]).assign(Apple=y == "Apple", Pear=y == "Pear")
    model = HiCEMClassifier(hierarchy=tree, max_epochs=1, random_state=0).fit(X, y, concepts=labels)
    values = (255 * np.eye(12)[kinds]).astype(np.uint8).reshape(-1, 3, 2, 2).transpose(0, 2, 3, 1)
    plain = Preprocessing(2, 2, True, (0, 0, 0), (1, 1, 1))
    encoder = ImageEncoder(SyntheticReader("synthetic", plain, "synthetic", nn.Flatten), cache=False)
    return model, {"images": [*map(Image.fromarray, values)], "encoder": encoder}


def test_a_group_that_nothing_fits_keeps_its_number(orchard):
    model, examples = orchard
    model.name_children(**examples, under="Pear")
    assert guessed_paths(model.state_) == ["Pear/bosc", "Pear/anjou"] and unasked(model.state_) == ["Apple"]
    model.name_children(**examples)
    assert model.hierarchy_.paths[2:5] == ("Apple/Granny Smith", "Apple/yellow apple", "Apple/3")
    assert model.suggested_names_["Apple/3"] and not unasked(model.state_)


def test_a_guess_that_no_longer_fits_goes_back_to_a_number(orchard):
    model, examples = orchard
    model.name_children(**examples, candidates={"Apple": ["cox"]})
    assert len(guessed_paths(model.state_)) == 1
    model.name_children(**examples | {"images": examples["images"][:1] * 100})
    assert all(name.isdecimal() for name in model.hierarchy_.names[2:])


def test_a_name_that_is_kept_or_answered_with_is_no_guess(orchard):
    model, examples = orchard
    model.name_children(**examples).rename({"Pear/bosc": "bosc"}).move([1], "Apple/yellow apple")
    assert guessed_paths(model.state_) == ["Apple/Granny Smith", "Pear/anjou"]


def test_a_detail_that_few_texts_share_is_no_part_of_a_name():
    texts = [f"{verb} my alarm for hour{n % 10}" for verb in ("cancel", "set") for n in range(20)]
    phrases, _ = counted_phrases(texts, np.repeat(np.eye(2, dtype=bool), 20, axis=0))
    assert "cancel alarm" in phrases and not any("hour" in phrase for phrase in phrases)
