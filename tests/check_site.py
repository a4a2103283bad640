"""Fail unless the built site in _docs, README.md and CONTRIBUTING.md are whole and self-contained."""

import json
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from playwright.sync_api import Page, sync_playwright
from playwright.sync_api import TimeoutError as BrowserTimeoutError

from hicem.paper.show.screens import find_chromium
from hicem.support.progress import progress

WIDTHS = 1280, 390
LAYOUT = Path(__file__).with_name("layout_faults.js").read_text("utf-8")
MENUS = "nav a[href], .modules a[href]"  # the list of modules is the menu of the plumbing
CSS_ADDRESS = re.compile(r"""(?:url\(\s*|@import\s+(?=["']))(?:"([^"]*)"|'([^']*)'|([^)\s]*))""")
UNRENDERED = {
    "a cell directive": r"(?m)^#\|",
    "a div's fence": r":::",
    "LaTeX": r"\$\$|\\(?:frac|sum|text|operatorname|mathbf|begin)\b|\$[^$\s]*[_^][^$\s]*\$",
    "a Markdown link": r"\]\(\S+\)",
    "a Markdown table": r"\|\s*:?[-—–]{2,}",
}


@cache
def parsed(path: Path) -> BeautifulSoup:
    "A page, or a Markdown file with the anchors that GitHub gives its headings."
    text = path.read_text("utf-8")
    if path.suffix != ".md":
        return BeautifulSoup(text, "html.parser")
    document = BeautifulSoup(MarkdownIt().enable("table").render(text), "html.parser")
    for heading in document.find_all(re.compile(r"^h[1-6]$")):
        heading["id"] = re.sub(r"[^\w\- ]", "", heading.get_text().lower()).replace(" ", "-")
    return document


@cache
def anchors(path: Path) -> set[str]:
    return {tag["id"] for tag in parsed(path).find_all(id=True)}


def addresses(path: Path) -> Iterator[tuple[str, bool]]:
    "Each address in a file, and whether the browser fetches it unasked."
    if path.suffix == ".css":
        styles = path.read_text("utf-8")
    else:
        tags = parsed(path).find_all(True)
        yield from (
            (tag[key], tag.name != "a") for tag in tags for key in ("href", "src") if key in tag.attrs
        )
        styles = "\n".join(tag.get_text() if tag.name == "style" else tag.get("style", "") for tag in tags)
    yield from (("".join(groups), True) for groups in CSS_ADDRESS.findall(styles))


def link_faults(path: Path, root: Path) -> Iterator[str]:
    for address, fetched in dict.fromkeys(addresses(path)):
        parts = urlsplit(address)
        if parts.scheme or parts.netloc:
            if fetched and parts.scheme != "data":
                yield f"loads {address} from outside"
            continue
        target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
        if target.is_dir() and path.suffix == ".html":
            target /= "index.html"
        # GitHub Pages serves the site from a subfolder, so "/x" is outside it too.
        if not (target.is_relative_to(root) and target.exists()):
            yield f"links to {address}, which does not exist"
        elif target.suffix in (".html", ".md") and unquote(parts.fragment) not in {"", *anchors(target)}:
            yield f"links to {address}, which has no such anchor"


def text_faults(path: Path) -> Iterator[str]:
    main = parsed(path).find("main")
    if not (main and main.select("h1.title")):
        yield "has no title"
        return
    if main.select(".cell-output-error") or "Traceback (most recent call last)" in main.get_text():
        yield "shows a traceback"
    prose = "\n".join(
        s for s in main.strings if not s.find_parent(["code", "pre", "math", "style", "script"])
    )
    for name, pattern in UNRENDERED.items():
        if found := re.search(pattern, prose):
            yield f"shows {name} as text: {found[0]}"
    if any(re.match(r"#\|", line.get_text()) for line in main.select("code.sourceCode > span")):
        yield "shows a cell directive as code"
    if any(
        not image.get("alt")
        for image in main.select("img:not(table img)")
        if image.get("role") != "presentation"
    ):
        yield "has a figure without alt text"


def file_faults(root: Path) -> list[str]:
    "What can be found without a browser, one line for each fault."
    root, site = root.resolve(), root.resolve() / "_docs"
    pages = sorted(site.rglob("*.html"))
    if not pages:
        return ["_docs holds no pages. Run make site."]
    faults = [(path, fault) for path in [*pages, *site.rglob("*.css")] for fault in link_faults(path, site)]
    faults += [(path, fault) for path in sorted(root.glob("*.md")) for fault in link_faults(path, root)]
    faults += [(page, fault) for page in pages for fault in text_faults(page)]
    menus = {(page.parent, link["href"]) for page in pages for link in parsed(page).select(MENUS)}
    listed = {(folder / address).resolve() for folder, address in menus}
    faults += [(page, "is in no menu. Add it to _quarto.yml") for page in pages if page not in listed]
    return [f"{path.relative_to(root).as_posix()} {fault}" for path, fault in faults]


REPORTS: SimpleQueue[list[str]] = SimpleQueue()  # what a page posts


class Handler(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        # The browser then refuses every request to another origin, and logs an error.
        self.send_header("Content-Security-Policy", "default-src 'self' data: 'unsafe-inline' 'unsafe-eval'")
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def do_POST(self) -> None:
        REPORTS.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        "Leave the requests unlogged."


@contextmanager
def served(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def watched_tab(faults: list[str]) -> Iterator[Page]:
    "A tab that adds whatever goes wrong in it to `faults`."
    if not (chromium := find_chromium()):
        sys.exit("Checking the site needs chromium on PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page()
        tab.set_default_timeout(120_000)  # a busy machine is no fault
        tab.on("pageerror", lambda error: faults.append(f"throws {error.message}"))
        tab.on("console", lambda line: faults.append(f"logs {line.text}") if line.type == "error" else None)
        yield tab


def screen_faults(tab: Page) -> Iterator[str]:
    for width in WIDTHS:
        tab.set_viewport_size({"width": width, "height": 800})
        yield from tab.evaluate(f"() => {{ {LAYOUT}; return layoutFaults(window) }}")
    if tab.evaluate("[...document.images].some(image => image.complete && !image.naturalWidth)"):
        yield "has an image that cannot be shown"


def browser_faults(root: Path) -> list[str]:
    "What goes wrong when each page is opened in Chromium."
    faults, seen = [], []
    pages = [path.relative_to(root).as_posix() for path in sorted((root / "_docs").rglob("*.html"))]
    with served(root) as address, watched_tab(seen) as tab:
        for page in progress(pages, "Opening the pages", unit="page"):
            tab.goto(address + page)
            seen += screen_faults(tab)
            faults += [f"{page} {fault}" for fault in seen]
            seen.clear()
    return faults


IN_FRAMES = """<!doctype html><iframe height="800" style="border: 0"></iframe><script>
%s
(async () => {
  const [frame, faults] = [document.querySelector("iframe"), []];
  for (const page of %s) {
    await new Promise((loaded) => Object.assign(frame, { onload: loaded, src: `../${page}` }));
    for (frame.width of %s) {
      frame.offsetWidth;
      faults.push(...(await layoutFaults(frame.contentWindow)).map((fault) => `${page} ${fault}`));
    }
  }
  return faults;
})().catch((error) => [`The check throws ${error}`])
  .then((faults) => fetch("/", { method: "POST", body: JSON.stringify(faults) }));
</script>"""


def find_firefox() -> str | None:
    return shutil.which("firefox") or shutil.which("firefox-esr")


def firefox_faults(root: Path) -> list[str]:
    "The faults of layout in Firefox. Playwright drives only its own build, so a page does the measuring."
    if not (firefox := find_firefox()):
        sys.exit("Checking the site needs firefox on PATH.")
    pages = [path.relative_to(root).as_posix() for path in sorted((root / "_docs").rglob("*.html"))]
    with (
        served(root) as address,
        TemporaryDirectory(dir=root, prefix=".firefox-", ignore_cleanup_errors=True) as profile,
    ):
        Path(profile, "check.html").write_text(IN_FRAMES % (LAYOUT, json.dumps(pages), [*WIDTHS]), "utf-8")
        command = [firefox, "--headless", "--profile", profile, f"{address}{Path(profile).name}/check.html"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as browser:
            try:
                return [f"{fault}, in Firefox" for fault in REPORTS.get(timeout=120 + 10 * len(pages))]
            finally:
                browser.terminate()


ANCHORS = (
    "results/verdicts.html#the-user-study",
    "guides/fine_labels.html#reference",
    "reference.html#HiCEMClassifier.fit",
)
UNDER_THE_BAR = """async () => {
  await document.fonts.ready;
  await new Promise((settled) => setTimeout(settled, 1000));
  const [target, bar] = [":target", "#quarto-header"].map((selector) => document.querySelector(selector));
  const heading = target.querySelector("h2, h3") ?? target;
  return heading.getBoundingClientRect().top < bar.getBoundingClientRect().bottom;
}"""


def anchor_faults(root: Path) -> list[str]:
    "Where a link from another page lands with its heading under the top bar."
    faults = []
    with served(root) as address, watched_tab(faults) as tab:
        for width in WIDTHS:
            tab.set_viewport_size({"width": width, "height": 800})
            for anchor in ANCHORS:
                tab.goto(f"{address}_docs/{anchor}")
                faults += [f"{anchor} lands under the bar at {width} px"] * tab.evaluate(UNDER_THE_BAR)
    return faults


SEARCHES = {"TURTLE": "cluster_"} | {
    name: f"#HiCEMClassifier.{name}" for name in ("fit", "predict_fine", "explain")
}


def search_faults(root: Path, words: str, page: str, seconds: float = 120) -> list[str]:
    "Whether typing `words` into the site's search has `page` as its first hit within `seconds`."
    faults = []
    with served(root) as address, watched_tab(faults) as tab:
        tab.goto(f"{address}_docs/index.html")
        tab.locator("#quarto-search button").click()
        tab.locator(".aa-Input").fill(words)
        # Quarto also says "No results" while its index loads, so only a link is an answer.
        try:
            first = tab.locator(".search-result-link").first.get_attribute("href", timeout=1000 * seconds)
        except BrowserTimeoutError:
            first = "nothing"
        if page not in first:
            faults.append(f"finds {first} first for {words!r}, and not {page}")
    return [f"The search {fault}" for fault in faults]


if __name__ == "__main__":
    project = Path(__file__).resolve().parents[1]
    if not (found := file_faults(project)):
        with ThreadPoolExecutor(1) as beside:
            in_firefox = beside.submit(firefox_faults, project)
            found = [fault for search in SEARCHES.items() for fault in search_faults(project, *search)]
            found += anchor_faults(project) + browser_faults(project) + in_firefox.result()
    if found:
        sys.exit("\n".join(found))
    print(f"The site's {len([*project.glob('_docs/**/*.html')])} pages are whole and self-contained.")
