"""Optimizers, schedulers and the gradient scaler follow PyTorch's trajectories."""

import numpy as np
import pytest
import torch as reference

import autograd_gpu as ours
from support.checks import same

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "foreach": False}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True, "weight_decay": 0.1}),
    ("Adam", {"decoupled_weight_decay": True, "weight_decay": 0.3, "foreach": False}),
    ("AdamW", {"maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.7, "eps": 0.1, "centered": True, "momentum": 0.5}),
    ("RMSprop", {"weight_decay": 0.2, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.3, "weight_decay": 0.1, "initial_accumulator_value": 2.0}),
]


def descend(lib, name, options, dtype, device):
    rng = np.random.default_rng(0)

    def draw(shape):
        real, imag = rng.normal(size=(2, *shape))
        values = np.asarray(real + 1j * imag if "complex" in dtype else real)
        return lib.from_numpy(values).to(device, getattr(lib, dtype))

    params = [draw(shape).requires_grad_() for shape in [(3, 2), (), (4,)]]
    groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.02}]
    optimizer = getattr(lib.optim, name)(groups, lr=0.1, **options)
    for step in range(6):
        for index, param in enumerate(params):
            param.grad = None if step == index else draw(param.shape)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.7
    return params, optimizer.state_dict()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_trajectory_and_state(name, options, dtype, device):
    params, state = descend(ours, name, options, dtype, device)
    expected_params, expected = descend(reference, name, options, dtype, "cpu")
    for param, wanted in zip(params, expected_params, strict=True):
        same(param, wanted)
    assert state["param_groups"] == expected["param_groups"]
    assert state["state"].keys() == expected["state"].keys()
    for index, wanted in expected["state"].items():
        assert state["state"][index].keys() == wanted.keys()
        for key, value in wanted.items():
            same(state["state"][index][key], value)


OBJECTIVES = {
    "rosenbrock": lambda x, y: (100 * (y - x**2) ** 2 + (1 - x) ** 2).sum(),
    "wavy": lambda x, y: ((3 * x).sin() * y.cos() + 0.1 * (x * x + y * y)).sum(),
    "shallow": lambda x, y: 1e-3 * ((x - 9) ** 4 + (y + 20) ** 2).sum(),
    "kinked": lambda x, y: ((x * x + 1e-4).sqrt() + (y - x).exp() - y).sum(),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "history_size": 3},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_eval": 40},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_eval": 3},
    ],
)
def test_lbfgs(objective, options):
    def run(lib):
        x, y = (
            lib.tensor(each, dtype=lib.float64, requires_grad=True)
            for each in ([-1.2, 0.3], [1.0, 2.0])
        )
        optimizer, visited = lib.optim.LBFGS([x, y], max_iter=5, **options), []

        def closure():
            optimizer.zero_grad()
            visited.append(x.tolist() + y.tolist())
            loss = OBJECTIVES[objective](x, y)
            loss.backward()
            return loss.detach()

        losses = [float(optimizer.step(closure)) for _ in range(3)]
        state = optimizer.state[x]
        return visited, losses, [state["func_evals"], state["n_iter"], len(state["ro"])]

    for actual, expected in zip(run(ours), run(reference), strict=True):
        same(actual, expected, rtol=1e-6, atol=1e-8)


SCHEDULES = [
    lambda s, o: s.LambdaLR(o, [lambda epoch: 1 / (epoch + 2), lambda epoch: 0.9**epoch]),
    lambda s, o: s.MultiplicativeLR(o, lambda epoch: 1 - 1 / (epoch + 2)),
    lambda s, o: s.StepLR(o, 3, 0.5),
    lambda s, o: s.MultiStepLR(o, [0, 4, 4, 9]),
    lambda s, o: s.ConstantLR(o),
    lambda s, o: s.LinearLR(o, 0.1, 0.8, 7),
    lambda s, o: s.LinearLR(o, 1.0, 0.0, 7),
    lambda s, o: s.ExponentialLR(o, 0.8),
    lambda s, o: s.PolynomialLR(o, 9, 2.0),
    lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    lambda s, o: s.CosineAnnealingLR(o, 1),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    lambda s, o: s.CyclicLR(o, 0.1, [1.0, 2.0], 3, 2),
    lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, mode="triangular2", cycle_momentum=False),
    lambda s, o: s.CyclicLR(o, 0.1, 1.0, 2, mode="exp_range", gamma=0.9),
    lambda s, o: s.CyclicLR(
        o, 0.1, 1.0, 2, scale_fn=lambda x: 1 / (1 + x), scale_mode="iterations"
    ),
    lambda s, o: s.OneCycleLR(o, [1.0, 2.0], 20),
    lambda s, o: s.OneCycleLR(o, 1.0, None, 4, 5, anneal_strategy="linear", three_phase=True),
    lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.StepLR(o, 2), s.CosineAnnealingLR(o, 30)]),
    lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o), s.CosineAnnealingLR(o, 9), s.StepLR(o, 2)], [5, 12]
    ),
    lambda s, o: s.SequentialLR(o, [s.ConstantLR(o), s.LambdaLR(o, lambda e: 1 / (e + 1))], [0]),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CosineAnnealingWarmRestarts(o, 4)], [3]),
]


def two_groups(lib, name="SGD"):
    groups = [{"params": [lib.ones(1)]}, {"params": [lib.ones(1)], "lr": 0.5}]
    return getattr(lib.optim, name)(groups, lr=0.2)


def follow(optimizer, scheduler, arguments):
    seen = []
    for each in arguments:
        groups = optimizer.param_groups
        seen += [*scheduler.get_last_lr(), *(group["lr"] for group in groups)]
        seen += [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        optimizer.step()
        scheduler.step(*each)
    return seen


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("make", SCHEDULES)
def test_schedule(make, name):
    def run(lib):
        optimizer = two_groups(lib, name)
        return follow(optimizer, make(lib.optim.lr_scheduler, optimizer), [()] * 20)

    same(run(ours), run(reference))


@pytest.mark.parametrize("make", SCHEDULES)
def test_schedule_continues_from_the_state_of_pytorch(make):
    optimizers = two_groups(ours), two_groups(reference)
    mine = make(ours.optim.lr_scheduler, optimizers[0])
    theirs = make(reference.optim.lr_scheduler, optimizers[1])
    follow(optimizers[1], theirs, [()] * 7)
    optimizers[0].load_state_dict(optimizers[1].state_dict())
    mine.load_state_dict(theirs.state_dict())
    same(follow(optimizers[0], mine, [()] * 12), follow(optimizers[1], theirs, [()] * 12))


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("make", SCHEDULES[:19])
def test_jumping_to_an_epoch(make):
    def run(lib):
        optimizer = two_groups(lib)
        return follow(optimizer, make(lib.optim.lr_scheduler, optimizer), [(7,), (2,), (13,), (0,)])

    same(run(ours), run(reference))


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateau(mode, threshold_mode):
    def run(lib):
        optimizer = two_groups(lib)
        scheduler = lib.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, mode, 0.5, 1, 0.1, threshold_mode, 2, [0.03, 0], 0.02
        )
        return follow(optimizer, scheduler, np.random.default_rng(0).uniform(1, 3, (40, 1)))

    same(run(ours), run(reference))


def test_grad_scaler():
    def run(lib):
        x = lib.ones(3, requires_grad=True)
        optimizer, seen = lib.optim.SGD([x], lr=0.1), []
        scaler = lib.amp.GradScaler("cpu", 3e4, 1.7, 0.3, growth_interval=2)
        for _ in range(15):
            optimizer.zero_grad()
            scaler.scale((x.half() * 3).float().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            seen.append([*x.tolist(), *scaler.state_dict().values()])
        return seen

    same(run(ours), run(reference), rtol=1e-6, atol=1e-6)
