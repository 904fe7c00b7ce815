"""Each way in which the reduction kernel lays its threads over an array."""

import numpy as np
import pytest

import autograd_gpu as torch
from support.checks import same

pytestmark = pytest.mark.cuda

LAYOUTS = {
    "one output in many blocks": (lambda x: x, (0,)),
    "misaligned at both ends": (lambda x: x[1:-2], (0,)),
    "columns in many blocks": (lambda x: x.view(-1, 72), (0,)),
    "odd columns, folded": (lambda x: x.view(-1, 9), (0,)),
    "odd columns and rows": (lambda x: x[: 301 * 67].view(301, 67), (0,)),
    "odd columns in a batch, folded": (lambda x: x.view(4, 32, 1, 32, 9), (1, 3)),
    "small channels, folded": (lambda x: x[: 256 * 3 * 35].view(256, 3, 5, 7), (0, 2, 3)),
    "two axes around an odd one, folded": (lambda x: x.view(2, 128, 12, 4, 3), (1, 3)),
    "a few long odd rows": (lambda x: x[: 7 * 4099].view(7, 4099), (0,)),
    "long odd rows in many blocks": (lambda x: x[3 : 3 + 67 * 547].view(67, 547), (0,)),
    "long odd rows in a batch": (lambda x: x.view(2, 3, 6, 1024)[..., 1:-2], (0, 2)),
    "rows of a warp": (lambda x: x.view(-1, 768), (1,)),
    "ragged rows": (lambda x: x[: 5 * 4099].view(5, 4099), (1,)),
    "rows of one load": (lambda x: x[:8192].view(-1, 4), (1,)),
    "rows of three": (lambda x: x[:4098].view(-1, 3), (1,)),
    "short odd rows": (lambda x: x[: 49 * 101].view(-1, 7, 7), (1, 2)),
    "a middle axis": (lambda x: x.view(3, -1, 8), (1,)),
    "short runs around the outputs": (lambda x: x.view(-1, 12, 8), (0, 2)),
    "odd runs around the outputs": (lambda x: x.view(-1, 16, 3), (0, 2)),
    "long runs around the outputs": (lambda x: x.view(-1, 3, 256), (0, 2)),
    "outputs out of order": (lambda x: x.view(6, 8, 12, 64).permute(3, 1, 2, 0), (1,)),
    "every other element": (lambda x: x.view(-1, 64)[:, ::2], (1,)),
    "expanded": (lambda x: x[:300].view(1, 20, 15).expand(16, 20, 15), (2,)),
}


def on_both(layout, dtype):
    """Small integers, whose sums are exact in any order, and which tie."""
    values = torch.tensor(np.random.default_rng(0).integers(-9, 10, 36864), dtype=dtype)
    view, dims = LAYOUTS[layout]
    return view(values), view(values.cuda()), dims


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sums_are_exact(layout, dtype):
    on_cpu, on_gpu, dims = on_both(layout, dtype)
    result = on_gpu.sum(dims, keepdim=True)
    same(result, on_cpu.sum(dims, keepdim=True), rtol=0, atol=0)
    assert result.is_contiguous()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_positions_count_from_the_start_and_means_from_the_whole(layout):
    on_cpu, on_gpu, dims = on_both(layout, torch.float32)
    same(on_gpu.argmax(dims[-1]), on_cpu.argmax(dims[-1]), rtol=0, atol=0)
    same(on_gpu.mean(dims), on_cpu.mean(dims), rtol=1e-6)


def test_a_position_in_a_transposed_tensor_counts_by_rows():
    values = torch.zeros(64, 128, device="cuda")
    values[2, 9] = values[5, 6] = 1
    assert values.T.argmax().item() == 6 * 64 + 5


def test_a_split_reduction_can_be_replayed():
    values = torch.ones(512, 64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        sums = values.sum(0)
    for fill in (2, 3):
        values.fill_(fill)
        graph.replay()
        assert sums.tolist() == [512 * fill] * 64
