"""Photographs to features with DINOv2 ViT-S/14 and with CLIP ViT-L/14, against `exact=True`.

The JPEGs are scikit-learn's two sample photographs, cropped, enlarged and given a sensor's grain. Each side
is timed for many pictures and for two, and the difference leaves out importing and loading. Where the
processor has bfloat16, both sides run again with the libraries held to AVX2.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from harness import Result, median_seconds, python
from PIL import Image
from sklearn.datasets import load_sample_images


class Case(NamedTuple):
    backbone: str
    sizes: dict  # of the pictures, and how many there are
    gflop: float  # in one picture's matrix products
    with_bfloat16: float  # the least speed-up
    without: float


CASES = {
    "DINOv2": Case(
        "dinov2-small", {"small": ((500, 375), 66), "12-megapixel": ((4032, 3024), 34)}, 12.3, 2, 1.4
    ),
    "CLIP": Case("clip", {"small": ((500, 375), 18)}, 162, 3, 1.4),
}
AVX2 = dict(ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")
AVX2 |= dict(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
ENCODE = """
import os, sys, tempfile, time, numpy as np, torch
from pathlib import Path
if "ONEDNN_MAX_CPU_ISA" in os.environ:
    torch.cpu._is_avx512_bf16_supported = torch.cpu._is_vnni_supported = lambda: False
import hicem
from hicem.backbones.registry import named_backbone
backbone, exact = named_backbone(sys.argv[1]), sys.argv[2] == "exact"
def timed(paths):
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        encoder = hicem.ImageEncoder(backbone, cache=cache, device="cpu", exact=exact)
        return encoder.transform(paths), time.perf_counter() - start
for folder in map(Path, sys.argv[3:]):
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


def encoded(side, backbone, folders, variables):
    "For each folder: pictures a second, and their features."
    rates = map(float, python("-c", ENCODE, backbone, side, *folders, **variables)[1].split())
    return [(rate, torch.tensor(np.load(f / "features.npy"))) for rate, f in zip(rates, folders, strict=True)]


def product_rate(dtype):
    "In GFLOP/s."
    square = torch.randn(2048, 2048).to(dtype)
    return 2 * 2048**3 / 1e9 / median_seconds(5, product=lambda: square @ square)["product"]


def compared(name, case, folders):
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    modes = {"bfloat16": ({}, case.with_bfloat16), "AVX2": (AVX2, case.without)}
    for mode, (variables, target) in (modes if has_bfloat16 else {"no bfloat16": ({}, case.without)}).items():
        sides = [encoded(side, case.backbone, folders, variables) for side in ("exact", "tuned")]
        for size, (before, exact), (now, features) in zip(case.sizes, *sides, strict=True):
            what, detail = f"{name}, {size} JPEGs, {mode}", f"{now:.1f} and {before:.1f} pictures a second"
            if size == "small" and not variables:
                peak = product_rate(torch.bfloat16 if has_bfloat16 else torch.float32)
                detail += f"; {now * case.gflop / peak:.0%} of the {peak:.0f} GFLOP/s of a large product"
            yield Result(f"{what}, speed-up", now / before, "x", target, detail=detail)
            cosine = torch.cosine_similarity(features, exact).min().item()
            yield Result(f"{what}, least cosine", cosine, "", at_least=0.995)


def measure():
    with TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            folders = [
                write_photographs(Path(scratch, name + size), *how) for size, how in case.sizes.items()
            ]
            yield from compared(name, case, folders)
