"Linear layers in 16-bit integers, against PyTorch's own."

import pytest
import torch
from torch import nn

from hicem._kernels.int16 import Int16Linear, TanhGelu


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 2), (5, 30), (2, 7, 64), (9, 3072)])
def test_the_product_is_pytorchs_at_any_size_and_scale(shape, threads):
    torch.manual_seed(shape[-1])
    torch.set_num_threads(threads)
    layer = nn.Linear(shape[-1], 32, bias=threads == 1).requires_grad_(False)
    inputs = torch.randn(shape) * 10 ** torch.randint(-6, 7, (*shape[:-1], 1)).float()
    bound = 2e-3 * inputs.norm(dim=-1, keepdim=True) * layer.weight.norm(dim=1) + 1e-6
    assert ((Int16Linear(layer)(inputs) - layer(inputs)).abs() <= bound).all()
    torch.testing.assert_close(TanhGelu()(inputs), nn.GELU("tanh")(inputs))


@pytest.mark.parametrize("outputs", [32, 48, 96])
def test_both_shapes_of_tile_give_the_same_numbers(outputs, monkeypatch):
    torch.manual_seed(outputs)
    layer, inputs, results = nn.Linear(50, outputs).requires_grad_(False), torch.randn(13, 50), []
    for capability in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=capability: name)
        results.append(Int16Linear(layer)(inputs))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(results[0], layer(inputs), atol=2e-3, rtol=0)


def test_the_largest_possible_sum_does_not_overflow():
    layer = nn.Linear(4096, 16, bias=False).requires_grad_(False)
    layer.weight.fill_(-1)
    torch.testing.assert_close(Int16Linear(layer)(torch.ones(1, 4096)), torch.full((1, 16), -4096.0))
