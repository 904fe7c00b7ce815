"""A convolution and its two gradients, on either device."""

import autograd_gpu as torch
from autograd_gpu.nn import functional as F

from .checks import same


def outcome(x, weight, device, bias=None, **options):
    leaves = [each.to(device, copy=True).requires_grad_() for each in (x, weight)]
    result = getattr(F, f"conv{x.ndim - 2}d")(
        *leaves, bias if bias is None else bias.to(device), **options
    )
    grad = (torch.arange(result.numel()) % 5 - 2).view(result.shape).to(result)
    return result, *torch.autograd.grad(result, leaves, grad)


def assert_like_the_cpu(shape, filters, dtype=torch.float32, bias=None, **options):
    """Small whole numbers add up exactly, in any order."""
    x, weight = (torch.randint(-1, 2, each).to(dtype) for each in (shape, filters))
    results = [outcome(x, weight, device, bias, **options) for device in ("cuda", "cpu")]
    for got, want in zip(*results, strict=True):
        same(got, want, 0, 0)
