"""A synthetic study, and the real server to put it on."""

import re
import subprocess
import sys
from contextlib import contextmanager

from PIL import Image

from hicem.study.folder import write_study
from hicem.study.questions import SubConcept, make_pairs

N_IMAGES = 240
CONSENT = "A synthetic <i>consent</i> text.\n\nIts second paragraph."


def synthetic_sub_concepts(count=8, name="kind {}"):
    "Under two parents. Image `row` has the label of sub-concept `row % count`."
    return [
        SubConcept(f"secret-path/{n}", name.format(n), f"family {n % 2}", range(n, N_IMAGES, count))
        for n in range(count)
    ]


def synthetic_image(row):
    "Its width tells its row."
    return Image.new("RGB", (row + 1, 8), "teal")


def synthetic_study(folder, limit=20, name="kind {}", seed=0):
    pairs = make_pairs(synthetic_sub_concepts(name=name), N_IMAGES, per_sub_concept=4, seed=seed)
    return write_study(folder, pairs, synthetic_image, CONSENT, limit, seed)


def hidden_fields(html):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', html))


@contextmanager
def served(folder):
    "`hicem study serve` on a free port of its default host. Yields the process and its address."
    program = "from hicem.cli.main import main; main()"
    command = [sys.executable, "-c", program, "study", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            announcement = server.stdout.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+/", announcement)
            assert address, announcement
            yield server, address[0]
        finally:
            server.kill()
