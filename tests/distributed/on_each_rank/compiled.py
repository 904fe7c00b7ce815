import functools
import re

import pytest
from models import Net, all_reduces, assert_trains_alike, pair, ranges, stepper

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu import nn
from autograd_gpu.compiler import CompileWarning
from support.compiling import WARM_UP, replayed

strictly = functools.partial(torch.compile, fullgraph=True)


class Replaying(nn.Module):
    """Asserts, once it is told to, that each call of a compiled module is a replay."""

    def __init__(self, compiled):
        super().__init__()
        self.compiled, self.is_warm = compiled, False

    def forward(self, x):
        return replayed(self.compiled, x) if self.is_warm else self.compiled(x)

    def no_sync(self):
        return self.compiled.no_sync()


def check_a_compiled_module_inside_the_wrapper(rank, size, device):
    wrapped, plain = pair(device, prepare=lambda module: Replaying(strictly(module)))
    assert_trains_alike(stepper(wrapped, parts=2), wrapped, plain, WARM_UP)
    wrapped.module.is_warm = True
    assert_trains_alike(stepper(wrapped, parts=2), wrapped, plain)
    assert re.search(
        r"backward of Net: \d+ calls, [1-9]\d* replayed", wrapped.module.compiled.explain()
    )


def check_a_compiled_wrapper(rank, size, device):
    wrapped, plain = pair(device)
    outer = Replaying(strictly(wrapped))
    assert_trains_alike(stepper(outer, parts=2), wrapped, plain, WARM_UP)
    outer.is_warm = True
    assert_trains_alike(step := stepper(outer, parts=2), wrapped, plain)
    with ranges() as names:
        step(torch.randn(4, 3, device=device))
    assert all_reduces(names)[0] > max(
        at for at, name in enumerate(names) if name == "compiled DistributedDataParallel"
    )


def check_a_whole_step(rank, size, device):
    for reentrant, parts, as_views in [(None, 1, False), (None, 2, True), (True, 1, True)]:
        make = functools.partial(Net, reentrant)
        wrapped, plain = pair(device, make, gradient_as_bucket_view=as_views)
        eager = stepper(wrapped, parts)
        step = strictly(eager)
        assert_trains_alike(step, wrapped, plain, WARM_UP)
        assert_trains_alike(functools.partial(replayed, step), wrapped, plain)
        # One rank may replay while another does not, though their optimizers then round otherwise.
        mixed = eager if rank else functools.partial(replayed, step)
        assert_trains_alike(mixed, wrapped, plain, ranks_are_identical=False)


def with_spare_layer():
    model = Net()
    model.spare = nn.Linear(1, 1)
    return model


def check_a_whole_step_with_an_unused_parameter(rank, size, device):
    wrapped, plain = pair(device, with_spare_layer, find_unused_parameters=True)
    with pytest.warns(CompileWarning, match="static_graph"):
        assert_trains_alike(torch.compile(stepper(wrapped)), wrapped, plain, WARM_UP)
    wrapped, plain = pair(device, with_spare_layer, static_graph=True)
    assert_trains_alike(step := strictly(stepper(wrapped)), wrapped, plain, WARM_UP)
    assert_trains_alike(functools.partial(replayed, step), wrapped, plain)


def check_a_replay_shares_buffers(rank, size, device):
    model = nn.Linear(1, 1).to(device)
    model.register_buffer("mark", torch.zeros(1, device=device))
    compiled, x = strictly(nn.parallel.DistributedDataParallel(model)), torch.ones(1, device=device)
    for _ in range(3):
        compiled(x)
    model.mark.fill_(7 + rank)
    replayed(compiled, x)
    assert model.mark.item() == 7


def check_collectives_are_replayed(rank, size, device):
    def exchange(x):
        doubled, parts = 2 * x, [torch.empty_like(x) for _ in range(size)]
        local = doubled + 1
        dist.all_reduce(doubled)
        dist.all_gather(parts, local)
        from_first, got = x.clone(), torch.zeros_like(x)
        dist.broadcast(from_first, 0)
        dist.all_reduce(x + 1)  # whose result nobody reads
        if rank == 0:
            dist.send(3 * x, 1)
        elif rank == 1:
            dist.recv(got, 0)
        return torch.cat([doubled + 1, local, *parts, from_first, got])

    compiled = strictly(exchange)
    for _ in range(3):
        compiled(torch.randn(2, device=device))
    x = torch.randn(size, 2, device=device)[rank].clone()
    with ranges() as names:
        result = replayed(compiled, x)
    assert len(all_reduces(names)) == 2
    torch.testing.assert_close(result.cpu(), exchange(x).cpu())


def check_asynchronous_collectives_run_eagerly(rank, size, device):
    @torch.compile
    def total(x):
        x = x + 0
        dist.all_reduce(x, async_op=True).wait()
        return x

    with pytest.warns(CompileWarning, match="asynchronous collective"):
        results = [total(torch.tensor(float(each), device=device)).item() for each in range(4)]
    assert results == [each * size for each in range(4)]
