"""What the simulator can tell of the NCCL path: its streams, and that the host never waits."""

import cupy
import pytest
from cupy.cuda import nccl
from models import Net, assert_trains_alike, pair, stepper

import autograd_gpu as torch
import autograd_gpu.distributed as dist
import cudasim


def check_a_step_uses_a_side_stream_and_never_waits(rank, size, device):
    wrapped, _ = pair(device, bucket_cap_mb=0)
    step, batch = stepper(wrapped), torch.randn(4, 3, device=device)
    step(batch)
    nccl.calls.clear()
    with cudasim.profile() as counts:
        step(batch)
    assert [each.name for each in nccl.calls] == ["allReduce"] * 6
    assert counts.host_syncs == 6  # the stand-in's own
    assert sum(each.nbytes for each in nccl.calls) == sum(p.nbytes for p in wrapped.parameters())
    assert cupy.cuda.get_current_stream().ptr not in {each.stream for each in nccl.calls}


def check_only_wait_orders_the_result(rank, size, device):
    with torch.cuda.Stream():
        tensor = torch.ones(4, device=device) * 2
        work = dist.all_reduce(tensor, async_op=True)
        early = tensor.tolist()
        work.wait()
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="race between streams"):
            torch.cuda.synchronize()
        assert (early, tensor.tolist()) == ([2] * 4, [2 * size] * 4)


def check_training_on_a_stream_of_ones_own(rank, size, device):
    with torch.cuda.Stream():
        wrapped, plain = pair(device, gradient_as_bucket_view=True)
        assert_trains_alike(stepper(wrapped), wrapped, plain)


class Straddling(Net):
    def _apply(self, fn, recurse=True):
        self.shared._apply(fn)
        return self

    def run(self, layer, x):
        return layer(x.to(layer.weight.device))


def check_a_model_on_the_cpu_and_a_gpu(rank, size, device):
    wrapped, plain = pair(device, Straddling)
    assert_trains_alike(stepper(wrapped), wrapped, plain)


def check_ranks_on_one_gpu_are_told_what_to_do(rank, size, device):
    with pytest.raises(dist.DistBackendError, match="GPU of its own"):
        dist.all_reduce(torch.ones(1, device="cuda:0"), group=dist.new_group())
