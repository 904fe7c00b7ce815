import copy

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.nn.utils import rnn
from records.schema import flatten
from support.checks import only_our_kernels, raises, same, to_numpy
from support.compare import backward_through
from support.modules import ATTENTION, RECURRENT, USES, noise


def outputs_and_gradients(use, module, device="cpu"):
    output, inputs = use.call(torch, module, device)
    outputs = [each for each in flatten(output) if each is not None]
    return [*outputs, *backward_through(torch, outputs, [*inputs, *module.parameters()], False)]


def test_every_layer_has_a_use():
    bases = {"Module", "RNNBase", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
    classes = {name for name in nn.__all__ if hasattr(getattr(nn, name), "forward")}
    assert classes - bases == {use.name for use in USES}


@pytest.mark.parametrize("use", USES, ids=lambda use: use.name)
def test_a_state_dict_holds_all_that_matters(use):
    source, target = use.module(torch), use.module(torch)
    target.load_state_dict(source.state_dict())
    assert repr(target) == repr(source)
    results = [outputs_and_gradients(use, module) for module in (source, target)]
    for got, wanted in zip(*results, strict=True):
        same(got, wanted)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "use", [RECURRENT[-1], ATTENTION[3], ATTENTION[4]], ids=lambda use: use.name
)
def test_a_gpu_gives_the_same_numbers(use):
    module = use.module(torch)
    with only_our_kernels():
        results = outputs_and_gradients(use, copy.deepcopy(module).cuda(), "cuda")
    for got, wanted in zip(results, outputs_and_gradients(use, module), strict=True):
        same(got, wanted)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(from_input, from_hidden, hidden, cell):
    admit, keep, candidate, emit = np.split(from_input + from_hidden, 4)
    cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
    return sigmoid(emit) * np.tanh(cell), cell


def gru_step(from_input, from_hidden, hidden, cell):
    reset, keep, _ = np.split(sigmoid(from_input + from_hidden), 3)
    candidate = np.tanh(np.split(from_input, 3)[2] + reset * np.split(from_hidden, 3)[2])
    return (1 - keep) * candidate + keep * hidden, cell


@pytest.mark.parametrize(
    ("kind", "step"),
    [(nn.LSTM, lstm_step), (nn.GRU, gru_step), (nn.RNN, lambda a, b, *_: (np.tanh(a + b), None))],
)
def test_recurrences_follow_their_formulas(kind, step):
    module, inputs = kind(2, 3, bidirectional=True).double(), noise(4, 2)
    output = module(torch.tensor(inputs))[0]
    for direction, weights in enumerate(module.all_weights):
        w_ih, w_hh, b_ih, b_hh = map(to_numpy, weights)
        hidden = cell = np.zeros(3)
        for time in range(4)[:: -1 if direction else 1]:
            hidden, cell = step(w_ih @ inputs[time] + b_ih, w_hh @ hidden + b_hh, hidden, cell)
            same(output[time].chunk(2)[direction], hidden)


def test_a_packed_batch_equals_its_sequences_alone(device):
    module = nn.LSTM(2, 3, 2, bidirectional=True, device=device, dtype=torch.float64)
    sequences = [torch.tensor(noise(length, 2), device=device) for length in (1, 3, 2)]
    start = torch.tensor(noise(4, 3, 3), device=device)
    packed, (hidden, _) = module(rnn.pack_sequence(sequences, enforce_sorted=False), (start, start))
    for index, output in enumerate(rnn.unpack_sequence(packed)):
        alone, (last, _) = module(sequences[index], (start[:, index],) * 2)
        same(output, alone)
        same(hidden[:, index], last)


def test_attention_follows_its_formula():
    module, x = nn.MultiheadAttention(4, 2, bias=False).double(), noise(3, 4)
    padding = torch.tensor([False, False, True])
    query, key, value = (
        (x @ to_numpy(module.in_proj_weight).T).reshape(3, 3, 2, 2).transpose(1, 2, 0, 3)
    )
    weights = np.exp(query @ key.mT / np.sqrt(2)) * [1, 1, 0]
    weights /= weights.sum(-1, keepdims=True)
    expected = np.concatenate(weights @ value, 1) @ to_numpy(module.out_proj.weight).T
    inputs = [torch.tensor(x)] * 3
    same(module(*inputs, padding)[1], weights.mean(0))
    for need_weights in (True, False):
        same(module(*inputs, padding, need_weights)[0], expected)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_masked_transformer_cannot_see_the_future(is_causal):
    model = nn.Transformer(4, 2, 1, 2, 8).eval()
    target = torch.randn(3, 4, requires_grad=True)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    model(torch.randn(2, 4), target, tgt_mask=mask, tgt_is_causal=is_causal)[1, 0].backward()
    assert (target.grad != 0).any(1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "module", [nn.LSTM(4, 4, proj_size=2), nn.GRU(4, 4), nn.TransformerEncoderLayer(4, 2, 8, 0.0)]
)
def test_autocast(module):
    input = torch.randn(3, 2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        lowered = flatten(module(input))[0]
    same(lowered, flatten(module(input))[0], 0, 0.1)


@pytest.mark.parametrize(
    ("kind", "rank"), [(nn.Dropout, 1), (nn.Dropout1d, 3), (nn.Dropout2d, 4), (nn.Dropout3d, 5)]
)
def test_dropout_is_for_training(kind, rank):
    input = torch.ones(64, *[1] * (rank - 1))
    assert set(kind()(input).flatten().tolist()) == {0, 2}
    same(kind().eval()(input), input)


def test_embeddings():
    same(nn.Embedding(3, 2, -1).weight[2], [0, 0])
    table = torch.randn(3, 2)
    frozen = nn.Embedding.from_pretrained(table, padding_idx=0)
    same(frozen(torch.tensor([0, 2])), table[::2])
    assert not frozen.weight.requires_grad


def test_deprecated_arguments_warn_and_work():
    with pytest.warns(UserWarning, match="deprecated"):
        assert nn.MSELoss(size_average=False).reduction == "sum"
    with pytest.warns(UserWarning, match="Implicit dimension"):
        same(nn.Softmax()(torch.ones(1, 2)), [[0.5, 0.5]])


X = torch.ones(3, 2, 4)


@pytest.mark.parametrize(
    ("call", "phrase", "kind"),
    [
        (lambda: nn.Dropout(2), "between 0 and 1", ValueError),
        (lambda: nn.Embedding(3, 2, 3), "within num_embeddings", AssertionError),
        (lambda: nn.Embedding(3, 2, sparse=True), "sparse", NotImplementedError),
        (lambda: nn.Bilinear(4, 2, 1)(X, X), "(..., 2)", RuntimeError),
        (lambda: nn.RNN(4, 2, 1, "gelu"), "Unknown nonlinearity", ValueError),
        (lambda: nn.GRU(4, 0), "hidden_size must be greater than zero", ValueError),
        (lambda: nn.GRU(4, 2, proj_size=1), "only supported for LSTM", ValueError),
        (lambda: nn.LSTM(4, 2, proj_size=2), "smaller than hidden_size", ValueError),
        (lambda: nn.LSTM(4, 2, dropout=0.5), "num_layers greater than 1", UserWarning),
        (lambda: nn.GRU(5, 2)(X), "Expected 5, got 4", RuntimeError),
        (lambda: nn.GRU(4, 2)(X[:0]), "larger than 0", RuntimeError),
        (lambda: nn.GRU(4, 2)(X, X), "hidden size (1, 2, 2), got [3, 2, 4]", RuntimeError),
        (lambda: nn.LSTM(4, 2)(X, X), "Expected 2 state tensors", RuntimeError),
        (lambda: nn.GRUCell(4, 2)(X), "1D or 2D, got 3D", ValueError),
        (lambda: nn.MultiheadAttention(4, 3), "divisible by num_heads", AssertionError),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :1], X[:, :1]), "one batch", AssertionError),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[0]), "should be (2, 3)", RuntimeError),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, is_causal=True), "attn_mask", RuntimeError),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="elu"), "relu/gelu", RuntimeError),
    ],
)
def test_misuse(call, phrase, kind):
    with raises(phrase, kind):
        call()


def test_a_subclass_may_replace_the_branches_of_a_transformer_layer():
    class Constant(nn.TransformerDecoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return 1

        def _mha_block(self, x, mem, attn_mask, key_padding_mask, is_causal=False):
            return 10

        def _ff_block(self, x):
            return 100

    x = torch.zeros(1, 2)
    same(Constant(2, 1, 2, norm_first=True)(x, x), [[111, 111]])


def test_resetting_attention_leaves_what_a_subclass_adds():
    class Zeroed(nn.Transformer):
        def _reset_parameters(self):
            for parameter in self.parameters():
                nn.init.zeros_(parameter)

    attention = Zeroed(2, 1, 1, 1, 2).encoder.layers[0].self_attn
    assert not attention.in_proj_weight.any()
    attention.bias_table = nn.Parameter(torch.ones(2))
    attention._reset_parameters()
    assert attention.in_proj_weight.any() and attention.bias_table.tolist() == [1, 1]


def test_a_subclass_may_upgrade_its_pickled_state():
    class Upgraded(nn.Linear):
        __slots__ = ("note",)

        def __setstate__(self, state):
            super().__setstate__(state)
            self.version = 2

    layer = Upgraded(1, 1)
    layer.note = "kept"
    twin = copy.deepcopy(layer)
    assert (twin.version, twin.note) == (2, "kept") and twin.weight.equal(layer.weight)


def test_a_mixin_may_restore_the_pickled_state():
    class Marking:
        def __setstate__(self, state):
            vars(self).update(state, is_copy=True)

    assert copy.deepcopy(type("Marked", (nn.Identity, Marking), {})()).is_copy
