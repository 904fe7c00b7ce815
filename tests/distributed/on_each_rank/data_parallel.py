import copy
import functools
import gc
import itertools
import pickle
import warnings
import weakref

import pytest
from models import (
    Net,
    all_reduces,
    assert_same_grads,
    assert_trains_alike,
    on_cpu,
    pair,
    ranges,
    stepper,
)

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu import nn
from autograd_gpu.nn.parallel import DistributedDataParallel
from autograd_gpu.utils.checkpoint import checkpoint


def check_training_matches_one_process(rank, size, device):
    for reentrant, parts, as_views in itertools.product((None, False, True), (1, 2), (False, True)):
        make = functools.partial(Net, reentrant)
        wrapped, plain = pair(device, make, gradient_as_bucket_view=as_views)
        assert_trains_alike(stepper(wrapped, parts, set_to_none=parts == 1), wrapped, plain)


def check_default_buckets_and_a_static_graph(rank, size, device):
    make = functools.partial(Net, reentrant=True)
    for options in ({"bucket_cap_mb": None}, {"static_graph": True}):
        wrapped, plain = pair(device, make, **options)
        assert_trains_alike(stepper(wrapped), wrapped, plain)


def check_buckets_leave_during_backward_and_once_each(rank, size, device):
    for reentrant in (None, False, True):
        wrapped, _ = pair(device, functools.partial(Net, reentrant), bucket_cap_mb=0)
        step = stepper(wrapped, parts=2)
        step(batch := torch.randn(4, 3, device=device))
        with ranges() as names:
            step(batch)
        started = all_reduces(names)
        assert len(started) == 6 + 1  # the parameters, and the ranks' agreement
        last_layer = max(at for at, name in enumerate(names) if name == "AddmmBackward0")
        assert sum(at < last_layer for at in started) == 4
        assert min(at for at, name in enumerate(names) if name.endswith(":wait")) > last_layer


def check_which_passes_synchronise(rank, size, device):
    wrapped, plain = pair(device)
    batches = torch.randn(size, 2, 3, device=device)
    with wrapped.no_sync():
        loss = wrapped(batches[rank]).sum()
    loss.backward()
    plain(batches[rank]).sum().backward()
    assert_same_grads(wrapped, plain)

    wrapped.zero_grad(), plain.zero_grad()
    first, second = wrapped(batches[rank]).sum(), wrapped(batches[rank]).sum()
    first.backward(retain_graph=True), second.backward(), first.backward()
    (3 * plain(batches).sum() / size).backward()
    assert_same_grads(wrapped, plain)

    if rank == 0:  # the others would never come
        wrapped.module(batches).sum().backward()
        torch.autograd.grad(wrapped(batches).sum(), list(wrapped.parameters()))


def check_a_forward_under_no_sync_does_not_cancel_an_earlier_one(rank, size, device):
    batches = torch.randn(size, 2, 3, device=device)
    for is_one_pass in (True, False):
        wrapped, plain = pair(device)
        wanted = wrapped(batches[rank]).sum()
        with wrapped.no_sync():
            quiet = wrapped(batches[rank]).sum()
        for loss in [quiet + wanted] if is_one_pass else [quiet, wanted]:
            loss.backward()
        (2 * plain(batches).sum() / size).backward()
        assert_same_grads(wrapped, plain)


def check_an_older_input_does_not_make_a_pass_synchronise(rank, size, device):
    """As a generator's result is, when a discriminator's step has come in between."""
    critic = DistributedDataParallel(nn.Linear(1, 1, bias=False).to(device))
    noise = torch.full((1, 1), rank + 1.0, device=device, requires_grad=True)
    compiled = torch.compile(critic, fullgraph=True)
    for run in (
        critic,
        functools.partial(checkpoint, critic, use_reentrant=False),
        *[compiled] * 4,
    ):
        before = noise * 1
        loss = run(before.detach()).sum()
        during = noise * 1
        (loss + critic(during.detach()).sum()).backward()
        critic.zero_grad()
        with critic.no_sync():
            critic(before + during).sum().backward(retain_graph=True)
        assert critic.module.weight.grad.item() == 2 * (rank + 1)
        if rank == 0:
            critic.module(before).sum().backward()


def check_a_late_backward_synchronises(rank, size, device):
    class Hidden(nn.Linear):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=True)

    x = torch.full((1, 1), rank + 1.0, device=device, requires_grad=True)
    plain, hidden = (DistributedDataParallel(each(1, 1).to(device)) for each in (nn.Linear, Hidden))
    compiled = [(plain, torch.compile(plain, fullgraph=True)), (hidden, torch.compile(hidden))]
    for wrapped, run in [(plain, plain), (hidden, hidden), *compiled * 5]:
        late = run(x).sum()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "compile: the backward .* runs eagerly")
            run(x).sum().backward()
            wrapped.zero_grad()
            late.backward()
        assert wrapped.module.weight.grad.item() == (size + 1) / 2
    for other in [torch.neg, *[torch.compile(lambda x: x * 2)] * 4]:
        loss, during = hidden(x).sum(), other(x)
        loss.backward()
        if not rank:
            hidden.module(during).sum().backward()


def check_a_late_backward_of_a_profiled_replay_synchronises(rank, size, device):
    wrapped = DistributedDataParallel(nn.Linear(1, 1).to(device))
    compiled, x = torch.compile(wrapped), torch.full((1, 1), rank + 1.0, device=device)
    with torch.profiler.profile():
        for _ in range(5):
            loss = compiled(x).sum()
            loss.backward(retain_graph=True)
            wrapped.zero_grad()
            loss.backward()
            assert wrapped.module.weight.grad.item() == (size + 1) / 2


def check_a_local_forward_stays_local_across_other_passes(rank, size, device):
    wrapped = DistributedDataParallel(nn.Linear(1, 1, bias=False).to(device))
    x = torch.full((1, 1), rank + 1.0, device=device)
    for _ in range(2):
        with wrapped.no_sync():
            losses = [wrapped(x).sum()]
        if not rank:
            losses.append(wrapped.module(x).sum())
        for _ in range(2):
            wrapped(x).sum().backward()
        for loss in losses:
            wrapped.zero_grad()
            loss.backward()
            assert wrapped.module.weight.grad.item() == rank + 1


def check_a_gradient_penalty_with_a_backward_of_its_own(rank, size, device):
    """Through these layers, its graph has no node of the forward."""

    def backward(model, x):
        result = model(x.requires_grad_()).sum() / len(x)
        (slope,) = torch.autograd.grad(result * len(x), x, create_graph=True)
        penalty = slope.square().sum() / len(x)
        result.backward(retain_graph=True)
        penalty.backward()

    wrapped, plain = pair(
        device, lambda: nn.Sequential(nn.Conv1d(2, 4, 1), nn.ReLU(), nn.Conv1d(4, 1, 1))
    )
    batches = torch.randn(size, 2, 5, device=device)
    backward(wrapped, batches[rank, None].clone()), backward(plain, batches)
    assert_same_grads(wrapped, plain)


def check_wrapping_again_keeps_bucket_views(rank, size, device):
    wrapped = DistributedDataParallel(nn.Linear(2, 1).to(device))
    wrapped = DistributedDataParallel(wrapped.module, gradient_as_bucket_view=True)
    wrapped(torch.ones(2, device=device)).backward()
    assert len({each.grad._storage for each in wrapped.parameters()}) == 1


def check_wrappers_that_share_a_parameter(rank, size, device):
    for views in itertools.product((False, True), repeat=2):
        table, head = nn.Embedding(size, 1).to(device), nn.Linear(1, size, bias=False)
        head.weight = nn.init.ones_(table.weight)
        encoder, decoder = (
            DistributedDataParallel(module, gradient_as_bucket_view=as_views)
            for module, as_views in zip((table, head), views, strict=True)
        )
        for _ in range(2):
            table.zero_grad()
            decoder(encoder(torch.tensor([rank], device=device))).sum().backward()
            assert table.weight.grad.tolist() == [[2]] * size


def check_a_static_graph_whose_gradients_are_zeroed(rank, size, device):
    wrapped, plain = pair(device, Branches, static_graph=True)
    for _ in range(3):
        wrapped.zero_grad(set_to_none=False), plain.zero_grad()
        batches = torch.randn(size, 2, 3, device=device)
        wrapped(batches[rank].clone(), [rank % 2]).sum().backward()
        for each in range(size):
            (plain(batches[each].clone(), [each % 2]).sum() / size).backward()
        assert_same_grads(wrapped, plain)


def check_the_wrapper_inside_a_checkpoint(rank, size, device):
    for reentrant in (False, True):
        wrapped, plain = pair(device)
        x = torch.randn(size, 2, 3, device=device, requires_grad=True)
        checkpoint(wrapped, x[rank], use_reentrant=reentrant).mean().backward()
        plain(x).mean().backward()
        assert_same_grads(wrapped, plain)


class Branches(nn.Module):
    def __init__(self, reentrant=True):
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(3, 3) for _ in range(3)])
        self.reentrant = reentrant

    def forward(self, x, route):
        for head in route:
            x = checkpoint(self.heads[head], x.requires_grad_(), use_reentrant=self.reentrant)
        return x


def check_ranks_that_use_different_parameters(rank, size, device):
    for as_views in (False, True):
        options = {"find_unused_parameters": True, "gradient_as_bucket_view": as_views}
        wrapped, plain = pair(device, Branches, bucket_cap_mb=0, **options)
        # The routes of even and odd ranks. In the third, one rank's bucket leaves too early.
        for routes in ([[0], [1]], [[0], [0]], [[0, 0], [0]], [[2], [0, 1]]):
            wrapped.zero_grad(), plain.zero_grad()
            batches = torch.randn(size, 2, 3, device=device)
            wrapped(batches[rank].clone(), routes[rank % 2]).sum().backward()
            for each in range(size):
                (plain(batches[each].clone(), routes[each % 2]).sum() / size).backward()
            assert_same_grads(wrapped, plain)


def check_two_wrappers_whose_buckets_fill_at_other_times_on_each_rank(rank, size, device):
    def loss(lower, upper, x, route):
        return upper(lower(x.clone(), [0, 1, 2]), route).sum()

    for reentrant in (False, True):
        make, options = functools.partial(Branches, reentrant), {"find_unused_parameters": True}
        pairs = [pair(device, make, **options) for _ in range(2)]
        wrapped, plain = map(nn.ModuleList, zip(*pairs, strict=True))
        for routes in ([[0, 1, 2], [0, 1, 2]], [[0, 1, 2], [0, 1]], [[1], [0, 1, 2]]):
            wrapped.zero_grad(), plain.zero_grad()
            batches = torch.randn(size, 2, 3, device=device)
            loss(*wrapped, batches[rank], routes[rank % 2]).backward()
            for each in range(size):
                (loss(*plain, batches[each], routes[each % 2]) / size).backward()
            assert_same_grads(wrapped, plain)


def check_an_unused_parameter_holds_up_no_bucket(rank, size, device):
    """Or a collective further down, such as this hook's, would meet another rank's bucket."""
    make = functools.partial(Branches, reentrant=False)
    wrapped, _ = pair(device, make, bucket_cap_mb=0, find_unused_parameters=True)
    for routes in ([[0, 1, 2], [0, 1]], [[0, 2], [0, 1, 2]]):
        wrapped.zero_grad()
        x, count = torch.ones(2, 3, device=device, requires_grad=True) * 1, torch.ones(3).to(device)
        x.register_hook(lambda grad, count=count: dist.all_reduce(count))
        wrapped(x, routes[rank % 2]).sum().backward()
        assert count.tolist() == [size] * 3


def check_unused_parameters_are_named(rank, size, device):
    x = torch.randn(2, 3, device=device)
    wrapped, _ = pair(device, Branches)
    with pytest.raises(RuntimeError, match=rf"rank {rank}: heads.2.weight, heads.2.bias\. .*find_"):
        wrapped(x, [0, 1]).sum().backward()
    wrapped, _ = pair(device, Branches, static_graph=True)
    wrapped(x, [0]).sum().backward()
    with pytest.raises(RuntimeError, match="static_graph=True"):
        wrapped(x, [1]).sum().backward()


def check_freezing_after_wrapping(rank, size, device):
    wrapped, plain = pair(device)
    for is_trained in (False, True):
        for model in (wrapped.module, plain):
            model.first.requires_grad_(is_trained)
        assert_trains_alike(stepper(wrapped), wrapped, plain, steps=2)


def check_a_pass_after_one_that_failed(rank, size, device):
    wrapped, plain = pair(device, bucket_cap_mb=0)
    with (
        wrapped.module.first.weight.register_hook(lambda grad: 1 / 0),
        pytest.raises(ZeroDivisionError),
    ):
        wrapped(torch.randn(2, 3, device=device)).sum().backward()
    assert_trains_alike(stepper(wrapped), wrapped, plain, steps=2)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow, self.wide = nn.Linear(3, 4).bfloat16(), nn.Linear(4, 2)

    def forward(self, x):
        return self.wide(self.narrow(x.bfloat16()).float()).sum()


def check_bfloat16(rank, size, device):
    wrapped, plain = pair(device, Mixed, bucket_cap_mb=None)
    batches = torch.rand(size, 2, 3, device=device)
    wrapped(batches[rank]).backward()
    (plain(batches) / size).backward()
    assert_same_grads(wrapped, plain, rtol=2e-2, atol=1e-5)
    wrapped, plain = pair(device)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = wrapped(batches[rank]).float().mean(), plain(batches).float().mean()
    ours.backward(), theirs.backward()
    assert_same_grads(wrapped, plain, rtol=3e-2, atol=3e-3)


def check_buffers(rank, size, device):
    def make():
        norm = nn.BatchNorm1d(3)
        norm.running_mean.fill_(rank)
        return norm.to(device)

    x = torch.full((2, 3), 10.0 * (rank + 1), device=device)
    wrapped = DistributedDataParallel(make())
    assert wrapped.module.running_mean.tolist() == [0] * 3
    (wrapped(x) + wrapped(x)).sum().backward()
    torch.testing.assert_close(wrapped.module.running_mean[0].item(), 0.9 + rank + 1)
    with torch.no_grad():
        wrapped.eval()(x)
        torch.testing.assert_close(wrapped.module.running_mean[0].item(), 1.9)
        if rank == 0:  # further evaluations need nobody else
            wrapped(x)
    apart = DistributedDataParallel(make(), broadcast_buffers=False).eval()
    apart(x)
    assert apart.module.running_mean.tolist() == [rank] * 3
    apart.broadcast_buffers = True
    apart(x)
    assert apart.module.running_mean.tolist() == [0] * 3
    once = DistributedDataParallel(make(), broadcast_buffers=False, forward_sync_buffers=False)
    assert once.module.running_mean.tolist() == [0] * 3  # as in PyTorch, the newer argument decides
    assert DistributedDataParallel(make(), init_sync=False).module.running_mean[0] == rank


def check_models_that_differ_are_refused(rank, size, device):
    def wider(model):
        model.shared = nn.Linear(4, 5)

    def reordered(model):
        model.first = model._modules.pop("first")

    last = size - 1
    for change, phrase in [
        (wider, rf"'shared.weight' is float32\[5, 4\] on cpu on rank {last}, but float32\[4, 4\]"),
        (lambda model: model.last.double(), "'last.weight' is float64"),
        (lambda model: model.last.bias.requires_grad_(False), "'last.bias' is .* frozen"),
        (lambda model: delattr(model, "last"), f"'last.weight' is missing on rank {last}"),
        (lambda model: model.register_buffer("extra", torch.ones(1)), "buffer 'extra'"),
        (reordered, "'shared.weight' at the position where rank 0 has parameter 'first.weight'"),
    ]:
        model = Net()
        if rank == last:
            change(model)
        with pytest.raises(RuntimeError, match=phrase):
            DistributedDataParallel(model)
    with pytest.raises(RuntimeError, match=r"bucket_cap_mb is 1.0 on rank 1, but 0.0 on rank 0"):
        DistributedDataParallel(Net(), bucket_cap_mb=rank)


def check_a_group_of_some_ranks(rank, size, device):
    group = [dist.new_group(range(first, size, 2)) for first in (0, 1)][rank % 2]
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.constant_(model.weight, rank)
    wrapped = DistributedDataParallel(model, [device], "cpu", process_group=group)
    result = wrapped(torch.tensor([float(rank)]))
    assert result.is_cpu and result.item() == rank * (rank % 2)
    result.backward()
    assert model.weight.grad.item() == rank % 2 + size / 2 - 1
    with pytest.raises(TypeError, match="only the default group"):
        pickle.dumps(wrapped)


def check_copies_and_lifetimes(rank, size, device):
    wrapped, plain = pair(device)
    before, twin = copy.deepcopy(plain), copy.deepcopy(wrapped)
    assert_trains_alike(stepper(twin), twin, plain, steps=1)
    torch.testing.assert_close(*on_cpu(wrapped.parameters(), before.parameters()))
    loaded = pickle.loads(pickle.dumps(twin))
    assert_trains_alike(stepper(loaded), loaded, plain, steps=1)
    gc.disable()
    weight = weakref.ref(twin.module.first.weight)
    del twin
    assert weight() is None
    gc.enable()
