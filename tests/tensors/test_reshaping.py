import inspect

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad, gradcheck
from support.checks import raises, same


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def reshaped_base(x):
    y = x.clone().t_().unsqueeze_(0)
    y[0, 1].mul_(3)
    return y


def reshaped_view(x):
    y = x.clone()
    y[1:].transpose_(0, 1)[0].mul_(3)
    return y


def reshaped_view_of_a_changed_base(x):
    y = x.clone()
    view = y[1:].t_()
    y.mul_(x)
    return view


def view_from_before_the_reshape(x):
    y = x.clone()
    row = y[0]
    y.t_()
    row.mul_(3)
    return y


@pytest.mark.parametrize(
    "function",
    [reshaped_base, reshaped_view, reshaped_view_of_a_changed_base],
)
def test_gradients_after_reshaping_in_place(function):
    assert gradcheck(function, leaf(3, 3), check_forward_ad=True)


def test_a_view_from_before_the_reshape():
    assert gradcheck(view_from_before_the_reshape, leaf(3, 3), check_forward_ad=True)


def test_reshaping_in_place_leaves_aliases_alone():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.zeros(2, 1), torch.ones(2, 1))
        twin = x.detach()
        assert forward_ad.unpack_dual(x.squeeze_()).tangent.shape == x.shape == (2,)
        assert twin.shape == (2, 1)


def test_a_leaf_is_reshaped_only_under_no_grad():
    x = leaf(2, 3)
    held = x.sum()
    with raises("leaf Variable that requires grad"):
        x.t_()
    with torch.no_grad():
        x.t_()
    (x * torch.arange(2)).sum().backward()
    same(x.grad, [[0, 1]] * 3)
    assert held.requires_grad


def test_backward_notices_that_a_saved_tensor_was_reshaped():
    y = leaf(2, 2).clone()
    loss = y.sin().sum()
    y.t_()
    with raises("modified by an inplace operation"):
        loss.backward()


def test_views_share_memory_and_repeats_do_not(device):
    x = torch.zeros(2, 2, device=device)
    views = x.diagonal(), x.unfold(0, 1, 1), x.ravel(), x.tensor_split(2)[0], x.mH, x.reshape(4)
    copies = (
        x.repeat(1, 1),
        x.repeat_interleave(1, 0),
        x.roll(0),
        x.diag(),
        x.t().reshape(4),
        x.rot90(0),
    )
    x.fill_(1)
    assert all(each.all() for each in views)
    assert not any(each.any() for each in copies)


def test_view_as_another_dtype():
    assert torch.ones(2).view(dtype=torch.int32).tolist() == [0x3F800000] * 2
    assert torch.ones(3, 2).view(torch.uint8).shape == (3, 8)
    with raises("another size"):
        torch.ones(3).view(torch.float64)


def test_sizes_are_given_once():
    for call in (torch.zeros, torch.ones(1).view, lambda: torch.rand(2, size=(3,))):
        with raises("sizes or dimensions", TypeError):
            call()
    with raises("both dim=0 and axis=1", TypeError):
        torch.cat([torch.ones(1, 1)], 0, axis=1)


def test_broadcast_shapes():
    assert torch.broadcast_shapes((2, 1), 3, ()) == torch.Size([2, 3])
    with raises("must match"):
        torch.broadcast_shapes((2,), (3,))


def test_meshgrid_asks_for_its_indexing():
    with pytest.warns(UserWarning, match="indexing"):
        assert torch.meshgrid([torch.ones(2), torch.ones(3)])[0].shape == (2, 3)


def test_cat_promotes_and_each_part_gets_its_own_dtype_back():
    part = torch.ones(1, requires_grad=True)
    joined = torch.cat([part, torch.arange(2), torch.ones(1, dtype=torch.float64)])
    joined.sum().backward()
    assert (joined.dtype, part.grad.dtype) == (torch.float64, torch.float32)


def test_iteration():
    assert [each.item() for each in reversed(torch.arange(3))] == [2, 1, 0]
    with raises("0-d", TypeError):
        iter(torch.tensor(1))


def test_an_expanded_tensor_can_be_filled_but_not_copied_into(device):
    base = torch.ones(2, 1, device=device)
    assert base.expand(2, 3).fill_(4).tolist() == [[4] * 3] * 2
    assert not base.expand(2, 3).zero_().any()
    with raises("single memory location"):
        base.expand(2, 3).copy_(torch.ones(3))


def test_an_array_is_not_taken_for_a_tensor():
    families = tuple(
        f"autograd_gpu._ops.{name}" for name in ("shapes", "indexing", "tensors", "random")
    )
    checked = 0
    for function in filter(inspect.isfunction, vars(torch).values()):
        first, *rest = inspect.signature(function).parameters.values() or [None]
        module = inspect.unwrap(function).__module__
        if module.startswith(families) and getattr(first, "name", "") == "input":
            with raises("must be a Tensor, not ndarray", TypeError):
                function(
                    np.ones((2, 2)),
                    *[
                        (0,)
                        for each in rest
                        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
                    ],
                )
            checked += 1
    assert checked > 50
