"How long a person waits in a workbench of 10,000 pictures: in Chromium, from click to finished page."

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from harness import Result
from PIL import Image
from playwright.sync_api import sync_playwright

from hicem import HiCEMClassifier
from hicem.paper.show.screens import find_chromium
from hicem.website.screenshots import settle
from hicem.workbench import open_workbench

SIZE, CLASSES, KINDS = 10_000, 5, 4


def synthetic_model(folder):
    "Returns its features and pictures. Those are links to one JPEG, which is read afresh for each."
    rng = np.random.default_rng(0)
    kinds = rng.integers(CLASSES * KINDS, size=SIZE)
    centres = rng.normal(size=(CLASSES, 768)).repeat(KINDS, 0) + rng.normal(size=(CLASSES * KINDS, 768))
    features = (0.2 * centres[kinds] + rng.normal(size=(SIZE, 768))).astype(np.float32)
    HiCEMClassifier(n_children=KINDS, max_epochs=2, random_state=0).fit(features, kinds // KINDS).save(
        folder / "model"
    )
    Image.fromarray(rng.integers(256, size=(192, 256, 3), dtype=np.uint8)).resize((1024, 768)).save(
        folder / "all.jpg"
    )
    pictures = [folder / f"{row}.jpg" for row in range(SIZE)]
    for picture in pictures:
        os.link(folder / "all.jpg", picture)
    return features, pictures


def waits(page, address):
    "Yields what was done, the seconds that it took, and its limit."

    def timed(control):
        control.hover()
        start = perf_counter()
        control.dispatch_event("click")
        settle(page)
        return perf_counter() - start

    def named(name, role="button"):
        return page.get_by_role(role, name=name, exact=True).last

    def node(path):
        return page.locator(f'#tree a[data-id="tree {path}"]')

    page.goto(address)
    settle(page)
    yield "a node's page", max(timed(node(f"{parent}/1")) for parent in range(CLASSES)), 1
    for tab in ("Borderline", "All"):
        yield f"its tab {tab}", timed(named(tab, "link")), 1
    named("Select all").click()
    named("Move to").click()
    yield "moving a whole group", timed(page.locator("dialog .choice").last), 2
    for path, what in (("0/1", "a group"), ("1", "a class of 2,000")):
        timed(node(path))
        named("Split").click()
        yield f"splitting {what}", timed(named("Split")), 2
    timed(node("2/1"))
    named("Merge").click()
    page.locator("dialog .choice").first.click()
    yield "merging two groups", timed(named("Merge")), 2
    assert len(page.request.get(f"{address}api/state").json()["summaries"]) == 1 + 4


def measure():
    with TemporaryDirectory() as scratch:
        features, pictures = synthetic_model(Path(scratch))
        with (
            open_workbench(Path(scratch, "model"), features, images=pictures) as workbench,
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=find_chromium()) as browser,
        ):
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            for what, seconds, limit in waits(page, workbench.address):
                yield Result(what, 1000 * seconds, " ms", at_most=1000 * limit)
