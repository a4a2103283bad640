import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import hicem.datasets.phrases as phrases_module
from hicem.datasets.base import Sizes
from hicem.datasets.phrases import CUB_PHRASE_ATTRIBUTES, load_phrases, truth_on_test, vocabulary
from hicem.datasets.shapes import shapes
from hicem.hierarchy import Concept, Hierarchy
from hicem.support.downloads import MissingData

SHAPES = shapes(Sizes(2, 2, 40))
SYNTHETIC_CUB = replace(
    SHAPES,
    name="CUB",
    class_attributes={"has_eye_color::red": np.arange(48) < 20, "has_size::small": np.arange(48) > 5},
)


def test_leaves_are_the_phrases_and_a_shared_name_is_not_scored(tmp_path):
    children = [f"child {n}" for n in range(10)]
    tree = Hierarchy([Concept("a", [*children, "twin"]), Concept("b", [], ["twin"]), "c", "d", "e"])
    dataset = replace(SHAPES, hierarchy=tree)
    phrases = load_phrases(dataset, tmp_path)
    assert phrases.label_free == phrases.post_hoc == ("c", "d", "e", *children, "twin")
    assert set(phrases.truths) == {"c", "d", "e", *children}
    assert (truth_on_test(dataset, phrases.truths["d"]) == dataset.test.concepts[:, 3]).all()
    assert (truth_on_test(dataset, phrases.truths["child 2"]) == dataset.test.bank[:, 2]).all()


def test_cub_scores_phrases_against_class_attributes(tmp_path):
    with pytest.raises(MissingData, match=r"cub_filtered\.txt is missing"):
        load_phrases(SYNTHETIC_CUB, tmp_path)
    (tmp_path / "cub_filtered.txt").write_text("a perch\nA red eye\nblue wings")
    phrases = load_phrases(SYNTHETIC_CUB, tmp_path)
    assert json.loads(json.dumps(phrases)) == [
        ["a perch", "A red eye", "blue wings"],
        ["has_eye_color::red", "has_size::small"],
        {"A red eye": "has_eye_color::red"},
    ]
    assert (truth_on_test(SYNTHETIC_CUB, "has_eye_color::red") == (SHAPES.test.labels < 20)).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lists_are_read_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "20k.txt").write_bytes(newline.join(["café ", "", " null", "café", ""]).encode(encoding))
    assert vocabulary(tmp_path) == ("café", "null")


@pytest.mark.parametrize("content", [b"", b" \n", "café".encode("cp1252"), "owl".encode("utf-16-le")])
def test_an_unreadable_list_is_named(tmp_path, content):
    (tmp_path / "20k.txt").write_bytes(content)
    with pytest.raises(ValueError, match=r"20k\.txt.*UTF-8"):
        vocabulary(tmp_path)


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    "The file that a local server sends as the vocabulary, whose right entries are owl and boat."
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    source = phrases_module._VOCABULARY._replace(
        url=f"http://127.0.0.1:{server.server_port}/served.txt",
        sha256=hashlib.sha256(b"owl\nboat").hexdigest(),
    )
    monkeypatch.setattr(phrases_module, "_VOCABULARY", source)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "served.txt"
    server.shutdown()
    server.server_close()


def test_a_download_is_kept_only_if_its_checksum_is_right(tmp_path, served_file):
    folder = tmp_path / "data"
    served_file.write_text("owl\ngoat\n")
    with pytest.raises(MissingData, match="did not send the expected file"):
        vocabulary(folder, allow_download=True)
    served_file.write_text("owl\nboat\n")
    with pytest.raises(MissingData, match="Allow downloads"):
        vocabulary(folder)
    assert vocabulary(folder, allow_download=True) == ("owl", "boat")
    served_file.unlink()
    assert vocabulary(folder) == ("owl", "boat")


def test_the_published_lists_match_their_checksums_and_table_11(real_data, monkeypatch):
    notices = []
    monkeypatch.setattr(phrases_module, "say", notices.append)
    names = (real_data("cub") / "attributes.txt").read_text().split()[1::2]
    dataset = replace(SYNTHETIC_CUB, class_attributes=dict.fromkeys(names, np.ones(48, bool)))
    phrases = load_phrases(dataset, real_data("cub_filtered.txt").parent)
    assert [len(part) for part in phrases] == [370, 312, 27] and phrases.truths == CUB_PHRASE_ATTRIBUTES
    assert len(vocabulary(real_data("20k.txt").parent)) == 20_000
    assert notices == []
