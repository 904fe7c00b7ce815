"""NCCL with one rank, which is all that a machine with one GPU can run."""

import copy

import mpi4py.MPI  # noqa: F401  # with MPI running, even one rank goes through the transport

import autograd_gpu as torch
import autograd_gpu.distributed as dist

dist.init_process_group("nccl")
with torch.profiler.profile() as profile:
    for name in [
        "uint8",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
    ]:
        given = torch.arange(6, device="cuda").to(getattr(torch, name))
        gathered, scattered, summed = torch.zeros_like(given), torch.zeros_like(given), given + 0
        dist.all_gather_into_tensor(gathered, given)
        dist.reduce_scatter_tensor(scattered, given, async_op=True).wait()
        dist.all_reduce(summed)
        dist.broadcast(summed, 0)
        assert gathered.tolist() == scattered.tolist() == summed.tolist() == given.tolist(), name
assert "nccl:all_reduce" in {event.name for event in profile.events()}
assert dist.group.WORLD._lanes

plain, x = torch.nn.Linear(4, 3, device="cuda"), torch.randn(5, 4, device="cuda")
wrapped = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(plain))
for model in (plain, wrapped):
    model(x).square().sum().backward()
assert wrapped.module.weight.grad.tolist() == plain.weight.grad.tolist()
dist.barrier()
dist.destroy_process_group()
print("passed")
