import copy
import itertools
import pickle

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.nn.modules.module import (
    register_module_forward_hook,
    register_module_forward_pre_hook,
)
from support.checks import raises, same


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(3.0))

    def forward(self, x, offset=0):
        return self.weight * x + offset


def one(**options):
    return torch.tensor(1.0, **options)


def test_forward_hooks_replace_arguments_and_outputs_in_order():
    module = Scale()
    handles = [
        module.register_forward_pre_hook(lambda _, args: args[0] + 1),
        module.register_forward_pre_hook(lambda _, args: (args[0] * 2,), prepend=True),
        module.register_forward_pre_hook(
            lambda _, args, kw: (args, {"offset": 1}), with_kwargs=True
        ),
        module.register_forward_hook(lambda _, args, output: -output),
        module.register_forward_hook(lambda _, a, kw, out: out + kw["offset"], with_kwargs=True),
    ]
    twin = copy.deepcopy(module)
    same(module(one()), -9)
    for handle in handles:
        handle.remove()
    same(module(one()), 3)
    same(twin(one()), -9)


def test_global_hooks_see_every_module():
    events, model = [], nn.Sequential(Scale())
    with (
        register_module_forward_pre_hook(lambda module, _: events.append(("in", module))),
        register_module_forward_hook(lambda module, *_: events.append(("out", module))),
    ):
        model(one())
    model(one())
    assert events == [("in", model), ("in", model[0]), ("out", model[0]), ("out", model)]


def test_always_call_hooks_run_once_despite_errors():
    module, calls = Scale(), []
    module.register_forward_hook(lambda *_: calls.append("first"), always_call=True)
    module.register_forward_hook(lambda *_: 1 / 0)
    module.register_forward_hook(lambda *_: calls.append("last"), always_call=True)
    for argument, error in ((None, TypeError), (one(), ZeroDivisionError)):
        with pytest.raises(error):
            module(argument)
    assert calls == ["first", "last"] * 2
    module.register_forward_hook(lambda *_: [][0], always_call=True)
    with pytest.raises(TypeError), pytest.warns(UserWarning, match="silenced"):
        module(None)


def test_backward_hooks_replace_gradients(device):
    module, x, seen = Scale().to(device), one(requires_grad=True, device=device), []

    def hook(_, grad_input, grad_output):
        seen.extend([grad_input[0].item(), grad_input[1], grad_output[0].item()])
        return grad_input[0] + 1, None

    module.register_full_backward_pre_hook(lambda _, grad_output: (2 * grad_output[0],))
    module.register_full_backward_hook(hook)
    module(x, 5).backward()
    assert seen == [6, None, 2]
    same(x.grad, 7)
    same(module.weight.grad, 2)


def test_a_backward_hook_runs_when_no_input_requires_grad():
    module, seen = Scale(), []
    module.register_full_backward_hook(lambda _, *grads: seen.append(grads))
    module(one()).backward()
    assert seen == [((None,), (1,))]


def test_backward_hooks_allow_second_derivatives_and_forward_mode():
    module = nn.Tanh()
    module.register_full_backward_hook(lambda *_: None)
    x = torch.randn(2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(module, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(module, x)


def test_misused_hooks():
    module = Scale()
    with raises("must be callable", TypeError):
        module.register_forward_hook(None)
    with module.register_forward_pre_hook(lambda *_: one(), with_kwargs=True), raises("new_kwargs"):
        module(one())
    module.register_full_backward_hook(lambda *_: (one(), one()))
    with raises("invalid number of grad_input"):
        module(one(requires_grad=True)).backward()
    with raises("no input requires gradient"):
        module(one(), one()).backward()
    with raises("inplace"):
        module(one()).add_(1)


def test_state_dict_hooks_can_rename_a_key():
    def rename(state, old, new):
        state[new] = state.pop(old)

    model, prefixes = nn.Sequential(Scale()), []
    child = model[0]
    child.register_state_dict_pre_hook(lambda _, prefix, keep_vars: prefixes.append(prefix))
    child.register_state_dict_post_hook(lambda _, state, *a: rename(state, "0.weight", "0.w"))
    child.register_load_state_dict_pre_hook(lambda _, state, *a: rename(state, "0.w", "0.weight"))
    model.register_load_state_dict_post_hook(lambda _, keys: keys.unexpected_keys.remove("old"))
    state = {"0.w": one(), "old": one()}
    model.load_state_dict(state)
    assert list(state) == ["0.w", "old"]
    assert model.state_dict() == {"0.w": 1}
    assert prefixes == ["0."]


def doubling(module, args, output):
    return output * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_handle_removes_the_hook_of_the_copy(duplicate):
    module = nn.Identity()
    module.handle = module.register_forward_hook(doubling)
    twin = duplicate(module)
    assert twin(1) == 2
    twin.handle.remove()
    assert (module(1), twin(1)) == (2, 1)
    duplicate(twin).handle.remove()


def test_a_new_hook_does_not_replace_an_unpickled_one(monkeypatch):
    module = nn.Identity()
    taken = module.register_forward_hook(doubling).id
    twin = pickle.loads(pickle.dumps(module))
    monkeypatch.setattr(torch._core.hooks, "_ids", itertools.count(taken))  # as in a new process
    twin.register_forward_hook(doubling)
    assert twin(1) == 4


def test_a_module_that_holds_a_multi_grad_hook_can_be_copied():
    module, seen = nn.Linear(1, 1), []
    module.handle = torch.autograd.graph.register_multi_grad_hook([module.bias], seen.append)
    copy.deepcopy(module).handle.remove()
    module(torch.ones(1)).backward()
    assert len(seen) == 1
