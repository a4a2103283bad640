"""OpenAI's own weights, where they are already downloaded. Nothing is fetched."""

from dataclasses import replace
from functools import cache

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from hicem import ImageEncoder
from hicem.backbones.base import weights_file
from hicem.backbones.clip import CLIP_REPOSITORIES, clip
from hicem.support.downloads import MissingData


@pytest.mark.parametrize("model", CLIP_REPOSITORIES)
def test_clip_gives_open_clips_features_and_tells_colours_apart(model):
    try:
        ours = clip(model, allow_download=False)
    except MissingData:
        pytest.skip(f"CLIP {model} is not downloaded")
    weights = weights_file(CLIP_REPOSITORIES[model], "open_clip_model.safetensors", allow_download=False)
    architecture = model.replace("/", "-") + "-quickgelu"
    theirs, _, prepare = open_clip.create_model_and_transforms(architecture, pretrained=str(weights))
    colours = ["red", "blue"]
    images = [Image.new("RGB", (300, 200), colour) for colour in colours]

    ours = replace(ours, build=cache(ours.build))
    features, fast = (
        ImageEncoder(ours, cache=False, device="cpu", exact=exact).transform(images)
        for exact in (True, False)
    )
    assert torch.cosine_similarity(torch.tensor(fast), torch.tensor(features)).min() >= 0.995
    texts = ours.encode_text(colours, device="cpu")
    with torch.no_grad():
        expected = theirs.eval().encode_image(torch.stack([*map(prepare, images)]))
        np.testing.assert_allclose(features, expected, atol=1e-3)
        expected = theirs.encode_text(open_clip.tokenize(colours), normalize=True)
        np.testing.assert_allclose(texts, expected, atol=1e-5)
    assert (features @ texts.T).argmax(1).tolist() == [0, 1]
