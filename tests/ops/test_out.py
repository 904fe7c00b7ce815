"""The ``out=`` argument."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same


def test_the_result_is_written_and_returned(device):
    x = torch.tensor([[3.0, 4.0], [8.0, 6.0]], device=device)
    buffer = torch.zeros(2, 2, dtype=torch.float64, device=device)
    column = buffer[:, 1]
    assert torch.linalg.vector_norm(x, dim=1, out=column) is column
    same(buffer, [[0, 5], [0, 10]])
    assert torch.mm(x, x, out=x) is x
    same(x, [[41, 36], [72, 68]])


def test_several_results_and_empty_targets():
    values, indices = torch.empty(0), torch.empty(0, dtype=torch.int64)
    result = torch.max(torch.tensor([[1.0, 5.0], [7.0, 2.0]]), 1, out=(values, indices))
    assert result.values is values
    assert (values.tolist(), indices.tolist()) == ([5, 7], [1, 0])


def test_a_factory_takes_the_dtype_of_its_target():
    target = torch.empty(3, dtype=torch.int32)
    assert torch.ones(3, out=target).tolist() == [1, 1, 1]


def test_misuse():
    with raises("don't support automatic differentiation"):
        torch.sin(torch.ones(1, requires_grad=True), out=torch.empty(1))
    with raises("can't be cast to the desired output type"):
        torch.sin(torch.ones(1), out=torch.empty(1, dtype=torch.int64))
    with pytest.warns(UserWarning, match="was resized"):
        assert torch.neg(torch.ones(2), out=torch.empty(5)).shape == (2,)


@pytest.mark.parametrize(
    ("value", "dtype"), [(1j, torch.float32), (1e6, torch.float16), (300, torch.int8)]
)
def test_a_fill_value_must_fit(value, dtype):
    with raises("without overflow"):
        torch.full((2,), value, dtype=dtype)
