"""Modules on both libraries, from one state dict: outputs, gradients, names and printing."""

import inspect
import warnings

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu
from records.schema import flatten
from support.checks import same, to_numpy
from support.compare import backward_through
from support.modules import USES, layer, noise

LIBRARIES = autograd_gpu, pytorch


def twins(use):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "enable_nested_tensor")
        ours, theirs = (use.module(lib) for lib in LIBRARIES)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with pytorch.no_grad():
        for parameter in theirs.parameters():  # zeros and ones would hide mistakes
            parameter += 0.2 * pytorch.randn_like(parameter)
    state = {
        name: autograd_gpu.tensor(to_numpy(each)) for name, each in theirs.state_dict().items()
    }
    ours.load_state_dict(state)
    return ours, theirs


def observe(lib, module, output, inputs):
    grads = backward_through(lib, output, [*inputs, *module.parameters()], False)
    return [each for each in flatten([output, grads, list(module.buffers())]) if each is not None]


def assert_all_same(ours, theirs):
    for mine, wanted in zip(ours, theirs, strict=True):
        same(mine, wanted, 1e-7, 1e-9)


@pytest.fixture(autouse=True)
def _seed_pytorch():
    pytorch.manual_seed(0)


@pytest.mark.parametrize("use", USES, ids=lambda use: use.name)
def test_module(use):
    modules = twins(use)
    for training in (True, False):
        assert_all_same(
            *[
                observe(lib, module, *use.call(lib, module.train(training)))
                for lib, module in zip(LIBRARIES, modules, strict=True)
            ]
        )
    assert repr(modules[0]) == repr(modules[1]).replace("NonDynamicallyQuantizableLinear", "Linear")


@pytest.mark.parametrize("name", sorted({use.name for use in USES}))
def test_arguments_have_the_same_names_order_and_defaults(name):
    for method in ("__init__", "forward"):
        ours, theirs = (
            inspect.signature(getattr(getattr(lib.nn, name), method)).parameters
            for lib in LIBRARIES
        )
        if "kwargs" in theirs:
            continue
        for mine, wanted in zip(ours.values(), theirs.values(), strict=False):
            assert mine.name == wanted.name
            assert callable(mine.default) or mine.default == wanted.default


def test_every_public_name_is_pytorchs():
    for ours, theirs in [
        (autograd_gpu.nn, pytorch.nn),
        (autograd_gpu.nn.init, pytorch.nn.init),
        (autograd_gpu.nn.utils, pytorch.nn.utils),
        (autograd_gpu.nn.utils.rnn, pytorch.nn.utils.rnn),
        (autograd_gpu.func, pytorch.func),
    ]:
        assert [name for name in ours.__all__ if not hasattr(theirs, name)] == []


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [[4, 4, 1], [2, 4, 3]])
def test_packed_sequences(name, lengths):
    def run(lib, module):
        padded = lib.tensor(noise(3, 5, 4), requires_grad=True)
        hidden = lib.tensor(noise(4, 3, 3), requires_grad=True)
        packed = lib.nn.utils.rnn.pack_padded_sequence(padded, lengths, True, lengths[0] == 4)
        output, state = module(packed, (hidden, -hidden) if name == "LSTM" else hidden)
        unpacked = lib.nn.utils.rnn.pad_packed_sequence(output, True, 7.0, 6)
        return observe(lib, module, [list(output), unpacked, state], [padded, hidden])

    assert_all_same(*map(run, LIBRARIES, twins(layer(name, 4, 3, 2, bidirectional=True))))


@pytest.mark.parametrize(
    "use",
    [
        layer("Linear", 300, 200),
        layer("Bilinear", 30, 10, 200),
        layer("Embedding", 100, 50, 0),
        layer("LSTM", 40, 60, proj_size=30),
        layer("GRUCell", 40, 60),
        layer("MultiheadAttention", 200, 2, add_bias_kv=True, kdim=30),
        layer("Transformer", 200, 2, 1, 1, 300, batch_first=True),
    ],
    ids=lambda use: use.name,
)
def test_parameters_start_with_the_same_spread(use):
    for ours, theirs in zip(*[use.module(lib).parameters() for lib in LIBRARIES], strict=True):
        same(to_numpy(ours).std(), to_numpy(theirs).std(), 4 / np.sqrt(ours.numel()))


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("xavier_uniform_", (50, 40, 5), (2.0,)),
        ("xavier_normal_", (100, 100), ()),
        ("kaiming_uniform_", (50, 40, 5), (0.5,)),
        ("kaiming_normal_", (20, 100, 5), (0, "fan_out", "tanh")),
        ("trunc_normal_", (10000,), (0.5, 2.0, -1.0, 3.0)),
        ("orthogonal_", (50, 40, 5), (3.0,)),
        ("sparse_", (100, 100), (0.3, 2.0)),
    ],
)
def test_initialisers_have_the_same_quantiles(name, shape, args):
    ours, theirs = (
        to_numpy(getattr(lib.nn.init, name)(lib.empty(shape), *args)) for lib in LIBRARIES
    )
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    same(np.quantile(ours, levels), np.quantile(theirs, levels), 0, 0.12 * theirs.std())


@pytest.mark.parametrize(
    ("shape", "groups"), [((4, 3, 3), 1), ((6, 2, 2, 3), 2), ((2, 3, 3, 1, 4), 2)]
)
def test_dirac(shape, groups):
    same(*[lib.nn.init.dirac_(lib.empty(shape), groups) for lib in LIBRARIES])


@pytest.mark.parametrize("order", [2, 1, 3.5, "inf"])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping(order, limit):
    def run(lib):
        parameters = [lib.nn.Parameter(lib.tensor(noise(size, 2))) for size in (1, 2, 3)]
        for parameter in parameters[:2]:
            parameter.grad = parameter.detach().clone()
        return [lib.nn.utils.clip_grad_norm_(parameters, limit, order)] + [
            each.grad for each in parameters[:2]
        ]

    assert_all_same(*map(run, LIBRARIES))


def test_containers_print_alike():
    def printed(lib):
        nn = lib.nn
        blocks = nn.ModuleList([nn.Sequential(nn.ReLU()), nn.Sequential(nn.ReLU()), nn.Tanh()])
        tensors = nn.ParameterList([lib.ones(2, 3), lib.ones(1), "note"])
        return repr(nn.ModuleDict({"b": blocks, "a": nn.ModuleList(), "c": tensors, "d": None}))

    assert printed(autograd_gpu) == printed(pytorch).replace("torch.", "autograd_gpu.")
