import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from support.checks import raises, same


@pytest.mark.parametrize(
    ("layer", "fan_in"),
    [(lambda: nn.Conv2d(8, 200, 3, groups=2), 36), (lambda: nn.ConvTranspose1d(8, 200, 2), 400)],
)
def test_convolutions_start_uniform(layer, fan_in):
    for parameter in layer().parameters():
        assert -1 <= parameter.min() * fan_in**0.5 < -0.9
        assert 0.9 < parameter.max() * fan_in**0.5 <= 1


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "in_channels must be divisible by groups"),
        (lambda: nn.Conv2d(2, 2, 1, groups=0), "groups must be a positive integer"),
        (lambda: nn.Conv2d(1, 1, 1, padding="full"), "Invalid padding string"),
        (lambda: nn.Conv2d(1, 1, 1, 2, "same"), "not supported for strided"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, padding_mode="reflect"), "padding_mode must be"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, 2)(torch.ones(1, 3), [8]), "range from [6] to [7]"),
        (lambda: nn.ConvTranspose1d(1, 1, 2)(torch.ones(1, 3), [1, 1, 4]), "1 or 2 elements"),
        (lambda: nn.BatchNorm2d(2)(torch.ones(2, 2, 2)), "expected 4D input (got 3D input)"),
        (lambda: nn.InstanceNorm1d(2, affine=True)(torch.ones(3, 4)), "match num_features (2)"),
        (lambda: nn.GroupNorm(2, 3), "must be divisible by num_groups"),
    ],
)
def test_bad_settings_are_refused(call, phrase):
    with raises(phrase, ValueError):
        call()


def test_output_size_undoes_a_stride():
    x = torch.ones(1, 1, 6, 7)
    assert nn.ConvTranspose2d(1, 1, 3, 2)(nn.Conv2d(1, 1, 3, 2)(x), x.shape).shape == x.shape


def test_no_momentum_averages_all_batches(device):
    module, batches = nn.BatchNorm1d(2, momentum=None).to(device), torch.randn(3, 4, 2)
    for batch in batches:
        module(batch.to(device))
    same(module.running_mean, batches.numpy().mean((0, 1)), 1e-5)
    same(module.running_var, batches.numpy().var(1, ddof=1).mean(0), 1e-5)
    module.reset_running_stats()
    assert [each.tolist() for each in module.buffers()] == [[0, 0], [1, 1], 0]


def test_old_checkpoints_may_lack_the_batch_counter():
    model = nn.Sequential(nn.BatchNorm1d(2))
    state = {key: value + 1 for key, value in model.state_dict().items() if value.ndim}
    model.load_state_dict(state)
    assert model[0].running_var.tolist() == [2, 2]
    assert len(state) == 4
