"""The C++ forms of the optimizers' updates and of clipping."""

import math

import pytest

import autograd_gpu as torch
from autograd_gpu import nn, optim
from support.compiling import assert_alike, replayed


class Training:
    """One optimizer of each kind, on parameters of several sizes and layouts."""

    def __init__(self, dtype, kinds):
        torch.manual_seed(0)
        self.optimizers, self.params = [], []
        for kind, options in kinds:
            values = torch.randn(2500), torch.randn(()), torch.randn(5, 7).T
            params = [each.to(dtype) for each in values] + [torch.randn(40).to(dtype)[::2]]
            self.params += [param.requires_grad_() for param in params]
            self.optimizers.append(kind(params, lr=0.01, **options))

    def step(self, weight):
        for param in self.params:
            param.grad = (param.detach().sin() * weight).contiguous()
        norm = nn.utils.clip_grad_norm_(self.params, 50)
        nn.utils.clip_grad_value_(self.params, 0.5)
        for optimizer in self.optimizers:
            optimizer.step()
        return norm

    def tensors(self):
        states = [state for each in self.optimizers for state in each.state.values()]
        return self.params + [value for state in states for value in state.values()]


KINDS = [
    (optim.AdamW, {}),
    (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (optim.Adagrad, {"lr_decay": 0.1}),
    (optim.Adadelta, {"weight_decay": 0.1}),
]


@pytest.mark.parametrize(("dtype", "kinds"), [(torch.float32, KINDS), (torch.float64, KINDS[:1])])
def test_replayed_steps_follow_their_settings(dtype, kinds):
    eager, other = Training(dtype, kinds), Training(dtype, kinds)
    compiled = torch.compile(other.step, fullgraph=True)
    for _ in range(4):
        eager.step(torch.tensor(1.0))
        compiled(torch.tensor(1.0))
    for weight in (0.1, 9.0, math.nan):  # clipped by neither, by both, and to NaN
        for optimizer in eager.optimizers + other.optimizers:
            optimizer.param_groups[0]["lr"] *= 2
        assert_alike(replayed(compiled, torch.tensor(weight)), eager.step(torch.tensor(weight)))
        assert_alike(other.tensors(), eager.tensors())
    assert "through NumPy" not in compiled.explain()
