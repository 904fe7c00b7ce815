"""Groups, state, hooks, and what a step costs. The op records check the arithmetic."""

import copy
import pickle

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import optim
from autograd_gpu._core.modes import switched
from autograd_gpu._ops.optimizers.updates import SETTINGS, sgd_
from support.checks import only_our_kernels, raises, same

FIRST_ORDER = {
    "SGD": {"momentum": 0.9},
    "AdamW": {"amsgrad": True},
    "RMSprop": {"centered": True},
    "Adadelta": {},
    "Adagrad": {"lr_decay": 0.1},
}
each_first_order = pytest.mark.parametrize("name", FIRST_ORDER)


def with_grad(*shape, **options):
    param = torch.ones(shape, requires_grad=True, **options)
    param.grad = torch.full(shape, 0.5, **options)
    return param


def make(name, params, lr=0.1):
    return getattr(optim, name)(params, lr=lr, **FIRST_ORDER[name])


@pytest.mark.simulator
@each_first_order
def test_a_step_never_waits_and_uploads_only_changed_settings(name):
    optimizer = make(name, [with_grad(4, device="cuda") for _ in range(3)])
    optimizer.step()
    with only_our_kernels(), cudasim.profile() as steady:
        optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.2
    with cudasim.profile() as changed:
        optimizer.step()
    assert steady.host_syncs == steady.host_to_device_bytes == changed.host_syncs == 0
    assert 0 < changed.host_to_device_bytes <= 48
    assert name != "AdamW" or steady.launches == 2


@each_first_order
@pytest.mark.parametrize("compiles", [False, True])
def test_groups_that_share_a_launch_keep_their_own_options(name, device, compiles):
    def groups():
        own = {"lr": 0.5}, {"weight_decay": 0.25}, {"maximize": True}, {"lr": 0.01}
        return [{"params": [with_grad(3, device=device) for _ in "ab"]} | each for each in own]

    together, apart = make(name, groups()), [make(name, [each]) for each in groups()]
    step = torch.compile(lambda: together.step(), fullgraph=True) if compiles else together.step
    for turn in range(5):
        together.param_groups[3]["lr"] = apart[3].param_groups[0]["lr"] = 0.01 * turn
        for each in (step, *[each.step for each in apart]):
            each()
    for group, alone in zip(together.param_groups, apart, strict=True):
        same(torch.cat(group["params"]), torch.cat(alone.param_groups[0]["params"]), rtol=1e-5)


def test_one_update_gives_each_parameter_its_own_settings(device):
    params, grads = ([torch.ones(2, device=device) for _ in range(3)] for _ in range(2))
    slow, decaying = torch.zeros(2, SETTINGS, device=device)
    slow[0], decaying[0], decaying[1] = 0.25, 0.5, 2
    sgd_(params, grads, [], [], [slow, decaying, slow], (False, False, False), False)
    assert [each.tolist() for each in params] == [[0.75] * 2, [-0.5] * 2, [0.75] * 2]


@pytest.mark.simulator
def test_a_learning_rate_for_each_layer_costs_no_launch():
    groups = [{"params": [with_grad(4, device="cuda")], "lr": 0.9**layer} for layer in range(30)]
    optimizer = optim.AdamW(groups)
    optimizer.step()
    with cudasim.profile() as counts:
        optimizer.step()
    assert counts.launches == 2


def test_a_group_sees_what_earlier_ones_wrote(device):
    rate, weight, whole = (with_grad(*shape, device=device) for shape in ((), (2,), (3,)))
    part = whole.detach()[1:].requires_grad_()
    part.grad = torch.ones_like(part)
    groups = [{"params": [each]} for each in (rate, weight, whole, part)]
    groups[1]["lr"] = rate
    optim.SGD(groups, lr=1).step()
    same(weight, [0.75, 0.75])
    same(whole, [0.5, -0.5, -0.5])


@pytest.mark.cuda
@pytest.mark.parametrize("shared", ["parameter", "gradient", "later gradient", "state"])
def test_groups_that_share_memory_take_turns(shared):
    def run(**options):
        idle, a, b = (with_grad(64, device="cuda") for _ in range(3))
        if shared == "parameter":
            b = torch.from_dlpack(a.detach()).requires_grad_()
            b.grad = idle.grad
        optimizer = optim.Adam([{"params": [each]} for each in (idle, a, b)], eps=1, **options)
        optimizer.step()
        if shared == "state":
            optimizer.state[b] = optimizer.state[a]
        elif shared != "parameter":
            reader, source = (b, a) if shared == "gradient" else (a, b)
            reader.grad = source.detach()
        optimizer.step()
        return torch.cat([a, b])

    assert torch.equal(run(), run(foreach=False))


@pytest.mark.parametrize("bad", [None, "fast"])
def test_a_bad_rate_raises_and_earlier_groups_have_taken_their_step(device, bad):
    groups = [{"params": [with_grad(device=device)], "lr": lr} for lr in (1, 1, bad)]
    optimizer = optim.SGD(groups, momentum=0.5, dampening=0.5)
    with pytest.raises((TypeError, ValueError), match="float"):
        optimizer.step()
    assert [group["params"][0].item() for group in groups] == [0.5, 0.5, 1]
    assert [state["momentum_buffer"].item() for state in optimizer.state.values()] == [0.5, 0.5]


@each_first_order
def test_a_recorded_step_replays_with_new_settings(name):
    def record(primitive, args, compute):
        tape.append((compute, args, compute(*args)))
        return tape[-1][2]

    tape, params = [], [with_grad(2), with_grad(2)]
    eager, replayed = (make(name, [param]) for param in params)
    for lr in (0.1, 0.2, 0.3):
        eager.param_groups[0]["lr"] = lr
        eager.step()
    replayed.step()
    replayed.param_groups[0]["lr"] = 0.2
    with switched(interceptors=(record,)):
        replayed.step()
    replayed.param_groups[0]["lr"] = 0.3
    replayed._refresh_settings()
    for compute, args, result in tape:
        fresh = compute(*args)
        if result is not None:
            result.data.copy_(fresh.data)
    same(params[1], params[0], rtol=0, atol=0)


@pytest.mark.cuda
def test_adam_across_batches_blocks_dtypes_and_devices():
    shapes = [(4099,), *[(3,)] * 61]
    starts = [torch.randn(shape) for shape in shapes] + [torch.randn(2, dtype=torch.float64)]
    on_cpu, on_gpu = ([each.to(device, copy=True) for each in starts] for device in ("cpu", "cuda"))
    for param in on_cpu + on_gpu:
        param.grad = param * 2
    optim.Adam(on_cpu + on_gpu, lr=0.1, eps=1.0).step()
    for start, *params in zip(starts, on_cpu, on_gpu, strict=True):
        for param in params:
            same(param, start - 0.2 * start / (2 * start.abs() + 1), rtol=1e-5, atol=1e-6)


@pytest.mark.simulator
@pytest.mark.parametrize("transposed_grad", [True, False])
def test_adam_copies_only_tensors_whose_layouts_differ(transposed_grad):
    param, grad = torch.zeros(3, 2, device="cuda").T, torch.randn(3, 2, device="cuda").T
    param.grad = grad if transposed_grad else grad.contiguous()
    optimizer = optim.Adam([param], lr=0.5)
    optimizer.step()
    with cudasim.profile() as counts:
        optimizer.step()
    same(param, -grad.sign(), rtol=1e-5)
    assert (counts.launches == 2) == transposed_grad


@each_first_order
def test_a_learning_rate_in_a_tensor(name, device):
    params, lr = [with_grad(2, device=device) for _ in range(2)], torch.tensor(0.5, device=device)
    for param, rate in zip(params, (0.5, lr), strict=True):
        optimizer = make(name, [param], rate)
        scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for _ in range(2):
            optimizer.step()
            scheduler.step()
    same(*params)
    assert lr == 0.125


@each_first_order
def test_state_moves_to_the_parameters_and_is_not_shared(name, device):
    source, target = with_grad(2, dtype=torch.float64), with_grad(2, device=device)
    first, second = make(name, [source]), make(name, [target], lr=9)
    first.step()
    target.data.copy_(source.data)
    second.load_state_dict(first.state_dict())
    for each in second.state[target].values():
        assert (each.device, each.dtype) == (target.device, torch.float32)
    first.step()
    second.step()
    same(target, source, rtol=1e-6)


@each_first_order
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_continues_alike(name, duplicate):
    optimizer = make(name, [param := with_grad(2)])
    optimizer.step()
    twin = duplicate(optimizer)
    [other] = twin.param_groups[0]["params"]
    other.grad = param.grad
    optimizer.step()
    twin.step()
    same(other, param)


def test_adam_refuses_the_state_of_another_model():
    small, large = optim.Adam([with_grad(2)]), optim.Adam([with_grad(9)])
    small.step()
    large.load_state_dict(small.state_dict())
    with raises("shape [9] has a gradient or state of autograd_gpu.float32 and shape [2]"):
        large.step()


@each_first_order
def test_backward_notices_a_step(name):
    param = with_grad(2)
    loss = param.square().sum()
    make(name, [param]).step()
    with raises("modified by an inplace operation"):
        loss.backward()


def test_groups_names_and_closures():
    first, second, idle = with_grad(), with_grad(), torch.ones(1, requires_grad=True)
    optimizer = optim.SGD([("first", first), ("idle", idle)], lr=0.25)
    optimizer.add_param_group({"params": [("second", second)], "lr": 1})

    def closure():
        optimizer.zero_grad()
        (first + second).backward()
        return "loss"

    with torch.no_grad():
        assert optimizer.step(closure) == "loss"
    assert (first, second, idle) == (0.75, 0, 1)
    groups = optimizer.state_dict()["param_groups"]
    assert [each["params"] for each in groups] == [[0, 1], [2]]
    assert [each["param_names"] for each in groups] == [["first", "idle"], ["second"]]
    assert "Parameter Group 1\n    dampening: 0\n" in repr(optimizer)


def test_zero_grad_can_keep_the_memory():
    param = with_grad(2)
    param.grad = grad = param * 2
    optim.SGD([param]).zero_grad(set_to_none=False)
    assert param.grad is grad
    assert (grad.tolist(), grad.requires_grad) == ([0, 0], False)


def test_step_hooks_run_once_round_a_subclass():
    class Logged(optim.SGD):
        @torch.no_grad()
        def step(self, note=None):
            events.append(note)
            super().step()

    events, optimizer = [], Logged([with_grad()])
    with (
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"note": "changed"})),
        optimizer.register_step_post_hook(lambda *_: events.append("after")),
    ):
        optimizer.step()
    optimizer.step("plain")
    assert events == ["changed", "after", "plain"]


def test_state_dict_hooks():
    events, optimizer = [], optim.SGD([with_grad()])
    optimizer.register_state_dict_pre_hook(lambda _: events.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: events.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: events.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert events == ["first", "second", "loaded"]


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (lambda p: optim.SGD([]), ValueError, "empty parameter list"),
        (lambda p: optim.SGD(p), TypeError, "iterable of Tensors"),
        (lambda p: optim.SGD([1.0]), TypeError, "can only optimize Tensors"),
        (lambda p: optim.SGD([p * 2]), ValueError, "non-leaf"),
        (lambda p: optim.SGD([{"params": {p}}]), TypeError, "ordered collections"),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), ValueError, "more than one"),
        (lambda p: optim.SGD([p], lr=-1), ValueError, "Invalid learning rate: -1"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "requires a momentum"),
        (lambda p: optim.Adam([p], betas=(0.9, 1.0)), ValueError, "beta parameter at index 1"),
        (lambda p: optim.Adam([p], differentiable=True), NotImplementedError, "not supported"),
        (lambda p: optim.LBFGS([p], line_search_fn="x").step(int), RuntimeError, "strong_wolfe"),
        (lambda p: optim.SGD([p]).load_state_dict({"param_groups": []}), ValueError, "number of"),
    ],
)
def test_bad_arguments(call, kind, phrase):
    with raises(phrase, kind):
        call(with_grad(2))


def rosenbrock_step(optimizer, point):
    def closure():
        optimizer.zero_grad()
        loss = 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2
        loss.backward()
        return loss

    optimizer.step(closure)


def test_lbfgs_finds_the_end_of_a_curved_valley(device):
    point = torch.tensor([-1.2, 1], dtype=torch.float64, device=device, requires_grad=True)
    rosenbrock_step(
        optim.LBFGS([point], max_iter=60, history_size=3, line_search_fn="strong_wolfe"), point
    )
    same(point, np.ones(2), rtol=1e-4)


@pytest.mark.parametrize("line_search_fn", [None, "strong_wolfe"])
def test_lbfgs_resumes_exactly(line_search_fn):
    point = torch.tensor([-1.2, 1], requires_grad=True)
    optimizer = optim.LBFGS([point], 0.1, 3, line_search_fn=line_search_fn)
    rosenbrock_step(optimizer, point)
    resumed = optim.LBFGS([twin := point.detach().clone().requires_grad_()])
    resumed.load_state_dict(optimizer.state_dict())
    rosenbrock_step(optimizer, point)
    rosenbrock_step(resumed, twin)
    assert twin.tolist() == point.tolist()


def test_the_line_search_backs_away_from_an_overflow():
    x = torch.tensor([-3.0], requires_grad=True)
    optimizer = optim.LBFGS([x], lr=500, max_eval=99, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x.exp() - x).sum()).backward()
        return loss

    optimizer.step(closure)
    same(x, [0], atol=1e-2)


def test_a_parameter_that_is_listed_twice_takes_two_steps(device):
    twice, once = with_grad(3, device=device), with_grad(3, device=device)
    with pytest.warns(UserWarning, match="duplicate parameters"):
        doubled = make("AdamW", [twice, twice])
    doubled.step()
    single = make("AdamW", [once])
    single.step()
    single.step()
    assert doubled.state[twice]["step"].item() == 2
    same(twice, once)


def _with_gradient(device):
    param = torch.ones(1, device=device, requires_grad=True)
    param.grad = torch.ones_like(param)
    return param


@pytest.mark.parametrize("kind", [int, "cpu", torch.float64, torch.int64, torch.bfloat16])
def test_a_step_count_that_was_set_by_hand(kind, device):
    optimizer = torch.optim.Adam([param := _with_gradient(device)], lr=0.1)
    optimizer.step()
    state = optimizer.state[param]
    state["step"] = 1 if kind is int else state["step"].to(kind)
    optimizer.step()
    assert (state["step"].item(), param.item()) == (2, pytest.approx(0.8))


def test_a_compiled_step_after_a_group_was_removed(device):
    params = [_with_gradient(device) for _ in range(2)]
    optimizer = torch.optim.SGD([{"params": [each]} for each in params], lr=1)
    optimizer.step()
    optimizer.param_groups.pop()
    step = torch.compile(lambda: optimizer.step(), fullgraph=True)
    for _ in range(5):
        step()
    assert [each.item() for each in params] == [-5, 0]


def test_groups_that_share_a_rate_still_do_after_loading(device):
    groups = [{"params": [_with_gradient(device)]} for _ in range(2)]
    optimizer = torch.optim.SGD(groups, lr=torch.tensor(0.5, device=device))
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.param_groups[0]["lr"].fill_(2)
    assert optimizer.param_groups[1]["lr"].item() == 2


def test_the_smallest_eps_still_guards_a_zero_gradient(device):
    param = _with_gradient(device)
    param.grad.zero_()
    torch.optim.Adam([param], eps=torch.finfo(torch.float32).tiny).step()
    assert param.item() == 1


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_loading_keeps_the_dtype_of_a_custom_step_count(dtype, device):
    param = with_grad(2, device=device)
    custom, adam = optim.Optimizer([param], {}), optim.Adam([param])
    for optimizer in (custom, adam):
        optimizer.state[param]["step"] = torch.tensor(2**24 + 1, dtype=dtype)
        optimizer.load_state_dict(optimizer.state_dict())
    step = custom.state[param]["step"]
    assert (step.item(), step.dtype, step.device) == (2**24 + 1, dtype, param.device)
    assert adam.state[param]["step"].dtype is torch.float32


def test_loading_takes_a_step_count_from_numpy():
    adam = optim.Adam([param := with_grad(2)])
    adam.state[param]["step"] = np.int64(3)
    adam.load_state_dict(adam.state_dict())
    assert adam.state[param]["step"].equal(torch.tensor(3.0))


def test_zeroing_gradients_of_every_kind(device):
    dtypes = torch.float32, torch.bfloat16, torch.complex64
    params = [torch.ones(n, 3, dtype=each, device=device) for n in (0, 2, 900) for each in dtypes]
    flat = torch.full((13,), 7.0, device=device)
    for param in params:
        param.requires_grad_().grad = torch.full_like(param, np.nan)
    params[3].grad, params[6].grad = flat[1:7].view(2, 3), torch.ones(3, 900, device=device).T
    grads, versions = [each.grad for each in params], [each.grad._version for each in params]
    torch.optim.SGD([*params, torch.ones(1, requires_grad=True)]).zero_grad(set_to_none=False)
    for param, grad, version in zip(params, grads, versions, strict=True):
        assert param.grad is grad and not grad.any() and grad._version == version + 1
    assert flat.tolist() == [7] + [0] * 6 + [7] * 6


@pytest.mark.simulator
def test_zeroing_gradients_takes_a_launch_for_hundreds():
    model = torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(100)]).cuda()
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    for owner in (model, torch.optim.SGD(model.parameters())):
        with cudasim.profile() as counts:
            owner.zero_grad(set_to_none=False)
        assert counts.launches == 1
