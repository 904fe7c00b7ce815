"""A recomputation repeats its forward's random numbers and autocast, and saves memory."""

import contextlib

import pytest

import autograd_gpu as torch
from autograd_gpu.utils.checkpoint import checkpoint, checkpoint_sequential
from profiling.footprint import checkpoint_saving
from support.checks import no_warnings, raises, same

both_variants = pytest.mark.parametrize("reentrant", [False, True])


def directly(function, *args, use_reentrant):
    return function(*args)


@both_variants
@pytest.mark.parametrize("inner_reentrant", [False, True])
def test_nested_regions_draw_as_if_there_were_none(device, reentrant, inner_reentrant):
    def run(call):
        own = torch.Generator(device).manual_seed(5)

        def inner(x):
            return x * torch.rand(4, device=device, generator=own) * torch.rand(4).to(device)

        def outer(x):
            return call(
                inner, x * torch.rand_like(x), use_reentrant=inner_reentrant
            ) * torch.rand_like(x)

        torch.manual_seed(3)
        x = torch.ones(4, device=device, requires_grad=True)
        loss = call(outer, x, use_reentrant=reentrant).sum()
        between = torch.rand_like(x)
        loss.backward()
        return torch.stack([x.grad, between, torch.rand_like(x)])

    same(run(checkpoint), run(directly), rtol=1e-6)


@both_variants
def test_a_region_that_seeds_does_not_seed_again_in_backward(reentrant):
    def region(x):
        torch.manual_seed(7)
        return x * torch.rand_like(x)

    x = torch.ones(4, requires_grad=True)
    y = checkpoint(region, x, use_reentrant=reentrant)
    torch.rand(1)
    state = torch.get_rng_state()
    y.sum().backward()
    same(x.grad, y)
    same(torch.get_rng_state(), state)


@both_variants
@pytest.mark.parametrize("in_forward", [False, True])
def test_autocast_is_as_it_was_in_the_forward(device, reentrant, in_forward):
    x, seen = torch.ones(2, 2, device=device, requires_grad=True), []

    def region(x):
        seen.append(torch.is_autocast_enabled(device))
        return (x @ x).sin()

    with torch.autocast(device, enabled=in_forward):
        loss = checkpoint(region, x, use_reentrant=reentrant).float().sum()
    with torch.autocast(device, enabled=not in_forward):
        loss.backward()
    assert seen == [in_forward] * 2


def test_a_region_reads_the_random_state_that_its_forward_read():
    x = torch.ones(1, requires_grad=True)
    torch.rand(64)
    y = checkpoint(lambda x: x * torch.get_rng_state().sum(), x, use_reentrant=False)
    torch.rand(64)
    y.backward()
    same(x.grad, y)


def test_the_last_op_is_not_recomputed_if_it_saves_only_its_inputs():
    x, names = torch.ones(2, 2, requires_grad=True), []
    loss = checkpoint(lambda x: x.sin() @ x, x, use_reentrant=False).sum()

    def note(record):
        names.extend([record.name] * len(record.outputs))

    with torch.profiler.add_global_callback(None, note, needs_outputs=True):
        loss.backward()
    assert (names.count("sin"), names.count("mm")) == (1, 2)


def test_context_fn_wraps_each_run():
    log = []

    @contextlib.contextmanager
    def noting(name):
        log.append(name)
        yield

    x = torch.ones(1, requires_grad=True)
    y = checkpoint(
        torch.sin, x, use_reentrant=False, context_fn=lambda: (noting("forward"), noting("again"))
    )
    assert log == ["forward"]
    y.backward()
    assert log == ["forward", "again"]


def test_a_change_to_a_saved_tensor_inside_the_region_is_caught():
    def careless(x):
        return x.exp().add_(1).sin()

    with raises("modified by an inplace operation"):
        checkpoint(careless, torch.ones(1, requires_grad=True), use_reentrant=False).backward()


def test_debug_points_at_the_first_difference():
    steps = iter([lambda x: x.cos().flip(0).sin(), lambda x: x.cos()[:1].sin()])
    y = checkpoint(
        lambda x: next(steps)(x), torch.ones(2, requires_grad=True), use_reentrant=False, debug=True
    )
    with raises("first difference is op 1: flip(float32[2] on cpu, (0,)) in the forward, slice("):
        y.sum().backward()


@both_variants
def test_sequential_recomputes_all_but_the_last_segment(reentrant):
    calls = []
    steps = [lambda x, number=number: calls.append(number) or x.sin() for number in range(5)]
    checkpoint_sequential(steps, 2, torch.ones(1, requires_grad=True), reentrant).backward()
    assert calls == [0, 1, 2, 3, 4, 0, 1]
    with raises("segments", ValueError):
        checkpoint_sequential(steps, 6, torch.ones(1), reentrant)


def test_checkpointing_twelve_blocks_cuts_peak_memory_five_times():
    assert checkpoint_saving() >= 5


EXTRA_USES = {
    "a lasting generator": lambda own: torch.rand(3, device=own.device, generator=own),
    "a new generator": lambda own: torch.rand(
        3, device=own.device, generator=torch.Generator(own.device).manual_seed(1)
    ),
    "the seed": lambda own: torch.initial_seed(),
    "the states": lambda own: (torch.get_rng_state(), torch.cuda.get_rng_state_all()),
}


@both_variants
@pytest.mark.parametrize("run", [0, 1], ids=["forward", "recomputation"])
@pytest.mark.parametrize("extra", EXTRA_USES)
def test_a_use_of_a_generator_in_one_run_shifts_no_other_draw(device, reentrant, run, extra):
    own, runs = torch.Generator(device), iter(range(2))

    def region(x):
        if next(runs) == run:
            EXTRA_USES[extra](own)
        made = torch.Generator(device).manual_seed(2)
        return x * torch.rand_like(x) * torch.rand_like(x, generator=made) * torch.rand_like(x)

    x = torch.ones(4, device=device, requires_grad=True)
    y = checkpoint(region, x, use_reentrant=reentrant)
    with no_warnings():
        y.sum().backward()
    same(x.grad, y, rtol=1e-6)


@both_variants
def test_generators_that_a_region_makes_repeat_however_they_are_seeded(device, reentrant):
    kept = []

    def region(x):
        if not kept:
            kept.append(torch.Generator(device))
        first, second = torch.Generator(device), torch.Generator(device)
        first.seed(), second.seed()
        for generator in (kept[0], first, second, first):
            x = x * torch.rand_like(x, generator=generator)
        return x

    x = torch.ones(4, device=device, requires_grad=True)
    y = checkpoint(region, x, use_reentrant=reentrant)
    y.sum().backward()
    same(x.grad, y, rtol=1e-6)


@both_variants
def test_a_recomputation_that_runs_out_of_draws_warns(reentrant):
    counts = iter([1, 2])

    def region(x):
        return x * [torch.rand_like(x) for _ in range(next(counts))][-1]

    y = checkpoint(region, torch.ones(1, requires_grad=True), use_reentrant=reentrant)
    with pytest.warns(UserWarning, match="more often than the forward"):
        y.backward()


def test_an_early_stop_runs_the_hooks_that_are_always_called():
    module, log = torch.nn.Linear(3, 3), []
    module.register_forward_pre_hook(lambda *_: log.append("enter"))
    module.register_forward_hook(lambda *_: log.append("done"))
    module.register_forward_hook(lambda *_: log.append("leave"), always_call=True)
    checkpoint(module, torch.ones(3, requires_grad=True), use_reentrant=False).sum().backward()
    assert log == ["enter", "done", "leave", "enter", "leave"]
