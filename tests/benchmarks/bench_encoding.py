"""Photographs to features with DINOv2 ViT-S/14, the first release's default, against that release.

The JPEGs are scikit-learn's two sample photographs, cropped, enlarged and given a sensor's grain. Each side
is timed for many pictures and for two, and the difference leaves out importing and loading. Where the
processor has bfloat16, both sides run again with the libraries held to AVX2.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from harness import FIRST_RELEASE, ROOT, Result, checkout, median_seconds, python
from PIL import Image
from sklearn.datasets import load_sample_images

SIZES = {"small": ((500, 375), 66), "12-megapixel": ((4032, 3024), 34)}
GFLOP = 12.3  # in one picture's matrix products: 257 tokens, 12 layers, width 384
AVX2 = dict(ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")
AVX2 |= dict(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
ENCODE = """
import os, sys, tempfile, time, numpy as np, torch
from pathlib import Path
if "ONEDNN_MAX_CPU_ISA" in os.environ:
    torch.cpu._is_avx512_bf16_supported = torch.cpu._is_vnni_supported = lambda: False
import hicem
from hicem.inputs.encoding import encode_images, named_backbone
if hasattr(hicem, "ImageEncoder"):  # the released function keeps the released arithmetic
    def encode_images(paths, backbone, cache, device):
        return hicem.ImageEncoder(backbone, cache=cache, device=device).transform(paths)
backbone = named_backbone("dinov2-small")
def timed(paths):
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        return encode_images(paths, backbone, Path(cache), "cpu"), time.perf_counter() - start
for folder in map(Path, sys.argv[1:]):
    paths = sorted(folder.glob("*.jpg"))
    _, (_, few), (features, many) = timed(paths[:2]), timed(paths[:2]), timed(paths)
    np.save(folder / "features.npy", features)
    print((len(paths) - 2) / (many - few))
"""


def write_photographs(folder, size, count):
    folder.mkdir()
    samples, rng = load_sample_images().images, np.random.default_rng(0)
    grain = rng.integers(8, size=(size[1], size[0], 1), dtype=np.uint8)
    for n in range(count):
        left, top = rng.integers(120, size=2)
        picture = Image.fromarray(samples[n % 2]).resize(size, box=(left, top, left + 400, top + 300))
        Image.fromarray(np.minimum(picture, 248) + grain).save(folder / f"{n}.jpg", quality=92)
    return folder


def encoded(code, folders, variables):
    "For each folder: pictures a second, and their features."
    rates = map(float, python("-c", ENCODE, *folders, code=code, **variables)[1].split())
    return [(rate, torch.tensor(np.load(f / "features.npy"))) for rate, f in zip(rates, folders, strict=True)]


def product_rate(dtype):
    "In GFLOP/s."
    square = torch.randn(2048, 2048).to(dtype)
    return 2 * 2048**3 / 1e9 / median_seconds(5, product=lambda: square @ square)["product"]


def measure():
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    modes = {"bfloat16": ({}, 2), "AVX2": (AVX2, 1.4)} if has_bfloat16 else {"no bfloat16": ({}, 1.4)}
    with TemporaryDirectory() as scratch:
        released = checkout(FIRST_RELEASE, Path(scratch, "released"))
        folders = [write_photographs(Path(scratch, name), *how) for name, how in SIZES.items()]
        for mode, (variables, target) in modes.items():
            sides = [encoded(code, folders, variables) for code in (released, ROOT)]
            for size, (before, exact), (now, features) in zip(SIZES, *sides, strict=True):
                detail = f"{now:.1f} and {before:.1f} pictures a second"
                if size == "small" and not variables:
                    peak = product_rate(torch.bfloat16 if has_bfloat16 else torch.float32)
                    detail += f"; {now * GFLOP / peak:.0%} of the {peak:.0f} GFLOP/s of a large product"
                yield Result(f"{size} JPEGs, {mode}, speed-up", now / before, "x", target, detail=detail)
                cosine = torch.cosine_similarity(features, exact).min().item()
                yield Result(f"{size} JPEGs, {mode}, least cosine", cosine, "", at_least=0.995)
