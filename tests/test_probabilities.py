"The estimator's probabilities agree with each other, are calibrated, and take corrections at their worth."

from copy import deepcopy
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy.special import softmax
from synthetic_plates import KNOWN, synthetic_plates

from hicem import Concept, HiCEM, HiCEMClassifier, Hierarchy, load
from hicem.cli.main import main
from hicem.hierarchy import Side
from hicem.models.beliefs import Beliefs
from hicem.models.interventions import InterventionRules, as_interventions
from hicem.project.project import Project

PLATE = Hierarchy([Concept("fruit", [Concept("apple", ["red", "green"]), "pear"], ["bread", "rice"])])
PLATES = [{"fruit", "apple", "red"}, {"fruit", "apple", "green"}, {"fruit", "pear"}]
PLATES += [{"bread"}, {"rice"}, {"bread", "rice"}, set()]


def chance_of(plate, odds):
    "By the chain rule, written out."

    def either(name):
        return (odds[name] if name in plate else 1) / (1 + odds[name])

    def one_of(*names):
        return sum(odds[name] for name in names if name in plate) / sum(odds[name] for name in names)

    if "fruit" not in plate:
        return either("fruit") * either("bread") * either("rice")
    return either("fruit") * one_of("apple", "pear") * (one_of("red", "green") if "apple" in plate else 1)


@pytest.mark.parametrize("seed", range(3))
def test_corrections_follow_bayes_rule(seed):
    labels = torch.tensor([[name in plate for name in PLATE.names] for plate in PLATES]).double()
    beliefs, rules = Beliefs(PLATE).double().arrange(labels), InterventionRules(PLATE)
    scores = torch.tensor(np.random.default_rng(seed).normal(0, 2, (1, len(PLATE))))
    odds = dict(zip(PLATE.names, scores[0].exp().tolist(), strict=True))
    chances = torch.tensor([chance_of(plate, odds) for plate in PLATES], dtype=torch.double)
    denials = [dict.fromkeys(pair, False) for pair in product(PLATE.paths, repeat=2)]
    for corrections in [{}, {"fruit": True}, {"fruit/apple": True}, {"fruit/apple/red": True}, *denials]:
        given = as_interventions(PLATE, corrections).double()
        weights = chances * ((labels == given) | given.isnan()).all(1)
        settled, doubted = rules.settle(given), torch.zeros(len(PLATE), dtype=torch.bool)
        found = beliefs(beliefs.corrected(scores, settled, doubted), settled)[0]
        torch.testing.assert_close(found, weights @ labels / weights.sum(), atol=1e-6, rtol=0)


def synthetic_kinds(size, seed, noise):
    "Three classes of two kinds each, and each row's true probabilities of the kinds."
    rng, centres = np.random.default_rng(seed), 2 * np.eye(6, 40)
    kind = rng.integers(6, size=size)
    features = centres[kind] + noise * rng.normal(size=(size, 40))
    return features, kind, softmax(features @ centres.T / noise**2, axis=1)


SHELF = Hierarchy(Concept(name, ["x", "y"]) for name in "cab")  # not in the order of the classes


def with_true_tree(features, kind, classes=None, **settings):
    concepts = np.column_stack([kind[:, None] // 2 == range(3), kind[:, None] == range(6)])
    model = HiCEMClassifier(hierarchy=SHELF, exclusive={"class": [*"abc"]}, **settings)
    return model.fit(
        features, np.array([*"cab"])[kind // 2] if classes is None else classes, concepts=concepts
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("given", ["classes", "the tree", "the tree and another task"])
def test_every_answer_tells_one_story(given, seed):
    (features, kind, _), rng = synthetic_kinds(240, seed, 0.3), np.random.default_rng(seed)
    brief = {"max_epochs": 3, "random_state": seed}
    if given == "classes":
        model = HiCEMClassifier(n_children=2, **brief).fit(features, np.array([*"cab"])[kind // 2])
    else:
        model = with_true_tree(features, kind, None if given == "the tree" else kind % 2, **brief)
    tree, new = model.hierarchy_, rng.normal(size=(300, 40)) * rng.lognormal(size=(300, 1))
    told = np.full((300, len(tree)), np.nan)
    told[np.arange(300), rng.integers(len(tree), size=300)] = rng.integers(2, size=300)
    for corrections in (None, told):
        concepts = model.predict_concepts(new, interventions=corrections)
        fine = model.predict_fine(new, interventions=corrections)["class"]
        np.testing.assert_allclose(concepts[[*"abc"]].sum(axis=1), 1, atol=1e-5)
        assert fine.str[0].equals(concepts[[*"abc"]].idxmax(axis=1))
        for top, name in enumerate(tree.names[:3]):
            children, own = concepts.iloc[:, tree.children(Side(top, True))], fine.str[0] == name
            np.testing.assert_allclose(children.sum(axis=1), concepts[name], atol=1e-5)
            assert (children.idxmax(axis=1) == fine)[own].all()
        if given != "the tree and another task":
            classes = model.predict_proba(new, interventions=corrections)
            np.testing.assert_allclose(classes, concepts[model.classes_], atol=1e-5)
    assert (concepts.to_numpy() == told)[~np.isnan(told)].all()


def test_children_that_occur_together_are_not_made_to_share():
    rng = np.random.default_rng(0)
    has = rng.random((400, 2)) < 0.6
    features, concepts = has + 0.1 * rng.normal(size=(400, 2)), np.column_stack([has.any(1), has])
    model = HiCEMClassifier(hierarchy=Hierarchy([Concept("fruit", ["apple", "pear"])]), max_epochs=30)
    found = (
        model.set_params(random_state=0)
        .fit(features, has.sum(1), concepts=concepts)
        .predict_concepts(features)
    )
    assert found[has.all(1)].min(axis=None) > 0.7 and found.le(found["fruit"], axis=0).all(axis=None)


@pytest.mark.parametrize("task", ["the classes", "another"])
def test_a_probability_is_the_chance_of_being_right(task):
    features, kind, _ = synthetic_kinds(2500, 0, 0.9)
    classes = kind // 2 if task == "the classes" else kind % 2
    model = with_true_tree(features, kind, classes, max_epochs=20, validation_fraction=0.8, random_state=0)
    new, _, truth = synthetic_kinds(3000, 1, 0.9)
    of_classes = truth.reshape(-1, 3, 2).sum(2 if task == "the classes" else 1)
    for said, chances in [
        (model.predict_proba(new), of_classes),
        (model.predict_concepts(new).values[:, 3:], truth),
    ]:
        assert abs(said.max(1).mean() - chances[np.arange(3000), said.argmax(1)].mean()) < 0.04


@pytest.fixture(scope="module")
def lumped():
    "A model that found two kinds of fruit where there are three, and the path of the one with two in it."
    features, food, truth = synthetic_plates(400)
    model = HiCEMClassifier(n_children=2, max_epochs=20, random_state=0)
    model.fit(features, food, concepts=truth[["fruit"]])
    return model, model.sub_concepts_["support"].idxmax()


def test_true_corrections_of_a_child_that_lumps_two_kinds_do_no_harm(lumped):
    (model, lump), (features, food, _) = lumped, synthetic_plates(300, seed=1)
    (other,), trained_on = {*model.sub_concepts_.index} - {lump}, synthetic_plates(400)[1]
    meant = {path: trained_on[model.prototypes(path)["row"][0]] for path in (lump, other)}
    told = pd.DataFrame({path: food == kind for path, kind in meant.items()})
    assert (model.predict(features, interventions=told) == food).mean() >= model.score(features, food) > 0.98


def test_a_child_is_obeyed_once_a_person_has_named_it(lumped, tmp_path):
    (model, lump), (features, _, _) = deepcopy(lumped), synthetic_plates(300, seed=1)
    (other,) = {*model.sub_concepts_.index} - {lump}
    kind = synthetic_plates(400)[1][model.prototypes(other)["row"][0]]
    weighed = model.predict_proba(features, interventions={other: True})
    assert weighed[:, model.classes_ == kind].min() < 0.95
    assert "bread" not in model.classes_[weighed.argmax(1)]  # the parent was given, and is obeyed
    model.save(tmp_path)
    assert np.array_equal(load(tmp_path).predict_proba(features, interventions={other: True}), weighed)
    model.rename({other: kind}).save(tmp_path)
    for named in (model, load(tmp_path)):
        obeyed = named.predict_proba(features, interventions={f"fruit/{kind}": True})
        assert obeyed[:, model.classes_ == kind].min() > 0.99


def test_an_answer_confirms_the_guessed_name_that_it_uses_and_no_other(lumped):
    model = deepcopy(lumped[0]).rename({"fruit/1": "pome", "fruit/2": "stone"})
    guesses = {"fruit/pome": ["pome"], "fruit/stone": ["stone"]}
    model = model.with_state(replace(model.state_, chosen=(), suggestions=guesses))
    assert model.state_.unconfirmed() == [1, 2]
    assert model.move(model.prototypes("fruit/stone")["row"][0], "fruit/stone").state_.unconfirmed() == [1]


def test_a_name_typed_in_a_merge_is_a_persons_and_the_guesses_below_stay_guesses():
    kinds = np.arange(240) % 6
    X = np.random.default_rng(0).normal(size=(240, 6)) + 8 * np.eye(6)[kinds]
    model = HiCEMClassifier(max_epochs=1, depth=0, random_state=0).fit(X, kinds // 4)
    for kind, path in enumerate(["0/1", "0/2", "0/2/a", "0/2/b"]):
        model.move(np.flatnonzero(kinds == kind), path)
    tree = model.state_.tree._replace(stability=np.ones(len(model.hierarchy_)))  # as if all were discovered
    model = model.with_state(replace(model.state_, tree=tree, answered=None, suggestions={"0/2/a": ["a"]}))
    state = model.merge(["0/1", "0/2"], name="mine").state_
    doubted = {state.tree.hierarchy.paths[column] for column in state.unconfirmed()}
    assert "0/mine/a" in doubted and not {"0/mine", "0/mine/b"} & doubted


def test_the_papers_network_can_be_asked_for_and_stays_through_a_refit(tmp_path):
    features, food, truth = synthetic_plates(200)
    model = HiCEMClassifier(hierarchy=KNOWN, network="paper", max_epochs=20, random_state=0)
    model.fit(features, food, concepts=truth).save(tmp_path)
    model = load(tmp_path).merge(["fruit/apple", "fruit/pear"]).refit(features, food)
    plain = HiCEM(model.hierarchy_, 8, 4).double()
    plain.load_state_dict(model.state_.network.state_dict())  # strictly: there is nothing of ours in it
    expected = plain(model.state_.scaling(features), interventions=torch.tensor([[1, 0, torch.nan]]))
    told = model.predict_proba(features, interventions={"fruit": True, "fruit/apple": False})
    np.testing.assert_allclose(told, expected.logits.softmax(1).detach(), atol=1e-6)
    np.testing.assert_allclose(model.predict_concepts(features), expected.concept_probs.detach(), atol=1e-6)
    assert model.score(features, food) > 0.95
    with pytest.raises(ValueError, match="network must be 'ours' or 'paper'"):
        model.set_params(network="theirs").fit(features, food, concepts=truth)


def test_the_files_of_the_command_line_agree(tmp_path, monkeypatch):
    def hicem(command):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    monkeypatch.chdir(tmp_path)
    features, kind, _ = synthetic_kinds(240, 0, 0.8)
    table = pd.DataFrame(features[:, :6]).add_prefix("x").assign(shelf=np.array([*"cab"])[kind // 2])
    table.to_csv("rows.csv", index=False)
    hicem("fit rows.csv --target shelf --children 2 --max-epochs 10 --hold-back 0.2 --out model")
    hicem("predict model rows.csv --out free.csv")
    hicem("predict model rows.csv --set a=no --out told.csv")
    labels, free, told = (pd.read_csv(name) for name in ("model/labels.csv", "free.csv", "told.csv"))
    for row, label in labels.iterrows():
        if (of_class := free.loc[row, f"p({label['class']})"]) > 0.05:
            assert label["confidence"] == pytest.approx(
                free.loc[row, f"p({label['fine']})"] / of_class, abs=0.01
            )
        for found in (free.loc[row], told.loc[row]):
            assert found["probability"] == pytest.approx(found[f"p({found['prediction']})"], abs=2e-4)
    assert labels["confidence"].nunique() > 11 and (told["p(a)"] == 0).all()

    with Project(tmp_path / "model").editing("Move") as model:
        model.move([0], model.fine_labels_["class"].iloc[0][0] + "/new")
    assert pd.read_csv("model/labels.csv")["confidence"].dropna().tolist() == [1]  # until it is retrained
