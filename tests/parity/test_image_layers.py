"""Layers for images, built alike in both libraries and given one state."""

import inspect

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu
from records.schema import Sample, flatten
from support.compare import assert_results_close, backward_through

# By name, with {} for each of the three ranks.
LAYERS = [
    ("Conv{}d", Sample(4, 2, 3)),
    ("Conv{}d", Sample(4, 2, 2, 2, 1, 2, 2, False, "circular")),
    ("Conv{}d", Sample(4, 2, 4, padding="same", padding_mode="reflect")),
    ("Conv{}d", Sample(4, 2, 2, padding="valid", padding_mode="replicate")),
    ("ConvTranspose{}d", Sample(4, 2, 2, 2, 1, 1, 2, True, 2)),
    ("MaxPool{}d", Sample(2)),
    ("MaxPool{}d", Sample(2, 2, 1, 2, True, True)),
    ("AvgPool{}d", Sample(2)),
    ("AvgPool{}d", Sample(3, 2, 1, True, False)),
    ("AdaptiveAvgPool{}d", Sample(3)),
    ("AdaptiveMaxPool{}d", Sample(3, True)),
    ("BatchNorm{}d", Sample(4)),
    ("BatchNorm{}d", Sample(4, 0.1, None, bias=False)),
    ("BatchNorm{}d", Sample(4, affine=False, track_running_stats=False)),
    ("InstanceNorm{}d", Sample(4)),
    ("InstanceNorm{}d", Sample(4, 0.1, 0.3, True, True)),
    ("ConstantPad{}d", Sample(1, 2.5)),
    *[(f"{kind}Pad{{}}d", Sample(2)) for kind in ("Zero", "Reflection", "Replication", "Circular")],
]
CASES = [
    *[
        (name.format(rank), call, (2, 4, 5, 6, 4)[: rank + 2])
        for name, call in LAYERS
        for rank in (1, 2, 3)
    ],
    ("Conv2d", Sample(4, 2, (2, 3), padding=(0, 2), padding_mode="reflect"), (4, 5, 6)),
    ("InstanceNorm2d", Sample(4, affine=True, bias=False), (4, 5, 6)),
    ("GroupNorm", Sample(2, 4), (2, 4, 3)),
    ("GroupNorm", Sample(2, 4, 0.1, False), (2, 4, 3)),
    ("RMSNorm", Sample(3), (2, 4, 3)),
    ("RMSNorm", Sample([4, 3], 0.1, False), (2, 4, 3)),
    ("Unfold", Sample((2, 3), 1, 1, 2), (2, 2, 4, 5)),
    ("Fold", Sample((3, 4), 2), (2, 8, 6)),
    ("Upsample", Sample(scale_factor=2), (2, 2, 3)),
    ("Upsample", Sample((4, 5), mode="bicubic", align_corners=True), (2, 2, 3, 3)),
    ("UpsamplingNearest2d", Sample(scale_factor=(1.1, 2.1)), (1, 2, 4, 4)),
    ("UpsamplingBilinear2d", Sample(5), (2, 2, 3, 3)),
    ("PixelShuffle", Sample(2), (2, 4, 3, 3)),
    ("PixelUnshuffle", Sample(2), (2, 4, 6)),
]


def exercise(lib, module, shape):
    """Two training steps and an evaluation, from a random state."""
    rng, seen = np.random.default_rng(0), []
    module.double().load_state_dict(
        {
            key: lib.from_numpy(rng.uniform(0.5, 2, value.shape)) if value.ndim else value
            for key, value in module.state_dict().items()
        }
    )
    for training in (True, True, False):
        x = lib.from_numpy(rng.normal(size=shape)).requires_grad_()
        results = flatten(module.train(training)(x))
        seen += [results, backward_through(lib, results, [x, *module.parameters()], False)]
    return [seen, list(module.state_dict().values())]


def parameters_of(layer):
    return [
        (each.name, each.kind, each.default)
        for each in inspect.signature(layer).parameters.values()
    ]


@pytest.mark.parametrize(("name", "call", "shape"), CASES, ids=[case[0] for case in CASES])
def test_layer(name, call, shape):
    ours, theirs = (
        getattr(lib.nn, name)(*call.args, **call.kwargs) for lib in (autograd_gpu, pytorch)
    )
    assert repr(ours) == repr(theirs)
    assert parameters_of(type(ours)) == parameters_of(type(theirs))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if "Norm" in name:  # their first state is not random
        starts = (list(each.state_dict().values()) for each in (ours, theirs))
        assert_results_close(*starts, "float32", 1, name)
    results = exercise(autograd_gpu, ours, shape), exercise(pytorch, theirs, shape)
    assert_results_close(*results, "float64", 10, name)


@pytest.mark.parametrize("factor", [1.1, 2.1])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("others", [(), (2,), (110,), (111,), (119,), (120,), (2, 3)], ids=str)
def test_where_a_length_that_stays_or_doubles_ignores_the_factor(
    factor, channels_last, channels, others
):
    image = np.random.default_rng(0).random((1, 9, *others, channels), np.float32)
    image = np.moveaxis(image, -1, 1)
    image, factors = image if channels_last else image.copy(), (factor, *[1] * len(others))
    ours, theirs = (
        lib.nn.functional.interpolate(lib.from_numpy(image), scale_factor=factors)
        for lib in (autograd_gpu, pytorch)
    )
    assert ours.tolist() == theirs.tolist()
