"""Each schedule against rates worked out by hand, and resumed from a file."""

import io

import pytest

import autograd_gpu as torch
from autograd_gpu.optim import lr_scheduler as s
from support.checks import raises, same


class Countdown:
    """A function with state."""

    left = 8

    def __call__(self, epoch):
        self.left -= 1
        return self.left


SCHEDULES = {
    "lambda": (lambda o: s.LambdaLR(o, Countdown()), [7, 6, 5, 4, 3]),
    "multiplicative": (lambda o: s.MultiplicativeLR(o, lambda epoch: epoch), [1, 1, 2, 6, 24]),
    "step": (lambda o: s.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    "multi-step": (lambda o: s.MultiStepLR(o, [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125, 0.125]),
    "constant": (lambda o: s.ConstantLR(o, 0.0, 3), [0, 0, 0, 1, 1]),
    "linear": (lambda o: s.LinearLR(o, 0.25, 1, 3), [0.25, 0.5, 0.75, 1, 1]),
    "exponential": (lambda o: s.ExponentialLR(o, 2), [1, 2, 4, 8, 16]),
    "polynomial": (lambda o: s.PolynomialLR(o, 2, 2), [1, 0.25, 0, 0, 0]),
    "cosine": (lambda o: s.CosineAnnealingLR(o, 3), [1, 0.75, 0.25, 0, 0.25]),
    "restarts": (lambda o: s.CosineAnnealingWarmRestarts(o, 1, 2), [1, 1, 0.5, 1, 0.8535534]),
    "cyclic": (lambda o: s.CyclicLR(o, 1, 5, 1, mode="triangular2"), [1, 5, 1, 3, 1]),
    "one cycle": (
        lambda o: s.OneCycleLR(
            o, 4, 5, None, None, 0.4, "linear", div_factor=2, final_div_factor=2
        ),
        [2, 4, 3, 2, 1],
    ),
    "chained": (
        lambda o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 3), s.ExponentialLR(o, 2)]),
        [0.5, 1, 2, 8, 16],
    ),
    "nested": (
        lambda o: s.SequentialLR(
            o,
            [
                s.ConstantLR(o, 0.1),
                s.ChainedScheduler([s.ExponentialLR(o, 2), s.ConstantLR(o, 0.5, 2)]),
            ],
            [1],
        ),
        [0.1, 0.5, 1, 4, 8],
    ),
}


def sgd():
    return torch.optim.SGD([torch.ones(1)], lr=1.0)


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen += scheduler.get_last_lr()
        assert seen[-1] == scheduler.optimizer.param_groups[0]["lr"]
        scheduler.optimizer.step()
        scheduler.step()
    return seen


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_before_and_after_a_restart(name):
    make, expected = SCHEDULES[name]
    first, second, file = make(sgd()), make(sgd()), io.BytesIO()
    before = rates(first, 2)
    torch.save([first.optimizer.state_dict(), first.state_dict()], file)
    for part, state in zip(
        (second.optimizer, second), torch.load(io.BytesIO(file.getvalue())), strict=True
    ):
        part.load_state_dict(state)
    same(before + rates(second, 3), expected, rtol=1e-7)


def test_plateau():
    scheduler, seen = s.ReduceLROnPlateau(sgd(), factor=0.5, patience=1, cooldown=1, min_lr=0.3), []
    for loss in (3, 2, 2, 2, 2, 2, 2):
        scheduler.step(torch.tensor(loss))
        seen += scheduler.get_last_lr()
    assert seen == [1, 1, 1, 0.5, 0.5, 0.5, 0.3]


def test_a_schedule_of_ones_own():
    class Inverse(s.LRScheduler):
        def get_lr(self):
            return [lr / (1 + self.last_epoch) for lr in self.base_lrs]

    assert rates(Inverse(sgd()), 2) == [1, 0.5]


def test_misuse():
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        s.StepLR(sgd(), 1).step()
    with raises("initial_lr", KeyError):
        s.StepLR(sgd(), 1, last_epoch=3)
    with raises("list is not an Optimizer", TypeError):
        s.StepLR([], 1)
    with raises("Tried to step 6 times", ValueError):
        rates(s.OneCycleLR(sgd(), 1, 5), 6)
    with raises("belong to the same optimizer", ValueError):
        s.ChainedScheduler([s.StepLR(sgd(), 1), s.StepLR(sgd(), 1)])
