"""Without a launcher there is one rank. Bad arguments are refused before anything is sent."""

import copy
import datetime
import os

import pytest

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu import nn
from autograd_gpu.nn.parallel import DistributedDataParallel
from autograd_gpu.utils.data import DistributedSampler
from profiling.scaling import LOCAL_MPI
from support.checks import raises
from support.compiling import WARM_UP, replayed
from support.machine import run_python, run_script


@pytest.fixture(autouse=True)
def _leave_no_trace():
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def test_collectives_keep_or_copy(device):
    dist.init_process_group()
    assert (dist.get_rank(), dist.get_world_size(), dist.get_node_local_rank()) == (0, 1, 0)
    x = torch.arange(4.0, device=device).view(2, 2).t()
    outputs, objects = [torch.empty(2, 2, device=device) for _ in range(4)], [None]
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(x, 0)
    assert dist.all_gather(outputs[:1], x, async_op=True).is_completed()
    dist.all_gather_into_tensor(outputs[1], x)
    dist.reduce_scatter_tensor(outputs[2], x)
    dist.all_gather_single(outputs[3], x)
    dist.all_gather_object(objects, "own")
    dist.barrier()
    assert [each.tolist() for each in (x, *outputs)] == [[[0, 2], [1, 3]]] * 5
    assert objects == ["own"]


def test_the_wrapper_changes_nothing_and_compiles_whole():
    dist.init_process_group()
    plain = nn.Linear(2, 2)
    wrapped, x = DistributedDataParallel(copy.deepcopy(plain)), torch.randn(3, 2)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]

    @torch.compile(fullgraph=True)
    def step(x):
        wrapped.zero_grad()
        wrapped(x).square().sum().backward()

    for _ in range(WARM_UP):
        step(torch.randn(3, 2))
    replayed(step, x)
    plain(x).square().sum().backward()
    torch.testing.assert_close(wrapped.module.weight.grad, plain.weight.grad)
    assert "distributed" not in step.explain()


def test_one_rank_is_told_of_unused_parameters_too():
    dist.init_process_group()
    model = nn.Linear(1, 1)
    model.spare = nn.Parameter(torch.ones(1))
    with raises("did not receive grad on rank 0: spare"):
        wrapped = DistributedDataParallel(model)
        wrapped(torch.ones(1)).backward()


def test_one_rank_needs_no_mpi(tmp_path):
    script = """
        import sys
        import autograd_gpu as torch
        torch.distributed.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model(torch.ones(1)).backward()
        print("mpi4py" in sys.modules, sys.excepthook is sys.__excepthook__)
    """
    assert run_script(tmp_path, script) == "False True\n"


def test_a_rank_without_mpi4py_is_told_what_to_install():
    program = (
        "import sys; sys.modules['mpi4py'] = None; import autograd_gpu as torch;"
        " torch.distributed.init_process_group()"
    )
    done = run_python("-c", program, env={"PMI_RANK": "0", "PMI_SIZE": "2"})
    assert done.returncode and '".[distributed]"' in done.stderr


def test_a_launcher_of_another_mpi_is_not_mistaken_for_one_rank():
    pytest.importorskip("mpi4py")
    program = "import autograd_gpu as torch; torch.distributed.init_process_group()"
    foreign = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    done = run_python("-c", program, env=foreign | LOCAL_MPI)
    assert done.returncode and "started 2 ranks, but MPI sees 1" in done.stderr


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"backend": "ucc"}, "Invalid backend"),
        ({"init_method": "file:///ranks"}, "mpiexec or srun"),
        ({"timeout": 5}, "timedelta"),
        ({"timeout": datetime.timedelta(0)}, "positive"),
        ({"world_size": 2, "rank": 0}, "world_size is 1, not 2"),
    ],
)
def test_bad_ways_to_start(options, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        dist.init_process_group(**options)
    with raises("has not been initialized", ValueError):
        dist.get_rank()
    assert dist.get_node_local_rank(3) == 3
    with raises("no launcher has set LOCAL_RANK"):
        dist.get_node_local_rank()


def test_a_backend_for_each_device_in_any_order():
    dist.init_process_group("cuda:nccl,cpu:gloo")
    assert dist.get_backend() == "cpu:mpi,cuda:nccl"


def test_torchrun_is_not_mistaken_for_one_rank():
    os.environ["WORLD_SIZE"] = "2"
    with raises("torchrun is not supported"):
        dist.init_process_group()


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda x: dist.init_process_group(), "twice"),
        (lambda x: dist.all_reduce(x.numpy()), "Tensor"),
        (lambda x: dist.all_reduce(x, "sum"), "must be a ReduceOp"),
        (lambda x: dist.all_reduce(x.long(), dist.ReduceOp.AVG), "does not support"),
        (lambda x: dist.all_reduce(x.cfloat(), dist.ReduceOp.MAX), "does not support"),
        (lambda x: dist.all_reduce(x.expand(2, 2)), "single memory location"),
        (lambda x: dist.all_reduce(x, group=0), "must be a ProcessGroup"),
        (lambda x: dist.broadcast(x, 1), "rank 1 is not in the group"),
        (lambda x: dist.all_gather([x, x], x), "needs 1 items"),
        (lambda x: dist.all_gather([x.double()], x), "one dtype"),
        (lambda x: dist.reduce_scatter_tensor(x[:1], x), "times the elements"),
        (lambda x: dist.send(x, 0), "with itself"),
        (lambda x: dist.recv(x), "another rank"),
        (lambda x: dist.new_group([0, 0]), "distinct"),
        (lambda x: DistributedDataParallel(x), "expected a Module"),
        (lambda x: DistributedDataParallel(nn.ReLU()), "not needed"),
        (lambda x: DistributedDataParallel(nn.Linear(1, 1), [0, 1]), "single element"),
        (lambda x: DistributedDataParallel(nn.Linear(1, 1), [0]), "'weight' is on cpu"),
        (lambda x: DistributedDataParallel(nn.Linear(1, 1), bucket_cap_mb=-1), "negative"),
        (lambda x: DistributedSampler(x, 2, 2), "Invalid rank 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(call, phrase):
    dist.init_process_group()
    with pytest.raises((TypeError, ValueError, RuntimeError), match=phrase):
        call(torch.ones(2))


@pytest.mark.parametrize(
    ("length", "drop_last", "expected"),
    [
        (7, False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]),
        (7, True, [[0, 3], [1, 4], [2, 5]]),
        (1, False, [[0], [0], [0]]),
        (0, False, [[], [], []]),
    ],
)
def test_samplers_share_a_dataset_evenly(length, drop_last, expected):
    samplers = [
        DistributedSampler(range(length), 3, rank, False, 0, drop_last) for rank in range(3)
    ]
    assert [list(each) for each in samplers] == expected
    assert {len(each) for each in samplers} == {len(expected[0])}


def test_samplers_agree_on_each_epochs_shuffle():
    samplers, epochs = [DistributedSampler(range(20), 2, rank) for rank in range(2)], []
    for epoch in (0, 1, 0):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        epochs.append([index for sampler in samplers for index in sampler])
        assert sorted(epochs[-1]) == list(range(20))
    assert epochs[0] == epochs[2] != epochs[1]
