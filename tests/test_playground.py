"""The playground in headless Chromium, against Python's model.

The page is tested as its notebook's bare HTML, and in the built site: $HICEM_SITE, or else _docs.
"""

import json
import os
import re
import shutil
from base64 import b64decode
from itertools import product
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from playwright.sync_api import sync_playwright
from torch.nn.utils.rnn import pad_sequence

from hicem.hierarchy import hierarchy_from_json
from hicem.models.hicem import sides_by_level
from hicem.models.obedient import ObedientHiCEM
from hicem.paper.names import Method
from hicem.paper.records import load_results
from hicem.paper.run.parameters import make_request
from hicem.paper.run.plan import make_plan
from hicem.paper.run.playground import describe_model, encodings, playground_data, save_playground
from hicem.paper.show.screens import find_chromium
from hicem.support.storage import FORMAT_VERSIONS

ROOT = Path(__file__).resolve().parents[1]
ASSETS = ROOT / "nbs" / "playground"


def floats(text):
    return torch.tensor(np.frombuffer(b64decode(text), "<f4"))


class Stored:
    "A data file, with its model as Python runs it."

    def __init__(self, folder):
        self.data = json.loads((folder / "data.js").read_text("utf-8").partition(" = ")[2].rstrip(";\n"))
        self.groups, self.classes, stored = self.data["groups"], self.data["classes"], self.data["model"]
        self.tree = hierarchy_from_json(stored["hierarchy"])
        self.model = ObedientHiCEM(self.tree, 1, len(self.classes), embedding_size=stored["width"])
        weight, bias = floats(stored["weight"]).view_as(self.model.head.weight), floats(stored["bias"])
        self.model.head.load_state_dict({"weight": weight, "bias": bias})
        if precedents := stored.get("precedents"):
            classes = precedents["classes"]
            chances = [floats(one["chances"]).view(-1, len(self.tree)) for one in classes]
            self.model.chances = pad_sequence(chances, batch_first=True)
            self.model.shares = pad_sequence([floats(one["shares"]) for one in classes], batch_first=True)
            self.model.doubted = torch.tensor(precedents["doubted"]).float()
        self.groups = [group for group in self.groups if group["pictures"]]

    @torch.no_grad()
    def logits(self, picture, corrections):
        sizes = [*map(len, sides_by_level(self.tree))]
        levels = floats(picture["encoding"]).view(sum(sizes), -1, 1).split(sizes)
        encoded = [level[:, :-1] for level in levels] + [level[:, -1] for level in levels]
        return self.model.decide(encoded, corrections[None]).logits[0]


def contradictory(model, corrections):
    try:
        model.rules.check(corrections[None])
    except ValueError:
        return True
    return False


def as_tensor(values):
    return torch.tensor(np.array(values, dtype=np.float32))  # None becomes NaN


def as_values(corrections):
    return [None if given.isnan() else int(given) for given in corrections]


def bare_page(folder):
    "The notebook's HTML as a page in `folder`, beside a copy of its files."
    text = "\n".join(cell.source for cell in nbformat.read(ASSETS.with_suffix(".ipynb"), 4).cells)
    html = re.search(r"```\{=html\}(.*?)```", text, re.S)[1]
    shutil.copytree(ASSETS, folder / "playground")
    (folder / "playground.html").write_text(f'<!doctype html><meta charset="utf-8">{html}', "utf-8")
    return folder / "playground.html"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := find_chromium()):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture(scope="module", params=["bare", "site"])
def path(request, tmp_path_factory):
    if request.param == "bare":
        return bare_page(tmp_path_factory.mktemp("bare"))
    if not os.environ.get("HICEM_SITE") and not (ROOT / "_docs").is_dir():
        pytest.skip("the site is not built")
    return Path(os.environ.get("HICEM_SITE") or ROOT / "_docs").resolve() / "playground.html"


@pytest.fixture(scope="module")
def stored(path):
    return Stored(path.with_suffix(""))


@pytest.fixture
def page(browser, path):
    with browser.new_page(viewport={"width": 1280, "height": 1400}, reduced_motion="reduce") as page:
        faults = []
        page.on("pageerror", lambda error: "playground/" in (error.stack or "") and faults.append(error))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        page.goto(path.as_uri())
        yield page
        assert faults == []


def answer(page, name, value):
    group = page.get_by_role("group", name=name, exact=True)
    return group.get_by_role("button", name=re.compile("^Yes" if value else "^No"))


def pick(page, group, picture):
    page.locator(".pg-groups input").nth(group).check()
    page.locator(".pg-gallery input").nth(picture).check()


READ = """names => {
  const rows = [...document.querySelectorAll(".pg-concept")];
  const chosen = selector => names.map(name => {
    const button = rows.find(row => row.ariaLabel === name).querySelector(selector);
    return button && Number(button.textContent === "Yes");
  });
  return {
    corrections: chosen("[aria-pressed=true]"),
    resolved: chosen("[aria-pressed=true], .pg-implied"),
    truth: chosen(".pg-true"),
    guess: document.querySelector(".pg-guess").textContent,
    right: document.querySelector(".pg-verdict").textContent.includes("Right"),
    heights: [...document.querySelectorAll(".pg-column .pg-fill")].map(bar => parseFloat(bar.style.height)),
  };
}"""


def agreed(page, stored, picture):
    "What the page shows, once it is seen to be what Python makes of the page's corrections."
    shown = page.evaluate(READ, list(stored.tree.names))
    corrections = as_tensor(shown["corrections"])
    logits = stored.logits(picture, corrections)
    assert not contradictory(stored.model, corrections)
    assert shown["resolved"] == as_values(stored.model.rules.resolve(corrections[None])[0])
    assert shown["guess"] == stored.classes[logits.argmax()]
    assert shown["right"] == (logits.argmax() == picture["label"])
    np.testing.assert_allclose(shown["heights"], 100 * logits.softmax(0), atol=0.02)
    return shown


def test_clicked_corrections_give_pythons_predictions(page, stored):
    rng, withdrawals, changes = np.random.default_rng(0), 0, 0
    for number, group in enumerate(stored.groups):
        position = int(rng.integers(len(group["pictures"])))
        pick(page, number, position)
        before = agreed(page, stored, picture := group["pictures"][position])
        assert set(before["corrections"]) == {None}
        for column, value in rng.integers([len(stored.tree), 2], size=(12, 2)).tolist():
            answer(page, stored.tree.names[column], value).click()
            after, wanted = agreed(page, stored, picture), list(before["corrections"])
            wanted[column] = None if wanted[column] == value else value
            withdrawn = []
            for other in set(range(len(wanted))) - {column}:
                pair = [given if c in (column, other) else None for c, given in enumerate(wanted)]
                if contradictory(stored.model, as_tensor(pair)):
                    wanted[other], withdrawn = None, [*withdrawn, stored.tree.names[other]]
            message, withdrawals = page.inner_text(".pg-message"), withdrawals + len(withdrawn)
            assert all(
                told in message for told in (withdrawn if len(withdrawn) < 3 else [f" {len(withdrawn)} "])
            )
            assert after["corrections"] == wanted
            before, changes = after, changes + (after["guess"] != before["guess"])
    assert withdrawals > 3 and changes > 3


DECIDE = """([model, cases]) => {
  const hicem = new HiCEM(model);
  return cases.map(([encoding, corrections]) => hicem.decide(encoding, corrections));
}"""


def test_every_picture_agrees_with_python_under_random_corrections(page, stored):
    rng, cases, expected = np.random.default_rng(1), [], []
    for picture in (picture for group in stored.groups for picture in group["pictures"]):
        for share in np.linspace(0, 1, 16):
            values = rng.random(len(stored.tree)) < 0.3
            corrections = as_tensor(np.where(rng.random(len(values)) < share, values, np.nan))
            if not contradictory(stored.model, corrections):
                cases.append([picture["encoding"], as_values(corrections)])
                expected.append(stored.logits(picture, corrections))
    found = page.evaluate(DECIDE, [stored.data["model"], cases])
    assert len(cases) > 250
    np.testing.assert_allclose([case["logits"] for case in found], torch.stack(expected), atol=2e-3)


@pytest.fixture(scope="module")
def script(browser):
    with browser.new_page() as page:
        page.add_script_tag(path=ASSETS / "model.js")
        yield page


@torch.no_grad()
def test_the_script_finishes_the_forward_pass_of_any_tree(
    script, synthetic_hierarchy, synthetic_interventions, seed
):
    torch.manual_seed(seed)
    model = ObedientHiCEM(synthetic_hierarchy, 5, 3, embedding_size=4)
    if seed % 3:  # without precedents, trusting, and doubting
        labels, concepts = torch.randint(3, (30,)), torch.randint(2, (30, len(synthetic_hierarchy)))
        model.remember(labels, concepts, doubt_sub_concepts=seed % 3 == 2)
    clashes = [contradictory(model, row) for row in synthetic_interventions]
    objects = """([model, rows]) => {
      const hicem = new HiCEM(model);
      return rows.map(row => row.some((m, c) => m !== null && hicem.contradictions(row, c, m).length));
    }"""
    assert (
        script.evaluate(objects, [describe_model(model), [*map(as_values, synthetic_interventions)]])
        == clashes
    )
    corrections = synthetic_interventions[~torch.tensor(clashes)]
    features = 5 * torch.randn(len(corrections), 5)
    cases = [*map(list, zip(encodings(model, features), map(as_values, corrections), strict=True))]
    found, expected = (
        script.evaluate(DECIDE, [describe_model(model), cases]),
        model(features, interventions=corrections),
    )
    np.testing.assert_allclose([case["logits"] for case in found], expected.logits, atol=1e-4)
    np.testing.assert_allclose(found[0]["probs"], expected.concept_probs[0], atol=1e-4)  # has no corrections
    assert [case["resolved"] for case in found] == [*map(as_values, model.rules.resolve(corrections))]


def test_each_group_is_what_its_name_says(page, stored):
    messages = {True: set(), False: set()}  # by whether the answer ends up right
    for group in stored.groups:
        name = f"{'Right' if group['before'] else 'Wrong'}, "
        name += "and stays" if group["before"] == group["after"] else "until"
        page.get_by_role("radio", name=name).check()
        picture = group["pictures"][0]
        assert agreed(page, stored, picture)["right"] == name.startswith("Right")
        page.get_by_role("button", name="Correct all").click()
        shown = agreed(page, stored, picture)
        assert shown["corrections"] == picture["truth"]
        assert shown["right"] == (name.startswith("Right") != name.endswith("until"))
        messages[shown["right"]].add(page.inner_text(".pg-message"))
    assert messages[True].isdisjoint(messages[False])
    right = sum(group["size"] for group in stored.groups if group["before"])
    assert f"{right / stored.data['setup']['sizes']['test']:.1%} right" in page.inner_text(".pg-about")


def test_the_truth_and_the_prototypes_come_on_request(page, stored):
    picture, name = stored.groups[0]["pictures"][0], stored.tree.names[-1]
    assert set(agreed(page, stored, picture)["truth"]) == {None}
    page.get_by_label("Show true values").check()
    assert agreed(page, stored, picture)["truth"] == picture["truth"]
    page.get_by_role("button", name="Correct one").click()
    corrections = agreed(page, stored, picture)["corrections"]
    (column,) = (column for column, given in enumerate(corrections) if given is not None)
    assert corrections[column] == picture["truth"][column]
    page.get_by_role("button", name="Clear").click()
    assert set(agreed(page, stored, picture)["corrections"]) == {None}
    prototypes = page.get_by_role("img", name=f"Prototypes of {name}").locator("img")
    assert prototypes.count() == 0
    page.get_by_role("button", name=name).click()
    sources = prototypes.evaluate_all(
        "images => Promise.all(images.map(image => image.decode().then(() => image.src)))"
    )
    assert sources == stored.data["subConcepts"][-1]["prototypes"]


def test_any_two_digits_give_their_sum_whatever_the_picture_shows(page, stored):
    for top, bottom in [(0, 0), (6, 2), (3, 5)]:
        page.get_by_role("button", name="Clear").click()
        answer(page, f"top digit is {top}", True).click()
        answer(page, f"bottom digit is {bottom}", True).click()
        assert page.inner_text(".pg-guess") == str(top + bottom)


def test_the_published_model_adds_every_pair_of_digits_on_every_picture():
    stored = Stored(ASSETS)
    for top, bottom in product(range(7), repeat=2):
        given = {f"top digit is {top}", f"bottom digit is {bottom}"}
        corrections = as_tensor([1 if name in given else None for name in stored.tree.names])
        for picture in (picture for group in stored.groups for picture in group["pictures"]):
            assert stored.logits(picture, corrections).softmax(0)[top + bottom] > 0.95


def test_a_keyboard_works_it_on_a_small_screen(page, stored):
    page.set_viewport_size({"width": 320, "height": 568})
    page.locator(".pg-groups input").first.focus()
    for key in ("ArrowRight", "Tab", "ArrowRight", "ArrowRight", *["Tab"] * 5, "Space"):
        page.keyboard.press(key)
    assert agreed(page, stored, stored.groups[1]["pictures"][2])["corrections"][0] == 1
    announced = page.locator("#playground").get_by_role("status").inner_text()
    assert page.inner_text(".pg-guess") in re.findall(r"\d+", announced.replace(stored.tree.names[0], ""))
    both_in_view = """() => {
      const [focused, result] = [document.activeElement, document.querySelector(".pg-result")].map(
        node => node.getBoundingClientRect());
      return focused.top >= 0 && focused.bottom <= result.top && result.bottom <= innerHeight;
    }"""
    for _ in range(page.locator(".pg-trees button").count() - 1):
        page.keyboard.press("Tab")
        page.wait_for_function(both_in_view, timeout=5000)
    assert page.evaluate(
        "document.activeElement === [...document.querySelectorAll('.pg-trees button')].pop()"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_back_returns_to_the_picture_and_its_corrections(page, stored, path):
    pick(page, 1, 2)
    answer(page, stored.tree.names[-1], True).click()
    before = agreed(page, stored, picture := stored.groups[1]["pictures"][2])
    page.goto("data:text/html,another page")
    page.go_back()
    page.wait_for_timeout(200)  # controls are restored after the load
    for image in (".pg-gallery label:has(:checked) img", ".pg-result > img"):
        assert page.locator(image).get_attribute("src") == picture["image"]
    assert page.locator(".pg-groups input").nth(1).is_checked()
    assert agreed(page, stored, picture) == before and set(before["corrections"]) != {None}


def test_correcting_one_at_a_time_never_stops_at_a_sum_that_corrections_would_mend(page, stored):
    press_until_still = """(n) => {
      const one = [...document.querySelectorAll(".pg-tools button")][0];
      for (let turn = 0; turn < n; turn++) one.click();
    }"""
    (at,) = (n for n, group in enumerate(stored.groups) if group["after"] and not group["before"])
    for position, picture in enumerate(stored.groups[at]["pictures"]):
        pick(page, at, position)
        page.evaluate(press_until_still, len(stored.tree) + 1)
        assert agreed(page, stored, picture)["right"]


def test_the_result_stays_in_sight_on_a_phone_held_sideways(page, stored):
    page.set_viewport_size({"width": 844, "height": 390})
    for name in stored.tree.names:
        answer(page, name, True).click()
        guess = page.locator(".pg-guess").bounding_box()
        assert 0 <= guess["y"] <= 390 - guess["height"]


def test_the_published_data_is_the_model_of_the_published_record():
    stored = Stored(ASSETS)
    records = load_results(ROOT / "data" / "results").of("MNIST-ADD", Method.OURS)
    record = next(record for record in records if record.metrics["sub_concepts_trusted"])
    setup, size = stored.data["setup"], record.setup["sizes"]["test"]
    assert (setup["profile"], setup["seed"], setup["settings"]) == (
        "full",
        record.seed,
        record.setup["settings"],
    )
    assert stored.tree.paths[stored.tree.n_top :] == tuple(entry["path"] for entry in record.sub_concepts)
    for when, metric in {"before": "task_accuracy", "after": "all_corrected_accuracy"}.items():
        right = sum(group["size"] for group in stored.groups if group[when])
        assert right / size == pytest.approx(record.metrics[metric])


def check_groups(stored):
    assert sum(group["size"] for group in stored.groups) == stored.data["setup"]["sizes"]["test"]
    for group in stored.groups:
        for picture in group["pictures"]:
            corrections = as_tensor([[None] * len(stored.tree), picture["truth"]])
            hits = [stored.logits(picture, row).argmax() == picture["label"] for row in corrections]
            assert hits == [group["before"], group["after"]]


def test_the_published_data_is_small_and_says_what_it_is():
    stored = Stored(ASSETS)
    setup = stored.data["setup"]
    assert (ASSETS / "data.js").stat().st_size < 400_000
    assert stored.data["version"] == FORMAT_VERSIONS["playground"]
    assert setup["dataset"] == "MNIST-ADD" and stored.data["model"]["precedents"]
    check_groups(stored)
    for picture in (picture for group in stored.groups for picture in group["pictures"]):
        true = [name for name, value in zip(stored.tree.names, picture["truth"], strict=True) if value]
        assert sum(int(name[-1]) for name in true if " is " in name) == picture["label"]


def test_a_fresh_export_opens_and_one_of_another_version_is_refused(browser, tmp_path):
    (job,) = make_plan(make_request("smoke", "MNIST-ADD", 0, "ours", "cpu", output_dir=tmp_path)).jobs
    path, data = bare_page(tmp_path), playground_data(job, count=3)
    save_playground(tmp_path / "playground" / "data.js", data)
    check_groups(stored := Stored(tmp_path / "playground"))
    with browser.new_page() as page:
        page.goto(path.as_uri())
        agreed(page, stored, next(group for group in stored.groups if group["pictures"])["pictures"][0])
        assert "smoke profile" in page.inner_text(".pg-about")
        save_playground(tmp_path / "playground" / "data.js", data | {"version": 99})
        page.reload()
        assert "data.js" in page.inner_text("#playground") and not page.locator("#playground button").count()
