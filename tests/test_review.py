"The review page of a model whose classes are its concepts."

import shlex

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright
from test_commands import hicem

from hicem import load
from hicem.paper.show.screens import find_chromium


def test_its_command_names_the_folder_and_no_class_is_repeated(swatch_model):
    hicem("review", folder := swatch_model.rename(swatch_model.with_name("Ann's <model>")))
    page = BeautifulSoup((folder / "review.html").read_bytes(), "html.parser")
    assert shlex.split(page.code.text) == ["hicem", "workbench", str(folder)]
    assert page.find(id="c2").text.count("warm") == 1


@pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")
@pytest.mark.parametrize("width", [1280, 390])
def test_a_picture_is_enlarged_and_put_back_by_mouse_and_by_key(swatch_model, width):
    hicem("review", swatch_model)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium()) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto((swatch_model / "review.html").as_uri())
        (picture := page.locator("img").nth(3)).scroll_into_view_if_needed()
        small = picture.bounding_box()
        for toggle in (picture.click, lambda: page.keyboard.press("Space")):
            toggle()
            assert picture.bounding_box() == {"x": 0, "y": 0, "width": width, "height": 800}
            toggle()
            assert picture.bounding_box() == small


def test_a_picture_is_captioned_with_the_class_that_an_answer_gave_it(swatch_model):
    model = load(swatch_model)
    model.move([0], "warm/odd").save(swatch_model)
    hicem("review", swatch_model)
    assert 'title="blue0.png: warm"' in (swatch_model / "review.html").read_text("utf-8")
