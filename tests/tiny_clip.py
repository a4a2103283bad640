"""Tiny synthetic stand-ins for CLIP and DINOv2, saved where the real models would be found.

The CLIP is trained once per process, on captioned SHAPES scenes. It knows `CAPTIONS` and no other words.
"""

import json
from functools import cache
from itertools import permutations, product

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from hicem.backbones.base import Preprocessing
from hicem.backbones.clip import CLIP_REPOSITORIES
from hicem.datasets.shapes import draw_scene
from hicem.support.runtime import seeded

SHAPES, COLOURS = ("square", "circle", "triangle", "hexagon"), ("red", "green", "blue", "purple")
_SCENES = [(shape, *colours) for shape, colours in product(SHAPES, permutations(COLOURS, 2))]
_SIZE, _WIDTH, _CONTEXT, _STEPS = 24, 48, 8, 700


def _captions(shape, colour, background):
    "A bare colour is the shape's."
    return [shape, colour, f"shape is a {shape}", f"shape is {colour}", f"background is {background}"]


CAPTIONS = sorted({caption for scene in _SCENES for caption in _captions(*scene)})


def _config(embed_dim=_WIDTH, vocab_size=49408):
    return {
        "embed_dim": embed_dim,
        "quick_gelu": True,
        "vision_cfg": {
            "image_size": _SIZE,
            "patch_size": _SIZE,
            "width": _WIDTH,
            "head_width": 16,
            "layers": 1,
        },
        "text_cfg": {
            "context_length": _CONTEXT,
            "vocab_size": vocab_size,
            "width": 32,
            "heads": 2,
            "layers": 1,
        },
    }


def _captioned_images():
    rng, scenes = np.random.default_rng(0), _SCENES * 5
    prepare = Preprocessing(
        _SIZE, _SIZE, mean=open_clip.OPENAI_DATASET_MEAN, std=open_clip.OPENAI_DATASET_STD
    )
    pixels = np.stack([prepare.pixels(draw_scene(*scene, rng)) for scene in scenes])
    truth = [[caption in _captions(*scene) for caption in CAPTIONS] for scene in scenes]
    return prepare.normalise(torch.from_numpy(pixels)), torch.tensor(truth, dtype=torch.float32)


@cache
def _trained_weights():
    images, truth = _captioned_images()
    # Updating all 49,408 token embeddings would take most of the time, so train on those in use.
    used, tokens = open_clip.tokenize(CAPTIONS, _CONTEXT).unique(return_inverse=True)
    with seeded(0):
        model = open_clip.CLIP(**_config(vocab_size=len(used)))
        optimiser = torch.optim.Adam(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=_STEPS)
        for _ in range(_STEPS):
            rows = torch.randperm(len(images))[:48]
            noisy = images[rows] + 0.2 * torch.randn_like(images[rows])
            texts = model.encode_text(tokens, normalize=True)
            cosines = model.encode_image(noisy, normalize=True) @ texts.T
            # An image has several true captions, so each pair is judged alone.
            loss = F.binary_cross_entropy_with_logits(15 * (cosines - 0.15), truth[rows])
            # Shapes are learned after colours; until then, their captions must be kept from merging.
            overlap = F.mse_loss(texts @ texts.T, torch.eye(len(texts)))
            optimiser.zero_grad()
            (loss + 5 * overlap).backward()
            optimiser.step()
            schedule.step()
        embeddings = 0.02 * torch.randn(49408, 32)
    embeddings[used] = model.token_embedding.weight.detach()
    return model.state_dict() | {"token_embedding.weight": embeddings}


def write_tiny_clip(models_folder, model="ViT-L/14"):
    "Save the trained CLIP as `model`. ViT-B/16 gets wider embeddings, so that mixing up the two fails."
    weights, extra = dict(_trained_weights()), 8 * (model == "ViT-B/16")
    for name in ("visual.proj", "text_projection"):
        weights[name] = F.pad(weights[name], (0, extra))
    folder = models_folder / CLIP_REPOSITORIES[model]
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": _config(_WIDTH + extra)}))
    return folder


def write_tiny_dinov2(models_folder, model="giant", seed=0):
    "Save a one-layer DINOv2 with random weights and 16 features as `model`."
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.2,
        use_swiglu_ffn=model == "giant",
    )
    folder = models_folder / f"facebook/dinov2-{model}"
    with seeded(seed):
        Dinov2Model(config).save_pretrained(folder)
    return folder


def write_tiny_models(models_folder):
    "Save stand-ins for both CLIPs and both DINOv2s."
    for model in CLIP_REPOSITORIES:
        write_tiny_clip(models_folder, model)
    for model in ("small", "giant"):
        write_tiny_dinov2(models_folder, model)
    return models_folder
