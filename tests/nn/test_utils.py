import math

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu.nn.utils import rnn
from support.checks import raises, same


def with_grad(*values, **options):
    parameter = nn.Parameter(torch.zeros(len(values), **options))
    parameter.grad = torch.tensor(values, **options)
    return parameter


@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), ("inf", 12)])
@pytest.mark.parametrize("limit", [1, 100])
def test_clip_grad_norm(order, norm, limit):
    parameters = [with_grad(3.0, -4.0), nn.Parameter(torch.ones(1)), with_grad(12.0)]
    same(nn.utils.clip_grad_norm_(iter(parameters), limit, order), norm)
    same(parameters[2].grad, [12 * min(1, limit / norm)], 1e-6)


@pytest.mark.two_gpus
def test_clipping_across_devices():
    places = {"cuda:1": 3.0, "cuda:0": 4.0, "cpu": 12.0}
    parameters = [with_grad(value, device=device) for device, value in places.items()]
    assert nn.utils.clip_grad_norm_(parameters, 1.3).device == torch.device("cuda:1")
    same([each.grad.item() for each in parameters], [0.3, 0.4, 1.2], 1e-6)


@pytest.mark.simulator
def test_clipping_does_not_wait_for_the_gpu():
    parameters = [with_grad(3.0, device="cuda"), with_grad(4.0, device="cuda")]
    with cudasim.profile() as counts:
        nn.utils.clip_grad_norm_(parameters, 1)
    assert counts.host_syncs == 0


def test_the_norm_of_half_gradients_does_not_overflow():
    same(nn.utils.clip_grad_norm_(with_grad(*[40000.0] * 4, dtype=torch.half), 1), 80000)


def test_clipping_nothing_or_nan():
    with pytest.warns(UserWarning, match="empty generator"):
        same(nn.utils.clip_grad_norm_(nn.ReLU().parameters(), 1), 0)
    with raises("non-finite"):
        nn.utils.clip_grad_norm_(with_grad(math.nan), 1, error_if_nonfinite=True)


def test_clip_grad_value():
    parameter = with_grad(3.0, -4.0, 1.0)
    nn.utils.clip_grad_value_(parameter, 2)
    same(parameter.grad, [2, -2, 1])


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(torch.arange(6.0), layer.parameters())
    same(layer.weight, [[0, 1], [2, 3]])
    same(nn.utils.parameters_to_vector(layer.parameters()), range(6))


SEQUENCES = [torch.tensor(each) for each in ([1], [2, 3, 4], [5, 6])]


def test_padding():
    same(rnn.pad_sequence(SEQUENCES, True, 9, "left"), [[9, 9, 1], [2, 3, 4], [9, 5, 6]])
    unpadded = rnn.unpad_sequence(rnn.pad_sequence(SEQUENCES), torch.tensor([1, 3, 2]))
    assert [each.tolist() for each in unpadded] == [each.tolist() for each in SEQUENCES]


def test_packing(device):
    packed = rnn.pack_sequence(SEQUENCES, enforce_sorted=False).to(device)
    assert [each.tolist() for each in packed] == [
        [2, 5, 1, 3, 6, 4],
        [3, 2, 1],
        [1, 2, 0],
        [2, 0, 1],
    ]
    assert [each.device.type for each in packed] == [device, "cpu", device, device]
    padded, lengths = rnn.pad_packed_sequence(packed, True, -1, 4)
    same(padded, [[1, -1, -1, -1], [2, 3, 4, -1], [5, 6, -1, -1]])
    same(lengths, [1, 3, 2])
    assert padded.is_contiguous()


@pytest.mark.parametrize(
    ("lengths", "phrase"),
    [
        ([1, 2], "decreasing order"),
        ([2, 0], "greater than 0"),
        ([4, 1], "at most the 3 steps"),
        ([1], "equal to batch_size"),
    ],
)
def test_bad_lengths(lengths, phrase):
    with raises(phrase):
        rnn.pack_padded_sequence(torch.ones(3, 2), lengths)
