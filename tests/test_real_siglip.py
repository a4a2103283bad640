"""Google's own weights, where they are already downloaded. Nothing is fetched."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from hicem import ImageEncoder
from hicem.backbones import base
from hicem.backbones.siglip import siglip
from hicem.support.downloads import MissingData

CAPTIONS = ["A red circle", "a blue_square"]


def drawings():
    circle, square = (Image.new("RGB", (300, 260), "white") for _ in range(2))
    ImageDraw.Draw(circle).ellipse((60, 40, 240, 220), fill="red")
    ImageDraw.Draw(square).rectangle((60, 40, 240, 220), fill="blue")
    return [circle, square]


def test_siglip_pairs_drawings_with_their_captions_in_every_precision(monkeypatch):
    try:
        model = siglip(allow_download=False)
    except MissingData:
        pytest.skip("SigLIP is not downloaded")
    features = []
    for precision in (torch.float32, torch.bfloat16, torch.int16):
        monkeypatch.setattr(base, "fastest_on_this_cpu", lambda answer=precision: answer)
        images = drawings()[: 2 if precision == torch.float32 else 1]  # bfloat16 is slow where it is emulated
        features.append(ImageEncoder(model, cache=False, device="cpu").transform(images))
    monkeypatch.undo()
    single, *halves = features
    assert (single @ model.encode_text(CAPTIONS, device="cpu").T).argmax(1).tolist() == [0, 1]
    for half in halves:
        assert not np.array_equal(single[0], half[0])
        assert torch.cosine_similarity(torch.tensor(single[:1]), torch.tensor(half)) > 0.995
