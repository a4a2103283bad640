"Fitted folders for the workbench's tests, and a server in a process of its own."

import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from PIL import Image
from test_commands import hicem

from hicem import load
from hicem.inputs.source import training_images

COLOURS = {"red": (220, 30, 30), "yellow": (230, 200, 30), "green": (30, 190, 60), "blue": (30, 60, 200)}
CLASSES = {"red": "warm", "yellow": "warm", "green": "warm", "blue": "cold"}
TRAINING, HELD_BACK = 40, 3  # of each colour
AWKWARD = '<img src=x onerror="document.title=1">/../=1+1'


def fit_swatches(folder):
    "Writes `folder`/photos and `folder`/model."
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(TRAINING + HELD_BACK):
            path = folder / "photos" / ("train" if number < TRAINING else "test") / CLASSES[name]
            path.mkdir(parents=True, exist_ok=True)
            pixels = rng.normal(colour, 6, (12, 12, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(path / f"{name}{number}.png")
    quick = "--backbone", "pixels", "--max-epochs", "8", "--no-names", "--children", "warm=3"
    hicem("fit", folder / "photos", *quick, "--out", folder / "model")


def add_swatches(folder, colour, count, start=100):
    "Writes more pictures of a colour, unlike any with another `start`."
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(start, start + count):
        pixels = np.random.default_rng(number).normal(COLOURS[colour], 6, (12, 12, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{colour}{number}.png")


def colours(names):
    return np.array([re.search(r"([a-z]+)\d+\.png", name)[1] for name in names])


def path_of(folder, colour):
    "The group that holds most of a colour."
    model = load(folder)
    return model.fine_labels_["class"][colours(map(str, training_images(model))) == colour].mode()[0]


def same_model(first, second, features):
    "Whether two models have one tree, the same labels and answers, and the same predictions."
    return (
        first.hierarchy_ == second.hierarchy_
        and first.training_concepts_.equals(second.training_concepts_)
        and first.answers_.equals(second.answers_)
        and first.predict_concepts(features).equals(second.predict_concepts(features))
    )


@contextmanager
def served(folder, *options, prelude=""):
    "`hicem workbench` on a free port, after any `prelude` of Python. Yields the process and its address."
    program = f"{prelude}\nfrom hicem.cli.main import main; main()"
    command = [sys.executable, "-c", program, "workbench", str(folder), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/\w+/", announcement := server.stdout.readline())
            assert address, announcement + server.stdout.read()
            yield server, address[0]
        finally:
            server.kill()
