"""Listing the non-zero elements, a chunk to a warp."""

import pytest

import autograd_gpu as torch
import cudasim
from support.checks import same

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("size", [1, 15, 16, 17, 511, 512, 513, 1024, 40_001])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_positions_come_in_order(size, share):
    mask = torch.rand(size + 1) < share
    for cut in (slice(-1), slice(1, None), slice(None, None, 2)):
        same(mask.cuda()[cut].nonzero(), mask[cut].nonzero())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.int64, torch.complex64])
def test_a_transposed_input_counts_in_the_order_of_its_rows(dtype):
    x = (torch.randint(3, (37, 50)) * 64).to(dtype)
    same(x.cuda().T.nonzero(), x.T.nonzero())


@pytest.mark.simulator
def test_a_mask_is_read_twice_and_little_else_moves():
    mask = torch.rand(100_000, device="cuda") < 0.1
    with cudasim.profile() as counts:
        (positions,) = mask.nonzero(as_tuple=True)
    moved = sum(each.global_bytes for each in counts.kernels.values())
    assert 2 * mask.nbytes < moved - positions.nbytes < 2.1 * mask.nbytes
    assert (counts.launches, counts.device_to_host_bytes) == (3, 8)


def test_any_byte_but_zero_is_true():
    mask = torch.tensor([0, 255, 0, 2, 1], dtype=torch.uint8, device="cuda").view(torch.bool)
    assert mask.nonzero().tolist() == [[1], [3], [4]]
