import datetime
import math
import os
import time

import pytest

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu.distributed import ReduceOp


def uses_nccl(device):
    return device == "cuda" and dist.get_backend() == "nccl"


def check_places(rank, size, device):
    prefix = "PMI" if "PMI_RANK" in os.environ else "OMPI_COMM_WORLD"
    assert (rank, size) == (int(os.environ[f"{prefix}_RANK"]), int(os.environ[f"{prefix}_SIZE"]))
    assert dist.get_node_local_rank() == rank == int(os.environ["LOCAL_RANK"])


def check_each_reduction(rank, size, device):
    everyone = torch.arange(1.0, size + 1)[:, None] * torch.tensor([1, -2.0])
    for op, expected in {
        ReduceOp.SUM: everyone.sum(0),
        ReduceOp.AVG: everyone.mean(0),
        ReduceOp.PRODUCT: everyone.prod(0),
        ReduceOp.MIN: everyone.amin(0),
        ReduceOp.MAX: everyone.amax(0),
    }.items():
        own = everyone[rank].to(device, copy=True)
        assert dist.all_reduce(own, op) is None
        assert own.tolist() == expected.tolist(), op


def check_a_nan_is_the_extreme_on_every_rank(rank, size, device):
    if uses_nccl(device):
        return
    for op, others in ((ReduceOp.MIN, 0), (ReduceOp.MAX, size - 1)):
        own = torch.full((size + 1,), float(rank), device=device)
        own[rank] = math.nan
        dist.all_reduce(own, op)
        assert own[:-1].isnan().all() and own[-1] == others


def check_each_dtype(rank, size, device):
    names = "uint8 int8 int16 int32 int64 float16 bfloat16 float64 complex64 complex128"
    for dtype in [getattr(torch, name) for name in names.split()]:
        unit = 1 + 2j if dtype.is_complex else 1
        own = torch.tensor((rank + 1) * unit, dtype=dtype, device=device)
        dist.all_reduce(own)
        assert own.item() == sum(range(size + 1)) * unit, dtype
        own = torch.tensor([rank * unit], dtype=dtype, device=device)
        dist.broadcast(own, size - 1)
        assert own.item() == (size - 1) * unit, dtype
    for op, expected in {ReduceOp.SUM: [1, 1, 0], ReduceOp.PRODUCT: [0, 1, 0]}.items():
        flags = torch.tensor([rank == 1, True, False], device=device)
        dist.all_reduce(flags, op)
        assert flags.view(torch.uint8).tolist() == expected
    largest = torch.tensor([60000.0], dtype=torch.float16, device=device)
    dist.all_reduce(largest, ReduceOp.AVG)
    assert largest.item() == 60000


def check_strided_empty_and_trainable_tensors(rank, size, device):
    table = torch.ones(2, 3, device=device)
    dist.all_reduce(table[:, 1])
    assert table.tolist() == [[1, size, 1]] * 2
    dist.all_reduce(torch.empty(0, 3, device=device))
    weight = torch.nn.Parameter(torch.full((2,), float(rank), device=device))
    dist.broadcast(weight, src=1)
    assert weight.tolist() == [1, 1] and weight.is_leaf
    result = weight.exp()
    dist.all_reduce(result.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def check_gathering_and_scattering(rank, size, device):
    expected = torch.arange(4.0 * size, device=device).view(size, 2, 2)
    parts = [torch.empty(2, 2, device=device) for _ in range(size)]
    dist.all_gather(parts, expected[rank].t())
    assert torch.stack(parts).tolist() == expected.mT.tolist()
    whole = torch.zeros_like(expected)
    whole[rank] = expected[rank]
    dist.all_gather_into_tensor(whole, whole[rank])
    assert whole.tolist() == expected.tolist()
    dist.reduce_scatter_tensor(whole[rank], whole)
    assert whole[rank].tolist() == (size * expected[rank]).tolist()
    part = torch.empty(2, 2, device=device, dtype=torch.bfloat16)
    dist.reduce_scatter_single(part, expected.bfloat16(), ReduceOp.AVG)
    assert part.tolist() == expected[rank].tolist()
    own = torch.tensor([rank + 1.0], device=device)
    dist.reduce(own, 1, ReduceOp.PRODUCT)
    assert own.item() == (math.factorial(size) if rank == 1 else rank + 1)


def check_objects(rank, size, device):
    found = [None] * size
    dist.all_gather_object(found, "x" * rank)
    assert found == ["x" * each for each in range(size)]
    shared = [{"from": rank}, torch.tensor(rank)]
    dist.broadcast_object_list(shared, src=1)
    assert shared == [{"from": 1}, torch.tensor(1)]


def check_asynchronous_calls(rank, size, device):
    tensors = [torch.full((3, 2), float(each), device=device).t() for each in range(3)]
    works = [dist.all_reduce(each, async_op=True) for each in tensors]
    assert works[2].wait() and works[1].wait(datetime.timedelta(seconds=60))
    while not works[0].is_completed():
        time.sleep(1e-3)
    assert [each.sum().item() for each in tensors] == [0, 6 * size, 12 * size]
    dist.barrier(async_op=True).wait()


def check_a_result_may_be_awaited_on_another_stream(rank, size, device):
    first, second = (torch.cuda.Stream() if str(device) != "cpu" else None for _ in range(2))
    with torch.cuda.stream(first):
        x = torch.full((4,), 0 if rank else 7, device=device)
        work = dist.broadcast(x, 0, async_op=True)
    with torch.cuda.stream(second):
        work.wait()
    with torch.cuda.stream(first):
        work.wait()
        assert x.tolist() == [7] * 4


def check_a_collective_goes_on_while_its_rank_does_other_things(rank, size, device):
    if device == "cpu":
        tensor = torch.ones(1 << 18)
        work = dist.all_reduce(tensor, async_op=True)
        deadline = time.monotonic() + 60
        while tensor[-1] != size:  # no call of the library's moves it on
            assert time.monotonic() < deadline
            time.sleep(0.01)
        work.wait()


def check_point_to_point(rank, size, device):
    own, got = torch.full((3,), float(rank), device=device), torch.empty(3, device=device)
    sending = dist.isend(own, rank ^ 1)  # the first that either has sent to the other
    dist.irecv(got, rank ^ 1).wait()
    sending.wait()
    assert got.tolist() == [rank ^ 1] * 3
    if rank == 0:  # while the other ranks do nothing
        dist.send(own + 7, size - 1)
    elif rank == size - 1:
        assert dist.recv(got, 0) == 0
        assert got.tolist() == [7] * 3
    if uses_nccl(device):
        with pytest.raises(ValueError, match="NCCL has no tags"):
            dist.recv(got)
    elif rank:
        dist.send(own, 0, tag=5)
    else:
        senders = [(dist.recv(got, tag=5), got[0].item()) for _ in range(1, size)]
        assert sorted(senders) == [(each, each) for each in range(1, size)]


def check_a_receiver_of_another_size(rank, size, device):
    for length, phrase in ((1, "same size"), (3, "got 8 bytes")):
        if rank == 0:
            dist.send(torch.ones(2), 1)
        elif rank == 1:
            with pytest.raises(dist.DistBackendError, match=phrase):
                dist.recv(torch.empty(length), 0)


def check_groups(rank, size, device):
    odd = dist.new_group(range(1, size, 2))
    own = torch.tensor([float(rank)], device=device)
    if rank % 2:
        assert (dist.get_rank(odd), dist.get_world_size(odd)) == (rank // 2, size // 2)
        dist.broadcast(own, size - 1, odd)
        dist.all_reduce(own, group=odd)
        assert own.item() == (size - 1) * size // 2
        with pytest.raises(ValueError, match="rank 0 is not in the group"):
            dist.broadcast(own, 0, odd)
    else:
        assert dist.get_rank(odd) == -1
        with pytest.warns(UserWarning, match="not in the group"):
            dist.all_reduce(own, group=odd)
    dist.destroy_process_group(odd)
    dist.barrier()


def check_profiles_show_collectives(rank, size, device):
    names, tensor = [], torch.ones(1, device=device)
    scopes = [torch.profiler.RecordScope.USER_SCOPE]
    with torch.profiler.add_global_callback(lambda each: names.append(each.name), scopes=scopes):
        dist.all_reduce(tensor)
        dist.broadcast(tensor, 0, async_op=True).wait()
    expected = ["all_reduce", "broadcast", "broadcast:wait"]
    assert names == [f"{'nccl' if uses_nccl(device) else 'mpi'}:{each}" for each in expected]


def check_starting_again(rank, size, device):
    backend, old = dist.get_backend(), dist.group.WORLD
    dist.destroy_process_group()
    place = {"device_id": "cuda"} if device == "cuda" else {}
    dist.init_process_group(backend, None, datetime.timedelta(seconds=120), size, rank, **place)
    tensor = torch.ones(1, device=device)
    dist.all_reduce(tensor)
    assert tensor.item() == size
    with pytest.raises(ValueError, match="destroyed"):
        dist.all_reduce(tensor, group=old)
