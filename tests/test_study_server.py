"""The real server on loopback: under 50 synthetic clients, and in a real browser."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from synthetic_study import hidden_fields, served, synthetic_study

from hicem.paper.show import screens
from hicem.study.questions import IMAGE
from hicem.study.store import Store, new_id

CLIENTS, QUESTIONS = 50, 6


class SyntheticClient:
    "Sends every form twice at once, and notes what the server acknowledged."

    def __init__(self, seed):
        self.choices = np.random.default_rng(seed).choice(["yes", "no", "not_sure"], QUESTIONS).tolist()
        self.id, self.cookie, self.token, self.acknowledged = None, "", None, 0

    def send(self, address, page, form=None):
        connection = HTTPConnection(urlsplit(address).netloc, timeout=60)
        headers = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"}
        connection.request("POST" if form else "GET", f"/{page}", form and urlencode(form), headers)
        return connection

    def fields(self, address, page):
        with closing(self.send(address, page)) as connection:
            return hidden_fields(connection.getresponse().read().decode())

    def submit_twice(self, address, page, form):
        with closing(self.send(address, page, form)) as one, closing(self.send(address, page, form)) as two:
            for connection in (one, two):
                response = connection.getresponse()
                assert response.status == 303
                yield response

    def join(self, address):
        self.id = self.fields(address, "")["id"]
        for response in self.submit_twice(address, "consent", {"id": self.id, "agree": "yes"}):
            self.cookie = response.headers["Set-Cookie"].partition(";")[0]
        self.token = self.fields(address, "question")["token"]

    def answer_the_rest(self, address, on_acknowledgement=lambda: None):
        "Whether it reached the end. It begins by repeating whatever was not acknowledged."
        try:
            for position in range(self.acknowledged + 1, QUESTIONS + 1):
                form = {"token": self.token, "position": position, "answer": self.choices[position - 1]}
                for _ in self.submit_twice(address, "answer", form):
                    self.acknowledged = position
                    on_acknowledgement()
        except (OSError, HTTPException):
            return False
        return True


def stored_answers(study, client):
    return [entry.answer for entry in Store(study).entries(client.id) if entry.answer]


def test_every_acknowledged_answer_is_stored_once_despite_a_kill(tmp_path):
    study, clients = synthetic_study(tmp_path, QUESTIONS), [SyntheticClient(n) for n in range(CLIENTS)]
    together = threading.Barrier(CLIENTS)

    def kill_midway():
        if sum(client.acknowledged for client in clients) >= CLIENTS * QUESTIONS // 3:
            server.kill()

    def take_part(client):
        together.wait(60)
        client.join(address)
        together.wait(60)
        return client.answer_the_rest(address, kill_midway)

    with ThreadPoolExecutor(CLIENTS) as pool:
        with served(tmp_path) as (server, address):
            finished = list(pool.map(take_part, clients))
            assert server.wait(60) != 0 and sum(finished) < CLIENTS / 2
            assert server.stdout.read() == "Only this computer can reach it.\n"  # no log, so no addresses
        for client in clients:
            stored = stored_answers(study, client)
            assert stored == client.choices[: len(stored)] and len(stored) - client.acknowledged in (0, 1)
        with served(tmp_path) as (server, address):
            assert all(pool.map(lambda client: client.answer_the_rest(address), clients))
    assert [stored_answers(study, client) for client in clients] == [client.choices for client in clients]
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT count(*) FROM participants").fetchone() == (CLIENTS,)
        assert database.execute("SELECT count(*) FROM questions").fetchone() == (CLIENTS * QUESTIONS,)


needs_chromium = pytest.mark.skipif(not screens.find_chromium(), reason="there is no chromium on PATH")


def press(page, *keys):
    "The last key leads to a new page."
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def tap(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    with page.expect_navigation():
        page.get_by_text(name, exact=True).tap()


def check_question(page, entry):
    question = entry.question
    expect(page).to_have_title(f"Question {entry.position} of 12")
    if question.kind == IMAGE:
        expect(page.locator("h1")).to_have_text(f"Does this image show “{question.name}”?")
        expect(page.locator("img")).to_have_js_property("naturalWidth", question.image + 1)
    else:
        expect(page.locator("h1")).to_have_text(f"Is “{question.name}” an example of “{question.parent}”?")
    expect(page.get_by_role("button", name="Not sure")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Not sure")).to_be_enabled()


def begin_by_keyboard(page, address, store):
    page.goto(address)
    expect(page.locator("p").first).to_have_text("A synthetic <i>consent</i> text.")
    page.get_by_role("button", name="Start").press("Enter")
    expect(page).to_have_title("Take part in a study")  # the box is not ticked
    page.reload()
    press(page, "Tab", "Space", "Tab", "Enter")
    person = page.locator("#participant-id").inner_text()
    entries = store.entries(person)
    press(page, "Tab", "Enter")
    for entry, keys in zip(entries, (["1"], ["Tab", "Tab", "Enter"], ["3"]), strict=False):
        check_question(page, entry)
        press(page, *keys)
    page.reload()
    check_question(page, entries[3])
    page.keyboard.down("Control")
    page.keyboard.press("2")
    page.keyboard.up("Control")
    page.get_by_role("link", name="Stop or withdraw").press("Enter")
    page.get_by_label("I have written down my id").press("Space")
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page).to_have_title("Take part in a study")
    page.go_back()
    expect(page).to_have_title("Take part in a study")  # the id is not left on view
    return person


def finish_on_a_phone(page, address, person, entries):
    page.goto(address)
    tap(page, "I already have an id: resume or withdraw")
    page.get_by_label("Your id").fill(person[:-1])
    tap(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("no such id")
    page.get_by_label("Your id").fill(person.lower().replace("-", " "))
    tap(page, "Continue")
    tap(page, "Continue the questions")
    for entry in entries[3:]:
        check_question(page, entry)
        with page.expect_navigation():
            page.get_by_role("button", name="No", exact=True).tap()
    page.get_by_role("button", name="Sign out").tap()  # as a second tap on the last answer might
    page.reload()
    expect(page.locator("main")).to_contain_text("You have answered 12 of 12")
    expect(page.locator("#participant-id")).to_have_text(person)


@needs_chromium
def test_consent_answers_reload_resumption_and_withdrawal_in_chromium(tmp_path):
    expect.set_options(timeout=30_000)  # a busy machine is no fault
    store = Store(synthetic_study(tmp_path, limit=12, name="<b>{}</b> & {{{{7*7}}}}"))
    with (
        served(tmp_path) as (_, address),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=screens.find_chromium()) as browser,
    ):
        desktop = browser.new_page()
        phone = browser.new_page(viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
        requested = []
        for page in (desktop, phone):
            page.on("request", lambda request: requested.append(request.url))
        person = begin_by_keyboard(desktop, address, store)
        assert [entry.answer for entry in store.answered()] == ["yes", "no", "not_sure"]
        finish_on_a_phone(phone, address, person, store.entries(person))
        assert [entry.answer for entry in store.answered()] == ["yes", "no", "not_sure", *["no"] * 9]
        tap(phone, "Withdraw and delete my answers")
        assert len(store.answered()) == 12
        tap(phone, "Delete my answers")
        expect(phone.locator("h1")).to_have_text("You have withdrawn")
    assert store.answered() == store.entries(person) == []
    assert [url for url in requested if person in url or not url.startswith(address)] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    "A study's store and its address."
    study = synthetic_study(tmp_path_factory.mktemp("synthetic"), name="a rather long name {}")
    with screens._served(study) as address:
        yield Store(study), address


@pytest.fixture
def sideways(site):
    "A phone held sideways, whose clock stands still, and the answers given on it. An image question is next."
    (store, address), person = site, new_id()
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=screens.find_chromium()) as browser,
    ):
        page = browser.new_page(viewport={"width": 568, "height": 280}, is_mobile=True, has_touch=True)
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.request.post(f"{address}consent", form={"id": person, "agree": "yes"})
        first = next(entry.position for entry in store.entries(person) if entry.question.kind == IMAGE)
        for position in range(1, first):
            store.record(person, position, "not_sure")
        yield page, lambda: [entry.answer for entry in store.entries(person)[first - 1 :] if entry.answer]


def tap_yes(page):
    box = page.get_by_role("button", name="Yes").bounding_box()
    page.touchscreen.tap(box["x"] + 20, box["y"] + 20)


@needs_chromium
def test_a_double_tap_or_a_held_key_answers_one_question(site, sideways):
    page, answers = sideways
    page.goto(f"{site[1]}question")
    for act in (lambda: tap_yes(page), lambda: page.keyboard.press("1")):
        page.clock.run_for(700)
        with page.expect_navigation():
            act()
        for gap in (250, 450, 450, 350):
            page.clock.run_for(gap)
            act()
    page.clock.run_for(700)
    press(page, "2")
    assert answers() == ["yes", "yes", "no"]


@needs_chromium
def test_a_question_waits_for_its_picture_and_fits_beside_it_on_a_phone_held_sideways(site, sideways):
    page, answers = sideways
    page.route("**/image/*", lambda route: route.abort(), times=1)
    page.goto(f"{site[1]}question")
    for act in (lambda: tap_yes(page), lambda: page.keyboard.press("1")):
        page.clock.run_for(5000)
        act()
    expect(page.get_by_role("alert")).to_contain_text("did not load")
    tap(page, "Try again")
    for part in ("h1", "img", ".answers"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    page.clock.run_for(700)
    press(page, "2")
    assert answers() == ["no"]


@needs_chromium
def test_locked_answers_say_why_while_the_picture_loads(site, sideways):
    page, held = sideways[0], []
    page.route("**/image/*", lambda route: held.append(route), times=1)
    with page.expect_request("**/image/*"):
        page.goto(f"{site[1]}question", wait_until="domcontentloaded")
    expect(page.get_by_role("status")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Yes")).to_be_disabled()
    place = page.locator(".answers").bounding_box()
    held[0].continue_()
    expect(page.get_by_role("status")).to_have_count(0)
    assert page.locator(".answers").bounding_box() == place


@needs_chromium
def test_the_figures_can_be_taken_again_without_inventing_answers(tmp_path, monkeypatch):
    recorded = []
    monkeypatch.setattr(Store, "record", lambda *arguments: recorded.append(arguments))
    screens.take_screenshots(tmp_path)
    assert recorded == []
    words, image = (Image.open(tmp_path / f"figure_{number}.png") for number in (10, 11))
    assert words.width == image.width == 1408 and image.height > words.height + 500
    assert len(list(tmp_path.glob("figure_1[01].pdf"))) == 2


def test_the_figures_are_reproduced_without_chromium(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="need chromium on PATH"):
        screens.take_screenshots(tmp_path)
    assert screens.published_screen(11, str(tmp_path)) == (tmp_path / "figure_11.png").read_bytes()
    assert (tmp_path / "figure_11.pdf").read_bytes().startswith(b"%PDF")
