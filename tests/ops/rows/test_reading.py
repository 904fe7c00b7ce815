"""Layouts and dtypes that the ops along rows read without a copy."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda.chip import chip
from autograd_gpu.nn import functional as F
from support.checks import to_numpy
from support.rows import assert_close, drawn

ALONG_ROWS = {
    "softmax": lambda x, weight: x.softmax(-1),
    "layer_norm": lambda x, weight: F.layer_norm(x, weight.shape, weight),
    "cross_entropy": lambda x, weight: F.cross_entropy(
        x[0], torch.arange(x.shape[1], device=x.device), reduction="none"
    ),
    "dense_cross_entropy": lambda x, weight: F.cross_entropy(x.mT, x.mT.detach(), reduction="none"),
}


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "dtype", "columns", "first", "length"),
    [
        ("layer_norm", torch.float32, 384, 384, 768),  # whole packs
        ("softmax", torch.float32, 1283, 0, 1287),  # as ragged as the result
        ("softmax", torch.bfloat16, 1283, 3, 1289),
        ("softmax", torch.bfloat16, 20_000, 1, 20_001),
        ("layer_norm", torch.float32, 1283, 3, 1289),
        ("cross_entropy", torch.float32, 1283, 1, 1286),
        ("dense_cross_entropy", torch.float32, 1283, 0, 1287),
    ],
)
def test_rows_that_lie_apart_are_read_in_place(name, dtype, columns, first, length):
    def apart():
        whole = torch.full((2, 4, length), np.nan, dtype=dtype)
        whole[:, :-1, first : first + columns] = torch.randn(2, 3, columns)
        return whole.cuda()[:, :-1, first : first + columns]

    def run(x, weight, grad):
        inputs = x.requires_grad_(), weight.requires_grad_()
        result = ALONG_ROWS[name](*inputs)
        grad = grad if result.ndim == 3 else torch.ones_like(result)
        return result, *torch.autograd.grad(result, inputs[: 1 + (name == "layer_norm")], grad)

    given = apart(), torch.randn(columns).to("cuda", dtype), apart()
    expected = run(*[each.cpu().double() for each in given])
    with cudasim.profile() as counts:
        actual = run(*given)
    assert counts.trace[name == "cross_entropy"].name == f"{name}_forward"  # after its labels
    assert name not in ("softmax", "layer_norm") or all(name in at.name for at in counts.trace)
    assert_close(actual, [to_numpy(each) for each in expected], dtype)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "shape", "is_grad_transposed", "least_shared_kb"),
    [
        ("layer_norm", (3, 96, 60), False, 121),  # not on sm_75 or sm_86
        ("layer_norm", (2, 136, 33), False, 87),  # a block has whole odd planes; not on sm_75
        ("layer_norm", (5, 21, 163), True, 0),  # odd planes in tiles
        ("softmax", (3, 77, 76), True, 97),  # not on sm_75
        ("softmax", (5, 21, 163), True, 0),
    ],
)
def test_transposed_rows_are_read_in_place(name, shape, is_grad_transposed, least_shared_kb):
    """Rows are copied on a GPU that has no room for what two blocks keep."""

    def run(x, weight, grad):
        inputs = x.mT.requires_grad_(), weight.requires_grad_()
        result = ALONG_ROWS[name](*inputs)
        grad = grad.mT if is_grad_transposed else grad.view(result.shape)
        return result, *torch.autograd.grad(result, inputs[: 1 + (name == "layer_norm")], grad)

    given = [torch.randn(own).cuda() for own in (shape, shape[1], shape)]
    expected = run(*[each.cpu().double() for each in given])
    with cudasim.profile() as counts:
        actual = run(*given)
    has_room = chip(0).shared_bytes >= least_shared_kb << 10
    launched = {launch.name for launch in counts.trace} - {"parameter_totals"}
    assert all(name in each for each in launched) == has_room
    assert_close(actual, [to_numpy(each) for each in expected])


WIDENED = {
    "softmax": lambda x, weight: x.softmax(1),
    "layer_norm": lambda x, weight: F.layer_norm(x, weight.shape, weight),
    "cross_entropy": lambda x, weight: F.cross_entropy(x, x.new_ones(5, dtype=torch.int64)),
}


@pytest.mark.simulator
@pytest.mark.parametrize("name", WIDENED)
@pytest.mark.parametrize("columns", [264, 512])
def test_autocast_widens_without_a_copy(name, columns):
    x, weight = drawn("cuda", 5, columns, dtype=torch.bfloat16)[0], drawn("cuda", columns)[0]
    expected = WIDENED[name](x.float(), weight)
    grad = torch.randn(expected.shape).cuda()
    with cudasim.profile() as counts:
        with torch.autocast("cuda"):
            result = WIDENED[name](x, weight)
        (slopes,) = torch.autograd.grad(result, x, grad)
    assert (result.dtype, slopes.dtype) == (torch.float32, torch.bfloat16)
    assert sum(not each.name.startswith(name) for each in counts.trace) == (name == "cross_entropy")
    assert_close([result], [to_numpy(expected)])
    assert_close([slopes], [to_numpy(*torch.autograd.grad(expected, x, grad))], torch.bfloat16)
