"The workbench in Chromium. What the page says is checked against the exported files and the reloaded model."

import io
import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from synthetic_workbench import AWKWARD, add_swatches, colours, path_of, same_model
from test_commands import hicem

from hicem import HiCEMClassifier, load
from hicem.paper.show.screens import find_chromium
from hicem.project.project import Project
from hicem.workbench import open_workbench

pytestmark = pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=90_000)  # a busy machine is no fault
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=find_chromium()) as own:
        yield own


@contextmanager
def opened(browser, address, **options):
    "A page that must raise no error, and ask nothing of any other address."
    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda request: address.rsplit("/", 2)[0] in request.url or faults.append(request.url)
        )
        page.goto(address)
        settle(page)
        yield page
        assert faults == []


@pytest.fixture
def page(browser, swatch_model):
    with open_workbench(swatch_model) as workbench, opened(browser, workbench.address) as page:
        yield page


def settle(page):
    page.evaluate("new Promise((done) => setTimeout(done))")  # after any `hashchange`
    expect(page.locator("body:not(.busy) main[aria-busy=false]")).to_be_visible()


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).last.click()
    settle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def in_tree(page, path):
    return page.locator(f'#tree a[data-id="tree {path}"]')


def visit(page, path, tab=None):
    in_tree(page, path).click()
    settle(page)
    if tab:
        click(page, tab, "link")


def download(page, label):
    click(page, "Model and export", "link")
    with page.expect_download() as saved:
        click(page, label)
    return io.BytesIO(saved.value.path().read_bytes())


def exported(page):
    "The training pictures' fine labels, by file."
    table = pd.read_csv(download(page, "Labels as a table"), index_col="image")
    return table["fine"][table.index.str.startswith("train")]


def selected(page):
    return [tile.get_attribute("title") for tile in page.locator(".tile[aria-selected=true]").all()]


def test_every_edit_and_its_undo_reach_the_export_and_the_model(page, swatch_model):
    first = load(swatch_model)
    red, green, yellow = (path_of(swatch_model, colour) for colour in ("red", "green", "yellow"))
    versions = [exported(page)]
    colour = pd.Series(colours(versions[0].index), versions[0].index)

    def check(expected):
        "The last edit gave these labels, and undo and redo go between them and those before."
        for step, labels in (("Undo", versions[-1]), ("Redo", expected)):
            click(page, step)
            assert exported(page).to_dict() == labels.to_dict()
        versions.append(expected)

    visit(page, red)
    click(page, "Rename")
    page.get_by_label("Name", exact=True).fill("red")
    click(page, "Rename")
    expect(page.locator("h1")).to_contain_text("red")
    check(versions[-1].replace(red, "warm/red"))

    in_tree(page, green).drag_to(in_tree(page, yellow))
    page.get_by_label("Name", exact=True).fill("both")
    click(page, "Merge")
    check(versions[-1].replace([green, yellow], "warm/both"))

    visit(page, "warm/both")
    click(page, "Split")
    for count in (4, 2):
        page.get_by_label("From coarser to finer").fill(str(count))
        expect(page.get_by_label("The groups that this would make").get_by_role("listitem")).to_have_count(
            count
        )
    click(page, "Split")
    split = exported(page)
    assert pd.crosstab(split, colour).max().tolist() == [40] * 4 and split.nunique() == 4
    check(split)

    visit(page, "warm/red", "All")
    page.locator(".tile").nth(0).click()
    page.locator(".tile").nth(2).click(modifiers=["Shift"])
    dragged = selected(page)
    assert len(dragged) == 3
    page.locator(".tile").nth(1).drag_to(in_tree(page, "warm/both"))
    expect(page.locator(".tile")).to_have_count(37)
    check(versions[-1].mask(colour.index.isin(dragged), "warm/both"))

    visit(page, "warm", "Map")
    page.locator(".plot").get_by_role("button", name="red", exact=True).click()
    expect(page.locator(".tile[aria-selected=true]")).to_have_count(37)
    click(page, "New group")
    page.get_by_label("Name", exact=True).fill(AWKWARD)
    click(page, "Create")
    expect(page.locator("#tree").get_by_text(AWKWARD, exact=True)).to_be_visible()
    check(versions[-1].replace("warm/red", "warm/" + AWKWARD))

    visit(page, "warm")
    page.get_by_role("checkbox", name="both").check()
    click(page, "Drop them")
    click(page, "Drop")
    check(versions[-1].replace("warm/both", "warm"))

    expect(page.locator("#training")).to_contain_text("5 edits behind")  # a new name needs no training
    click(page, "Retrain")
    assert exported(page).equals(versions[-1])  # the page is usable meanwhile
    expect(page.locator("#training")).to_contain_text("up to date")
    expect(page.get_by_role("row", name="every concept corrected")).to_contain_text("100.0%")
    model = load(swatch_model)
    names, labels = (
        Project(swatch_model).holdings.keys[:160],
        model.fine_labels_["class"].str.replace("\\/", "/"),
    )
    assert dict(zip(names, labels, strict=True)) == versions[-1].to_dict()
    predicted = hicem("predict", swatch_model, swatch_model.parent / "photos/test").stdout
    assert "warm/" + AWKWARD in set(pd.read_csv(io.StringIO(predicted))["fine"])
    assert len(ZipFile(download(page, "Labels as folders")).namelist()) == 1 + 172
    ZipFile(download(page, "The model")).extractall(swatch_model.parent / "theirs")
    features = Project(swatch_model).holdings.features
    assert same_model(load(swatch_model.parent / "theirs/model"), model, features)

    click(page, "Go back to the first fit")
    assert exported(page).equals(versions[0]) and same_model(load(swatch_model), first, features)
    assert page.title().endswith("workbench")


def answer_by_key(page, key):
    page.wait_for_timeout(600)  # a hasty key answers nothing
    press(page, key)


def test_an_update_a_suspect_and_a_search_reach_the_exported_labels(page, swatch_model):
    more, red = swatch_model.parent / "more", path_of(swatch_model, "red")
    add_swatches(more / "cold", "blue", 6)
    add_swatches(more / "cold", "red", 1, 200)  # a mistake
    add_swatches(more, "green", 2, 300)  # these have no class
    visit(page, red)
    press(page, "r", *"red", "Enter")
    before = exported(page)

    click(page, "Update", "link")
    page.get_by_label("The path of a folder").fill(str(more))
    click(page, "Take it in")
    expect(page.get_by_role("heading", name="What changed")).to_be_visible()
    expect(in_tree(page, "cold")).to_contain_text("47")
    visit(page, "warm", "All")
    page.locator(".tile").nth(59).scroll_into_view_if_needed()
    page.locator(".tile").nth(119).scroll_into_view_if_needed()
    expect(page.locator(".tile")).to_have_count(122)
    marked = page.locator(".tile:has(.mark)").evaluate_all("all => all.map(tile => tile.title)")
    assert sorted(marked) == ["more/green300.png", "more/green301.png"]

    click(page, "Questions", "link")
    click(page, "Suspects", "link")
    expect(page.locator("figcaption span")).to_have_text("more/cold/red200.png")
    answer_by_key(page, "2")
    expect(page.locator("main")).to_contain_text("nothing left to ask")
    press(page, "Control+z")
    expect(page.locator("figcaption span")).to_have_text("more/cold/red200.png")
    press(page, "Control+Shift+z")

    visit(page, "cold", "All")
    page.locator(".tile[title='more/cold/blue100.png']").click()
    press(page, "l")
    expect(page.locator("main")).to_contain_text("reads no words")
    page.locator(".tile").nth(0).click()
    page.locator(".tile").nth(4).click(modifiers=["Shift"])
    found = selected(page)
    assert found[0] == "more/cold/blue100.png" and set(colours(found)) == {"blue"}
    press(page, "m")
    page.get_by_label("Class").select_option("warm")
    expect(page.locator("dialog")).to_contain_text("changes the class of 5 examples")
    page.locator("dialog").get_by_role("button", name="red").click()
    expect(page.locator(".tile .caption").first).to_contain_text("red")

    labels = pd.read_csv(download(page, "Labels as a table"), index_col="image")["fine"]
    assert set(labels[[*found, "more/cold/red200.png"]]) == {"warm/red"} and len(labels) == 172 + 9
    assert set(labels[marked]) == {path_of(swatch_model, "green")}
    kept = before.drop(found, errors="ignore")
    assert labels[kept.index].equals(kept) and (more / "cold/red200.png").exists()


def test_an_audit_and_an_unfamiliar_example_are_answered_by_key(page, swatch_model):
    click(page, "Questions", "link")
    click(page, "Audit", "link")
    asked = []
    for key in "1s12b1":
        asked.append(int(page.locator(".beside").get_attribute("data-example")))
        answer_by_key(page, key)
    rows = (model := load(swatch_model)).audit().rows.tolist()
    assert asked == [*rows[:5], rows[3]]
    expect(page.locator(".figure")).to_have_text(str(model.audit({rows[n]: True for n in (0, 2, 3)})))

    click(page, "Unfamiliar", "link")
    strangest = int(page.locator(".beside").get_attribute("data-example"))
    answer_by_key(page, "1")
    assert load(swatch_model).answers_.index.tolist() == [strangest]
    assert page.locator(".beside").get_attribute("data-example") != str(strangest)


@pytest.mark.parametrize("labels", ["none", "concepts"])
def test_the_queues_and_the_search_serve_a_model_without_classes_as_concepts(browser, tmp_path, labels):
    kinds = np.arange(120) % 3
    features = np.random.default_rng(0).normal(size=(120, 3)) + 9 * np.eye(3)[kinds]
    given = (kinds, pd.DataFrame({"low": kinds < 2})) if labels == "concepts" else ([None] * 120, None)
    HiCEMClassifier(max_epochs=2, random_state=0).fit(features, given[0], concepts=given[1]).save(tmp_path)
    with open_workbench(tmp_path, features) as workbench, opened(browser, workbench.address) as page:
        for view in ("Predictions", "Questions", "Unfamiliar", "Audit"):
            click(page, view, "link")
            expect(page.locator("main figure")).to_be_visible()
        expect(page.get_by_role("link", name="Suspects")).to_have_count(0)
        visit(page, top := load(tmp_path).hierarchy_.paths[0], "Typical")
        page.locator(".tile").first.click()
        press(page, "l")
        for number in range(3):
            page.locator(".tile").nth(number).click()
        press(page, "n", *"few", "Enter")
    answers = load(tmp_path).answers_
    assert answers.tolist() == [f"{top}/few"] * 3 and len(set(kinds[answers.index])) == 1


def test_an_update_from_elsewhere_clears_a_selection_and_its_dialog(page, swatch_model):
    visit(page, "warm/1", "All")
    page.locator(".tile").first.click()
    press(page, "m")
    (swatch_model.parent / "photos/train/cold/blue0.png").unlink()  # which renumbers the rest
    hicem("update", swatch_model, swatch_model.parent / "photos")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator(".tile[aria-selected=true]")).to_have_count(0)


def tab_to(page, name):
    for _ in range(60):
        press(page, "Tab")
        if page.evaluate(
            "document.activeElement.dataset.id ?? document.activeElement.textContent"
        ).startswith(name):
            return
    raise AssertionError(f"Tab never reaches {name}.")


def test_the_keys_alone_edit_and_answer(page, swatch_model):
    tab_to(page, "tree ")
    press(page, "End", "Enter", "r", *"mine", "Enter")
    expect(page.locator("h1")).to_contain_text("mine")
    tab_to(page, "tile")
    press(page, "ArrowRight", "Enter", "h")
    expect(page.get_by_alt_text("lit where")).to_be_visible()
    press(page, "Escape", "Shift+ArrowRight")
    moved = selected(page)
    assert len(moved) == 2
    press(page, "m", "1", "Space")
    (lone,) = selected(page)
    press(
        page, "n", *"odd", "Enter", "s", "Enter", "Control+z", "j", "2", "Escape", "d", "Enter", "Control+z"
    )

    tab_to(page, "Questions")
    press(page, "Enter")
    skipped = page.locator("figcaption span").inner_text()
    press(page, "s")
    asked = page.locator("figcaption span").inner_text()
    assert asked != skipped
    press(page, "n", *"said", "Enter")
    assert page.locator("figcaption span").inner_text() != asked
    press(page, "Control+z")
    expect(page.locator("figcaption span")).to_have_text(asked)
    press(page, "Control+Shift+z")
    page.wait_for_timeout(600)
    press(page, "1")
    expect(page.locator("main")).to_contain_text("5 answers so far")

    labels = exported(page)
    assert set(labels[moved]) == {"warm/1"} and labels[lone] == "warm/odd"
    assert labels[asked].endswith("/said") and (labels == labels[asked]).sum() > 1  # it spread


def test_a_loop_on_the_map_selects_what_it_holds(page):
    visit(page, "warm", "Map")
    box, dots = (
        page.locator("canvas").bounding_box(),
        page.request.get(f"{page.url.split('#')[0]}api/map?path=warm").json(),
    )
    own = np.array([dot[1:3] for dot in dots if dot[3] == "warm/1"])
    (left, top), (right, bottom) = own.min(0) - 0.01, own.max(0) + 0.01
    for n, (x, y) in enumerate([(left, top), (right, top), (right, bottom), (left, bottom)]):
        page.mouse.move(
            box["x"] + box["width"] * (0.025 + 0.95 * x), box["y"] + box["height"] * (0.025 + 0.95 * y)
        )
        page.mouse.down() if n == 0 else None
    page.mouse.up()
    inside = {row for row, x, y, _ in dots if left < x < right and top < y < bottom}
    expect(page.locator(".bar")).to_contain_text(f"{len(inside)} examples selected")
    expect(page.locator(".tile").first).to_be_visible()
    assert {int(tile.get_attribute("data-example")) for tile in page.locator(".tile").all()} <= inside


def test_a_correction_changes_the_class_of_an_upload(page, swatch_model):
    click(page, "Predictions", "link")
    page.get_by_label("Try a picture").set_input_files(swatch_model.parent / "photos/test/cold/blue41.png")
    expect(page.locator("figcaption span")).to_have_text("Your own")
    expect(page.locator(".verdict")).to_contain_text("says cold")
    expect(page.locator(".reasons tbody th")).to_have_text(["cold is present", "warm is absent"])
    expect(page.locator(".similar .caption")).to_have_text(["cold"] * 4)
    click(page, "Show every concept")
    page.get_by_role("button", name="2: Yes").click()
    expect(page.locator(".verdict")).to_contain_text("Without your corrections: cold")
    expect(page.locator(".verdict")).to_contain_text("says warm (100%), most likely group 2,")
    click(page, "cold: Yes")  # which replaces the other
    expect(page.locator(".verdict")).to_contain_text("says cold")


def luminance(colour):
    "As WCAG defines it."
    levels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_pressed_yes_can_be_read_under_the_pointer(page, scheme):
    page.emulate_media(color_scheme=scheme)
    click(page, "Predictions", "link")
    (yes := page.get_by_role("button", name="cold: Yes")).click()
    expect(yes).to_have_attribute("aria-pressed", "true")
    yes.hover()
    both = yes.evaluate("(own) => [getComputedStyle(own).color, getComputedStyle(own).backgroundColor]")
    darker, lighter = sorted(map(luminance, both))
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_a_named_group_offers_no_guesses(browser, swatch_model):
    model = load(swatch_model).rename({"warm/1": "ruby"})
    guesses = {"warm/ruby": ["ruby", "garnet", "coral"]}
    model.with_state(replace(model.state_, suggestions=guesses, chosen=[])).save(swatch_model)
    with open_workbench(swatch_model) as workbench, opened(browser, workbench.address) as page:
        visit(page, "warm/ruby")
        click(page, "garnet")
        expect(page.locator("h1")).to_contain_text("garnet")
        click(page, "Rename")
        expect(page.get_by_role("button", name=re.compile("ruby|coral|Keep this name"))).to_have_count(0)
        expect(page.locator("main")).not_to_contain_text("perhaps")


def test_a_second_tab_follows_and_its_stale_edit_is_refused(page):
    second = page.context.new_page()
    second.goto(page.url)
    for tab in (page, second):
        visit(tab, "warm/1")
        click(tab, "Rename")
        tab.get_by_label("Name", exact=True).fill("first" if tab is page else "second")
    click(page, "Rename")
    expect(in_tree(second, "warm/first")).to_be_attached()
    click(second, "Rename")
    expect(second.locator("#message")).to_contain_text("changed since you saw it (Rename warm")
    expect(second.locator("h1")).to_contain_text("first")
    click(second, "Rename")
    expect(second.get_by_label("Name", exact=True)).to_have_value("second")
    click(page, "Undo")
    click(second, "Rename")  # too late again
    expect(second.locator("dialog")).to_have_count(0)
    visit(second, "warm/2")
    click(second, "Rename")
    expect(second.get_by_label("Name", exact=True)).to_have_value("2", timeout=10_000)
    click(second, "Cancel")
    click(page, "Redo")
    assert "warm/first" in set(labels := exported(second)) and "warm/second" not in set(labels)


def test_an_answer_shows_what_it_moved_and_a_hasty_key_answers_nothing(page, swatch_model):
    before = load(swatch_model).fine_labels_["class"]
    click(page, "Questions", "link")
    page.evaluate("performance.now = () => 1e9")  # time has passed, and from now on stands still
    press(page, "n", *"said", "Enter")
    moved = (load(swatch_model).fine_labels_["class"] != before).sum() - 1
    expect(page.locator("#message")).to_contain_text(f"also moved {moved} examples")
    press(page, "1")
    assert moved > 1 and len(load(swatch_model).answers_) == 1
    click(page, "Show them")
    expect(page.locator("dialog .tile").first).to_be_visible()


def test_a_selection_holds_only_what_is_on_the_page(page, swatch_model):
    visit(page, "warm/1", "All")
    click(page, "Select all")
    hicem("move", swatch_model, *selected(page)[:3], "--to", "warm/2")
    expect(page.locator(".bar")).to_contain_text("37 examples selected")


def test_back_follows_a_renamed_group_and_a_double_click_retrains(page):
    visit(page, "warm/1", "All")
    press(page, "r", *"one", "Enter", "r", *"uno", "Enter")
    visit(page, "cold")
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_contain_text("uno")
    settle(page)
    press(page, "d", "Enter")
    retrain = page.get_by_role("button", name="Retrain")
    retrain.dispatch_event("click", {"detail": 1})
    page.get_by_role("button", name="Cancel").dispatch_event("click", {"detail": 2})
    expect(page.locator("#training")).to_contain_text("up to date")


def test_the_news_of_an_outage_ends_with_it(page):
    visit(page, "warm/1")
    press(page, "r", "x", "Enter")
    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#message")).to_contain_text("cannot be reached")
    page.unroute("**/api/**")
    expect(page.locator("body")).not_to_contain_text("cannot be reached")


@pytest.mark.parametrize("width", [390, 768, 2200])
def test_no_page_scrolls_sideways_and_all_examples_load(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    queues = [f"questions?tab={tab}" for tab in ("groups", "suspects", "unfamiliar", "audit")]
    nodes = "node?path=warm&tab=map", "node?path=warm&tab=all"
    for view in ("", *queues, "search", "predictions", "update", "model", *nodes):
        page.goto(f"{page.url.split('#')[0]}#/{view}")
        settle(page)
        assert page.evaluate(
            "[...document.querySelectorAll('html, main')].every(e => e.scrollWidth <= e.clientWidth)"
        ), view
    page.locator(".tile").nth(59).scroll_into_view_if_needed()
    expect(page.locator(".tile")).to_have_count(120)


def test_missing_photographs_and_a_stopped_server_say_what_to_do(browser, swatch_model):
    shutil.rmtree(swatch_model.parent / "photos")
    with open_workbench(swatch_model) as workbench, opened(browser, workbench.address) as page:
        expect(page.locator("#banners")).to_contain_text("--image-folder")
        workbench.close()
        expect(page.locator("#banners")).to_contain_text("start it again")


@pytest.mark.parametrize("kind", ["texts", "numbers"])
def test_a_model_from_python_opens_in_a_notebooks_frame(browser, tmp_path, kind):
    kinds = np.arange(120) % 3
    features = np.random.default_rng(0).normal(size=(120, 3)) + 9 * np.eye(3)[kinds]
    HiCEMClassifier(max_epochs=2, random_state=0).fit(features, kinds // 2).save(tmp_path / "model")
    texts = [f"<b>sentence {n}</b>" for n in range(120)] if kind == "texts" else None
    notebook = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=notebook.serve_forever, daemon=True).start()
    with (
        notebook,
        open_workbench(tmp_path / "model", features, texts=texts) as workbench,
        browser.new_page() as page,
    ):
        server = workbench.address.rsplit("/", 2)[0]
        keyless = f'<iframe id="keyless" src="{server}"></iframe>'
        (tmp_path / "index.html").write_text(workbench._repr_html_() + keyless)
        page.goto(f"http://localhost:{notebook.server_port}/")
        frame = page.frame_locator("iframe[title=Workbench]")
        frame.locator('#tree a[data-id="tree 0/1"]').click()
        expect(frame.locator(".tile").first).to_contain_text("<b>sentence" if texts else "Feature 1")
        frame.get_by_role("button", name="Drop").click()
        frame.locator("dialog").get_by_role("button", name="Drop").click()
        expect(frame.locator("#training")).to_contain_text("1 edit behind")
        expect(page.frame_locator("#keyless").locator("#tree")).to_have_count(0)
        notebook.shutdown()
