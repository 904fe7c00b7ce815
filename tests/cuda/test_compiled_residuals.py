"""The additions of a residual stream, done by the layer norms beside them."""

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.nn import functional as F
from support.compiling import WARM_UP, assert_alike, assert_replays_like_eager, graph_of

pytestmark = pytest.mark.cuda

FORWARD, BACKWARD = "add_layer_norm(", "layer_norm_backward_add("
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


def randn(*shape, dtype=F32):
    return torch.randn(shape).to("cuda", dtype)


def block(x, branch, weight, bias, norm_grad, stream_grad):
    """All that a transformer does at one norm, in both directions."""
    total = x + branch
    normalized = F.layer_norm(total, weight.shape, weight, bias).to(branch.dtype)
    leaves = x, branch, weight, bias
    grads = torch.autograd.grad((normalized, total), leaves, (norm_grad, stream_grad))
    return total.detach(), normalized.detach(), *grads


def arguments(shape, stream=F32, branch=BF16, dims=1):
    leaves = randn(*shape, dtype=stream), randn(*shape, dtype=branch)
    leaves += tuple(randn(*shape[-dims:], dtype=stream) for _ in range(2))
    grads = randn(*shape, dtype=branch), randn(*shape, dtype=stream)
    return *[each.requires_grad_() for each in leaves], *grads


def checked(function, *args, tolerance=1e-5):
    """The graph, after its replay has been compared with eager mode."""
    assert_replays_like_eager(function, *args, tolerance=tolerance, is_native=False)
    return graph_of(function, *args)


@pytest.mark.parametrize(
    ("shape", "stream", "branch"),
    [
        ((70, 768), F32, BF16),
        ((70, 384), F32, F16),
        ((3, 5, 8), F32, BF16),
        ((5, 4096), F32, BF16),
        ((3, 12000), F32, BF16),  # partly in shared memory
        ((3, 20000), F32, BF16),  # in two passes
        ((70, 768), BF16, BF16),
        ((3, 40000), BF16, BF16),
        ((70, 768), F32, F32),
        ((9, 24), F64, F64),
    ],
    ids=str,
)
def test_no_loop_is_left(shape, stream, branch):
    tolerance = 8 * torch.finfo(branch).eps if branch in (F32, F64) else torch.finfo(branch).eps
    text = checked(block, *arguments(shape, stream, branch), tolerance=tolerance)
    assert FORWARD in text and BACKWARD in text
    assert "FusionGroup" not in text


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_the_kernels_round_as_eager_mode_does(dtype):
    checked(block, *arguments((9, 4, 16), dtype, dtype, dims=2), tolerance=0)


@pytest.mark.simulator
@pytest.mark.parametrize("stream", [F32, BF16])
def test_each_array_is_moved_once(stream):
    args, compiled = arguments((256, 768), stream), torch.compile(block, fullgraph=True)
    for _ in range(WARM_UP):
        compiled(*args)
    with cudasim.profile() as counts:
        compiled(*args)
    wide, half = args[0].nbytes, args[1].nbytes
    least = {"forward": 2 * wide + 2 * half, "backward": 3 * wide + half * (1 + (stream is F32))}
    for direction, minimum in least.items():
        kernel = counts.kernels[f"layer_norm_{direction}"]
        parameters = 2 * wide  # read twice for each row, from the first cache
        assert minimum <= kernel.global_bytes - parameters <= 1.15 * minimum
        assert kernel.coalescing >= 0.9 and kernel.wide_bytes >= 0.99 * kernel.global_bytes


def test_a_half_stream_under_autocast():
    def function(x, branch, weight, norm_grad, stream_grad):
        with torch.autocast("cuda", BF16):
            normalized = F.layer_norm(total := x + branch, weight.shape, weight)
        grads = torch.autograd.grad((normalized, total), (x, weight), (norm_grad, stream_grad))
        return normalized.detach(), *grads

    x, branch, *_, stream_grad = arguments((70, 512), BF16, BF16)
    weight, norm_grad = randn(512).requires_grad_(), randn(70, 512)
    text = checked(function, x, branch, weight, norm_grad, stream_grad, tolerance=0)
    assert FORWARD in text and BACKWARD in text


def test_the_sum_for_a_bias_reads_the_half_gradient():
    def with_bias(*args):
        results = block(*args)
        return *results, results[3].sum(0)

    text = checked(with_bias, *arguments((70, 256)), tolerance=2**-7)
    (load,) = (line for line in text.splitlines() if "load(" in line)
    assert BACKWARD in text and "bfloat16[70, 256]" in load


def test_a_module_with_backward_from_outside():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0, norm_first=True).cuda()
    compiled, x, grad = torch.compile(layer), randn(6, 2, 16).requires_grad_(), randn(6, 2, 16)

    def gradients(model):
        return torch.autograd.grad(model(x), [x, *layer.parameters()], grad)

    for _ in range(WARM_UP):
        assert_alike(gradients(compiled), gradients(layer), 1e-4)
    assert FORWARD in compiled.graph_for(x) and BACKWARD in compiled.graph_for(x)


def norm(x):
    return F.rms_norm(x, x.shape[-1:])


def _read_before_the_norm(x, y):
    total = x + y
    return total.cumsum(0), norm(total)


def _a_term_changes(x, y):
    total = x + y
    x.index_add_(0, torch.zeros(8, dtype=torch.int64, device="cuda"), y)
    return norm(total)


def _the_sum_changes(x, y):
    total = x + y
    total[0].zero_()
    return norm(total)


def _long_before_the_norm(x, y):
    total = x + y
    for _ in range(5):
        y = y.cumsum(0)
    return norm(total), y


def _also_the_weight(x, y):
    total = x + y
    return F.rms_norm(total, total.shape, total)


UNFOLDED = {
    "read before the norm": _read_before_the_norm,
    "a term changes": _a_term_changes,
    "the sum changes": _the_sum_changes,
    "long before the norm": _long_before_the_norm,
    "beside another result": lambda x, y: (norm(x + y), x * y),
    "terms off alignment": lambda x, y: norm(x.view(-1)[1:9] + y.view(-1)[:8]),
    "a part of a buffer": lambda x, y: norm(torch.cat([x + y, y.cumsum(0)])),
    "into an argument that is not read": lambda x, y: norm(x.copy_(y + y.cumsum(0))),
    "on the CPU": lambda x, y: (norm(x.cpu() + y.cpu()), x + 1),
    "also the weight": _also_the_weight,
    "into an argument": lambda x, y: norm(x.add_(y)),
    "half of the sum": lambda x, y: norm((x + y)[:4]),
    "a transposed sum": lambda x, y: norm((x + y).T),
    "a transposed term": lambda x, y: norm(x + y.T),
    "a broadcast term": lambda x, y: norm(x + y[0]),
    "a scaled term": lambda x, y: norm(x + 2 * y),
    "a difference": lambda x, y: norm(x - y),
    "odd rows": lambda x, y: norm(x.view(16, 4) + y.view(16, 4)),
    "a wider term": lambda x, y: norm((x.bfloat16().cumsum(0) + y).bfloat16()),
    "two half terms": lambda x, y: norm(x.half().cumsum(0).float() + y.half().cumsum(0)),
}


@pytest.mark.parametrize("name", UNFOLDED)
def test_additions_that_forward_leaves(name):
    assert FORWARD not in checked(UNFOLDED[name], randn(8, 8), randn(8, 8))


def test_a_half_term_first_and_a_sum_that_changes_later():
    def function(x, y):
        total = y + x
        return norm(total), total.index_add_(0, torch.arange(8, device="cuda"), x)

    assert FORWARD in checked(function, randn(8, 8), randn(8, 8, dtype=BF16))


ENDINGS = {
    "the gradient is returned too": lambda own, other: (own + other, own),
    "the loop reads it again": lambda own, other: (own + other, own * other),
    "it is added to itself": lambda own, _: own + own,
    "the other term comes later": lambda own, other: own + other.cumsum(0),
    "the other term is transposed": lambda own, other: own + other.T,
    "the sum is not stored": lambda own, other: (own + other).sum(0),
    "into an argument": lambda own, other: other.add_(own),
    "into a part of a buffer": lambda own, other: torch.cat([own + other, other.cumsum(0)]),
    "only half of it": lambda own, other: own[:4] + other[:4],
}


@pytest.mark.parametrize("name", ENDINGS)
def test_additions_that_backward_leaves(name):
    def function(x, grad, other):
        return ENDINGS[name](torch.autograd.grad(norm(x), x, grad)[0], other)

    assert BACKWARD not in checked(function, randn(8, 8).requires_grad_(), randn(8, 8), randn(8, 8))


def test_two_norms_of_one_input():
    def function(x, first, second):
        return torch.autograd.grad((norm(x), F.layer_norm(x, [8])), x, (first, second))

    text = checked(function, randn(8, 8).requires_grad_(), randn(8, 8), randn(8, 8))
    assert text.count(BACKWARD) == 1


def gradient(x, grad):
    return torch.autograd.grad(norm(x), x, grad)[0]


def _into_an_argument_that_was_read(x, grad, other):
    own, before = gradient(x, grad), other.cumsum(0)
    return before, other.copy_(own + grad)


def _of_the_weight_alone(x, grad, other):
    weight = x[0]
    return torch.autograd.grad(F.rms_norm(other, [8], weight), weight, grad)[0] + other[0]


def _one_row_that_is_also_the_bias(x, grad, other):
    bias = x[0]
    return torch.autograd.grad(F.layer_norm(other[0] + bias, [8], None, bias), bias, grad[0])


WHOLE_PROGRAMS = {
    "into an argument that was read": _into_an_argument_that_was_read,
    "of the weight alone": _of_the_weight_alone,
    "one row that is also the bias": _one_row_that_is_also_the_bias,
    "a half term": lambda x, grad, other: (
        half := other.half().cumsum(0),
        gradient(x, grad) + half,
    ),
    "a transposed input": lambda x, grad, other: gradient(x.T, grad) + other,
    "a transposed gradient": lambda x, grad, other: gradient(x, grad.T) + other,
}


@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_gradients_that_take_no_addend(name):
    args = randn(8, 8).requires_grad_(), randn(8, 8), randn(8, 8)
    assert BACKWARD not in checked(WHOLE_PROGRAMS[name], *args)


def test_one_loop_after_two_norms():
    def function(x, y, grad):
        first, second = gradient(x, grad), gradient(y, grad)
        return first + grad, second + grad

    leaves = (randn(8, 8).requires_grad_() for _ in range(2))
    assert BACKWARD in checked(function, *leaves, randn(8, 8))
