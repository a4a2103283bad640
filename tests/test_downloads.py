import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from hicem.datasets import mnist_add
from hicem.support.downloads import MissingData, data_folder, download

SYNTHETIC_FILE = np.random.default_rng(0).bytes(50_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, requested = self.server, self.headers.get("Range")
        server.ranges.append(requested)
        content = server.files.get(self.path[1:])
        start = int(requested.removeprefix("bytes=").rstrip("-")) if requested and server.resumes else 0
        if content is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.hang_up_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}/", {"file": SYNTHETIC_FILE}
        server.ranges, server.resumes, server.hang_up_at = [], True, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def target(tmp_path):
    return tmp_path / "data" / "file.bin"


@pytest.fixture
def fetch(server, target):
    def check(path):
        if path.read_bytes() != SYNTHETIC_FILE:
            raise ValueError("wrong contents")

    return lambda: download(f"{server.url}file", target, check).read_bytes()


def leave_partial(target, content):
    target.parent.mkdir()
    target.with_name("file.bin.part").write_bytes(content)


def test_a_file_is_fetched_once_however_many_ask(server, fetch):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: fetch(), range(8))) == [SYNTHETIC_FILE] * 8
    assert server.ranges == [None]


@pytest.mark.parametrize("resumes", [True, False], ids=["server resumes", "server starts over"])
def test_a_broken_download_is_continued(server, fetch, target, resumes):
    server.hang_up_at, server.resumes = 20_000, resumes
    with pytest.raises(MissingData, match="closed early"):
        fetch()
    assert not target.exists()
    server.hang_up_at = None
    assert fetch() == SYNTHETIC_FILE and server.ranges == [None, "bytes=20000-"]


def test_a_download_stopped_after_its_last_byte_is_accepted(server, fetch, target):
    leave_partial(target, SYNTHETIC_FILE)
    assert fetch() == SYNTHETIC_FILE and server.ranges == ["bytes=50000-"]


@pytest.mark.parametrize("length", [100, 60_000])
def test_a_damaged_partial_file_is_fetched_afresh(server, fetch, target, length):
    leave_partial(target, bytes(length))
    assert fetch() == SYNTHETIC_FILE and server.ranges == [f"bytes={length}-", None]


def test_wrong_contents_are_discarded(server, fetch, target):
    server.files["file"] = b"<html>Please sign in</html>"
    with pytest.raises(MissingData, match=r"did not send the expected file.*file\.bin"):
        fetch()
    assert not list(target.parent.glob("file*"))
    server.files["file"] = SYNTHETIC_FILE
    assert fetch() == SYNTHETIC_FILE and server.ranges == [None, None]


def test_an_error_names_the_address_the_cause_and_the_remedy(server, fetch):
    server.files.clear()
    with pytest.raises(MissingData, match=rf"{server.url}file.*404.*save it as .*file\.bin"):
        fetch()


def test_the_data_folder_is_the_argument_or_else_the_environments(tmp_path, monkeypatch):
    monkeypatch.setenv("HICEM_DATA", str(tmp_path))
    assert data_folder() == tmp_path and data_folder(tmp_path / "other") == tmp_path / "other"


@pytest.fixture
def synthetic_mnist(server, monkeypatch):
    "Serve four small IDX files in place of the official ones, and return their contents."
    rng, files = np.random.default_rng(0), {}
    for part, size in [("train", 50), ("t10k", 20)]:
        files[f"{part}-images-idx3-ubyte"] = bytes(16) + rng.bytes(size * 28 * 28)
        files[f"{part}-labels-idx1-ubyte"] = bytes(8) + bytes(n % 10 for n in range(size))
    server.files = {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    monkeypatch.setattr(mnist_add, "MNIST_URL", server.url)
    monkeypatch.setattr(
        mnist_add, "MNIST_SHA256", {n: hashlib.sha256(c).hexdigest() for n, c in files.items()}
    )
    return files


def test_mnist_is_downloaded_only_when_allowed(server, synthetic_mnist, tmp_path):
    with pytest.raises(MissingData, match=r"train-images-idx3-ubyte\.gz is missing"):
        mnist_add.official_digits(tmp_path)
    assert not server.ranges
    train, validation, test = mnist_add.official_digits(tmp_path, allow_download=True).splits
    assert len(train.values) + len(validation.values) == 35 and test.values.tolist() == [*range(7)] * 2
    assert test.pixels[0].tobytes() == synthetic_mnist["t10k-images-idx3-ubyte"][16 : 16 + 28 * 28]


def test_unpacked_mnist_is_read_and_a_damaged_copy_named(synthetic_mnist, tmp_path):
    for name, content in synthetic_mnist.items():
        (tmp_path / name).write_bytes(content)
    assert len(mnist_add.official_digits(tmp_path).splits[2].values) == 14
    for damaged in (gzip.compress(content)[:-9], gzip.compress(content[:-1]), b""):
        (tmp_path / f"{name}.gz").write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"{name}\.gz is damaged"):
            mnist_add.official_digits(tmp_path)
