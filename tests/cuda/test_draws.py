"""A draw in one kernel gives the numbers of the separate ops, and leaves the same state."""

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad
from autograd_gpu.testing import assert_close
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises

pytestmark = pytest.mark.cuda

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
FILLS = {
    "uniform_": lambda x: x.uniform_(-0.3, 7),
    "normal_": lambda x: x.normal_(0.1, 3),
    "exponential_": lambda x: x.exponential_(3),
    "bernoulli_": lambda x: x.bernoulli_(0.3),
    "random_": lambda x: x.random_(-100, 99),
}
DRAWS = FILLS | {
    "bernoulli": lambda x: x.bernoulli(),
    "multinomial": lambda x: x.multinomial(1),
    "randint": lambda x: torch.randint_like(x, 3, 50),
}
LAYOUTS = {
    "whole": lambda x: x,
    "unaligned": lambda x: x[1:],
    "a prefix": lambda x: x[:-1],
    "transposed": lambda x: x.t(),
    "with gaps": lambda x: x[:, ::2],
    "one element": lambda x: x[0, 0],
    "empty": lambda x: x[:0],
}


def outcome(draw, tensor):
    torch.manual_seed(7)
    result = draw(tensor)
    return result.detach().cpu(), torch.rand(3, device=tensor.device).cpu()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", FILLS)
def test_a_fill_is_the_same_with_a_history_and_touches_nothing_else(name, dtype):
    for layout in LAYOUTS.values():
        plain = torch.full((37, 61), 5.0, dtype=dtype, device="cuda")
        tracked = plain.clone().requires_grad_().clone()
        got, expected = (outcome(FILLS[name], layout(each)) for each in (plain, tracked))
        assert_close((got, plain), (expected, tracked.detach()), rtol=0, atol=0)
        assert plain._version == 1


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize(
    "draw",
    [torch.Tensor.random_, lambda x: x.bernoulli_(0.3), lambda x: torch.randint_like(x, 1, 2)],
    ids=["random_", "bernoulli_", "randint"],
)
def test_whole_numbers_are_those_of_the_cpu(draw, dtype):
    got, expected = (
        outcome(draw, torch.empty(2311, dtype=dtype, device=at)) for at in ("cuda", "cpu")
    )
    assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["bernoulli", "multinomial"])
def test_draws_by_a_tensor_are_those_of_the_cpu(name, dtype):
    chances = torch.rand(37, 61).to(dtype).index_fill_(1, torch.tensor([1, 60]), 0)
    for layout in ("whole", "unaligned", "with gaps", "empty"):
        got, expected = (
            outcome(DRAWS[name], LAYOUTS[layout](x)) for x in (chances.cuda(), chances)
        )
        assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        ([0, 0, 0], "sum of probabilities <= 0"),
        ([1, 1, -1], "element < 0"),
        ([1, 1, torch.inf], "`inf`"),
        ([1, 1, torch.nan], "`nan`"),
    ],
)
def test_one_bad_row_of_weights_is_reported(row, phrase, samples):
    with raises(phrase):
        torch.tensor([[1.0, 2, 3], row], device="cuda").multinomial(samples).tolist()


@pytest.mark.parametrize("name", FILLS)
def test_a_fill_keeps_the_rules_for_writing(name):
    with torch.inference_mode():
        frozen = torch.ones(3, device="cuda")
    for tensor, phrase in [
        (frozen, "inference tensor"),
        (torch.ones(1, device="cuda").expand(3), "single memory location"),
        (torch.ones(3, device="cuda", requires_grad=True), "leaf Variable"),
    ]:
        with raises(phrase):
            FILLS[name](tensor)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(frozen.clone(), frozen.clone())
        assert forward_ad.unpack_dual(FILLS[name](dual)).tangent.tolist() == [0] * 3


@pytest.mark.parametrize("name", DRAWS)
def test_compiled_and_checkpointed_draws_equal_eager_ones(name):
    def noisy(x):
        return (x * DRAWS[name](x.detach().sigmoid())).sin().sum()

    def gradients(function):
        torch.manual_seed(7)
        return [torch.autograd.grad(function(x), x) for _ in range(5)]

    x = torch.randn(8, 33, device="cuda", requires_grad=True)
    expected = gradients(noisy)
    assert_close(gradients(torch.compile(noisy, fullgraph=True)), expected)
    assert_close(gradients(lambda x: checkpoint(noisy, x, use_reentrant=False)), expected)


@pytest.mark.parametrize("layout", ["whole", "unaligned", "transposed"])
def test_a_compiled_or_captured_fill_writes_its_argument(layout):
    def results(run):
        torch.manual_seed(7)
        return [(run(), x.clone())[1] for _ in range(5)]

    x = LAYOUTS[layout](torch.zeros(5, 7, device="cuda"))
    expected, compiled = results(x.normal_), torch.compile(lambda x: x.normal_(), fullgraph=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.normal_()
    assert_close(results(lambda: compiled(x)), expected)
    assert_close(results(graph.replay), expected)
