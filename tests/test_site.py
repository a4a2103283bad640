"""The site's checks, on a synthetic site with one fault at a time. `make check-site` runs them on ours."""

import pytest
from check_site import browser_faults, file_faults, find_firefox, firefox_faults, search_faults, served

from hicem.paper.show.screens import find_chromium

MENU = '<nav><a href="index.html">Home</a> <a href="other.html">Other</a></nav>'
SOUND = (
    '<a href="other.html#part">a</a> <a href="./">b</a> <a href="https://example.invalid/paper">c</a>'
    '<img src="dot.svg" alt="A dot"> <code>::: $$ [a](b)</code> <p>Set $HICEM_DATA, or $HOME.</p>'
)
SLOW_SEARCH = """
<div id="quarto-search"><button>Search</button></div> <input class="aa-Input">
<div class="quarto-search-no-results">No results</div>
<script>
  const answer = () => document.querySelector(".quarto-search-no-results").outerHTML =
    ["other", "index"].map((name) => `<a class="search-result-link" href="${name}.html">A</a>`).join("");
  document.querySelector("input").oninput = () => setTimeout(answer, 500);
</script>
"""
needs_chromium = pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")


def page(body, title='<h1 class="title">Title</h1>'):
    head = '<!doctype html><link rel="icon" href="dot.svg"><link rel="stylesheet" href="style.css">'
    return f"{head}{MENU}<main>{title}{body}</main>"


def synthetic_site(root, changes):
    files = {
        "README.md": "# The `hicem` command\n[a](CONTRIBUTING.md) [b](_docs) [c](#the-hicem-command)",
        "CONTRIBUTING.md": "![a dot](_docs/dot.svg) and `[not](a link)`",
        "_docs/index.html": page(SOUND),
        "_docs/other.html": page('<p id="part">'),
        "_docs/style.css": "p { background: url('dot.svg') }",
        "_docs/dot.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>',
    }
    (root / "_docs").mkdir()
    for name, text in (files | changes).items():
        (root / name).write_text(text, "utf-8")
    return root


def test_a_sound_site_passes_and_a_missing_one_does_not(tmp_path):
    assert file_faults(tmp_path) == ["_docs holds no pages. Run make site."]
    assert file_faults(synthetic_site(tmp_path, {})) == []


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("_docs/index.html", page('<a href="other.ipynb">'), "other.ipynb, which does not exist"),
        ("_docs/index.html", page('<a href="../README.md">'), "README.md, which does not exist"),
        ("_docs/index.html", page('<a href="/other.html">'), "/other.html, which does not exist"),
        ("_docs/index.html", page('<a href="other.html#gone">'), "no such anchor"),
        ("_docs/index.html", page('<a href="#part">'), "no such anchor"),
        ("_docs/index.html", page('<img src="gone.png" alt="Gone">'), "gone.png, which does not exist"),
        ("_docs/index.html", page('<script src="//example.invalid/a.js"></script>'), "from outside"),
        ("_docs/index.html", page("<style>@import 'https://example.invalid/a';</style>"), "from outside"),
        ("_docs/style.css", "@font-face { src: url(https://example.invalid/a.woff2) }", "from outside"),
        ("_docs/style.css", '@font-face { src: url("gone.woff2") }', "does not exist"),
        ("_docs/index.html", page("", title=""), "has no title"),
        ("_docs/index.html", page("<pre>Traceback (most recent call last)</pre>"), "traceback"),
        ("_docs/index.html", page("<p>::: callout</p>"), "a div's fence"),
        ("_docs/index.html", page("<p>so $c_i$ is</p>"), "LaTeX"),
        ("_docs/index.html", page("<p>[text](other.ipynb)</p>"), "a Markdown link"),
        ("_docs/index.html", page("<p>| a | |:—-|</p>"), "a Markdown table"),
        ("_docs/index.html", page('<code class="sourceCode"><span>#| export</span></code>'), "directive"),
        ("_docs/index.html", page('<img src="dot.svg">'), "without alt text"),
        ("_docs/orphan.html", page(""), "is in no menu"),
        ("README.md", "| a |\n|---|\n| [guide](nbs/gone.ipynb) |", "gone.ipynb, which does not exist"),
        ("README.md", "[how](CONTRIBUTING.md#gone)", "no such anchor"),
        ("CONTRIBUTING.md", "![a picture](figures/gone.png)", "gone.png, which does not exist"),
    ],
    ids=lambda value: value[-24:],
)
def test_each_fault_is_named_with_its_file(tmp_path, name, text, fault):
    (found,) = file_faults(synthetic_site(tmp_path, {name: text}))
    assert found.startswith(name) and fault in found


@needs_chromium
def test_faults_that_only_a_browser_sees(tmp_path):
    with served(tmp_path) as elsewhere:
        faulty = {
            "_docs/a.html": page('<div style="width: 600px">wide</div>'),
            "_docs/b.html": page("<script>throw Error('a fit')</script>"),
            "_docs/c.html": page(f"<script>document.write('<img src={elsewhere}' + 'a.png>')</script>"),
            "_docs/d.html": page('<img src="style.css">'),
        }
        found = browser_faults(synthetic_site(tmp_path, faulty))
    assert {
        "_docs/a.html scrolls sideways at 390 px",
        "_docs/b.html throws a fit",
        "_docs/d.html has an image that cannot be shown",
    } <= set(found)
    assert any(f"{elsewhere}a.png" in fault and "Content Security Policy" in fault for fault in found)
    assert {fault.split()[0] for fault in found} == set(faulty)
    assert "_docs/a.html scrolls sideways at 1280 px" not in found


@needs_chromium
def test_a_slow_search_passes_and_one_that_finds_another_page_first_does_not(tmp_path):
    site = synthetic_site(tmp_path, {"_docs/index.html": page(SLOW_SEARCH)})
    assert search_faults(site, "part", "other.html") == []
    assert search_faults(site, "part", "index.html") == [
        "The search finds other.html first for 'part', and not index.html"
    ]


@pytest.mark.parametrize(("check", "find"), [(browser_faults, find_chromium), (firefox_faults, find_firefox)])
def test_each_browser_sees_what_is_cut_off(tmp_path, check, find):
    if not find():
        pytest.skip("this browser is not on PATH")
    framed = '<div style="overflow-x: auto">{}</div>'.format
    pages = {
        "_docs/fits.html": page(framed('<table width="900"><tr><td>on a laptop</table>')),
        "_docs/table.html": page(framed('<table width="1300"><tr><td>wide</table>')),
        "_docs/math.html": page(framed('<math display="block"><mspace width="1300px"/><mi>x</mi></math>')),
        "_docs/phone.html": page('<div style="width: 400px">wide</div>'),
    }
    assert [fault.removesuffix(", in Firefox") for fault in check(synthetic_site(tmp_path, pages))] == [
        "_docs/math.html cuts off an equation at 1280 px: x",
        "_docs/phone.html scrolls sideways at 390 px",
        "_docs/table.html cuts off a table at 1280 px: wide",
    ]
