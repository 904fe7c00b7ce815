"""Kernels index in 64 bits where they must, as for the logits of a large batch.

A few blocks of each grid run. An index that overflows either leaves its array, which is a fault, or
wraps at 2**32 and so never gets to the array's last third. No array is passed twice, since one
use would hide the other.
"""

import collections

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import traversal
from autograd_gpu.nn import functional as F

pytestmark = pytest.mark.simulator

COUNT = 3 << 31
ROWS = COUNT // 1024


def new(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=dtype.is_floating_point)


def rows(length=1024):
    return new(COUNT // length, length)


def images(channels=64, side=64):
    return new(COUNT // (channels * side * side), channels, side, side)


def far_apart(*shape):
    """A small tensor, whose three items span a huge one."""
    return new(3, COUNT // 3).detach()[:, -torch.Size(shape).numel() :].view(3, *shape)


def labels(*shape):
    return torch.zeros(shape, dtype=torch.int64, device="cuda")


def last_row():
    return torch.tensor([ROWS - 1], device="cuda")


def clip_and_step():
    weight = new(COUNT)
    weight.grad = torch.empty_like(weight)
    torch.nn.utils.clip_grad_norm_(weight, 1)
    torch.optim.AdamW([weight]).step()


def compiled_gate():
    gate, x, bias = (
        torch.compile(lambda x, b: (x + b).tanh() * x, fullgraph=True),
        rows(),
        new(1024),
    )
    with torch.no_grad():
        return [gate(x, bias) for _ in range(3)][-1]


CALLS = {
    "broadcast": lambda: rows() * new(1024).detach(),
    "step": lambda: new(COUNT).detach()[1::2] * 2,
    "transpose": lambda: rows().T.contiguous(),
    "cat": lambda: torch.cat([new(COUNT // 512, 512) for _ in range(2)], 1),
    "pad": lambda: F.pad(rows(), (1, 1)),
    "triu": lambda: new(80_000, 80_000).triu(),
    "dropout": lambda: F.dropout(new(COUNT)),
    "sums of rows": lambda: rows().sum(1),
    "variances of odd rows": lambda: rows(49).var(1),
    "maxima of a middle dimension": lambda: images().amax(1),
    "cumsum": lambda: rows().cumsum(1),
    "softmax": lambda: rows(50257).softmax(1),
    "softmax of channels": lambda: images(21, 129).softmax(1),
    "cross_entropy": lambda: F.cross_entropy(x := rows(50257), labels(len(x))),
    "cross_entropy of pixels": lambda: F.cross_entropy(x := images(), labels(len(x), 64, 64)),
    "layer_norm": lambda: F.layer_norm(rows().detach(), [1024]),
    "group_norm": lambda: F.group_norm(images(), 32),
    "max_pool2d": lambda: F.max_pool2d(images(), 3, 2, 1),
    "interpolate": lambda: F.interpolate(images(), scale_factor=0.5, mode="bilinear"),
    "depthwise conv2d": lambda: F.conv2d(images().detach(), new(64, 1, 3, 3).detach(), groups=64),
    "attention": lambda: F.scaled_dot_product_attention(*[images(8) for _ in range(3)]),
    "embedding": lambda: F.embedding(last_row(), rows()),
    "index_add": lambda: rows().detach().index_add_(0, last_row(), new(1, 1024).detach()),
    "nonzero": lambda: new(COUNT, dtype=torch.bool).nonzero(),
    "an optimizer": clip_and_step,
    "a compiled loop": compiled_gate,
    "a product of far rows": lambda: far_apart(64)[:, ::2] @ new(32, 8),
    "softmax of far rows": lambda: far_apart(640).softmax(1),
    "attention of far batches": lambda: F.scaled_dot_product_attention(
        *[far_apart(1, 128, 64) for _ in range(3)]
    ),
    "instance_norm of far images": lambda: F.instance_norm(far_apart(8, 32, 32)),
    "conv2d of far images": lambda: F.conv2d(far_apart(8, 32, 32), new(8, 8, 3, 3)),
}


@pytest.fixture(autouse=True)
def _fresh_memory():
    torch.cuda.empty_cache()  # which is zeros, and so makes valid labels
    yield
    torch.cuda.empty_cache()


def least_reach(call):
    """How far into a huge array the kernels of forward and backward get, at worst, as a share."""
    with cudasim.profile(execute="some") as counts:
        result = call()
        if result is not None and result.requires_grad:
            result.backward(torch.empty_like(result))
    reaches = collections.defaultdict(list)
    for launch in counts.trace:
        for array in launch.arrays:
            if array.nbytes >= COUNT and array.reach:
                reaches[launch.name, array.address].append(array.reach / array.nbytes)
    return min(map(max, reaches.values()))


@pytest.mark.parametrize("name", CALLS)
def test_kernels_get_to_the_end(name):
    assert least_reach(CALLS[name]) > 0.7


def test_too_many_channels_are_an_error_and_no_fault():
    with pytest.raises(RuntimeError, match=r"batch_norm.*exceeds"):
        least_reach(lambda: F.batch_norm(new(2, COUNT // 2), None, None, training=True))


def test_an_index_that_wraps_would_show(monkeypatch):
    monkeypatch.setattr(traversal, "index_type", lambda *_: "unsigned")
    assert least_reach(lambda: new(2, COUNT // 2).detach()[:, 1::3] * 2) < 0.7
