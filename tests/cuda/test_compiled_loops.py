"""The kernels that the compiler generates for a GPU."""

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.testing import assert_close
from support.compiling import assert_replays_like_eager

pytestmark = pytest.mark.cuda


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-3, 4, shape).to("cuda", dtype)


def check(function, *inputs):
    """Compare a replay with the CPU, and return the simulator's counts of it."""
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):
        compiled(*inputs)
    if cudasim.is_installed():
        with cudasim.profile() as counts:
            results = compiled(*inputs)
        assert counts.graph_launches == 1
    else:
        results, counts = compiled(*inputs), None
    assert_close(results, function(*[each.cpu() for each in inputs]), check_device=False)
    return counts


def generated(counts):
    return [each.name for each in counts.trace if each.name != "copy_many"]


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((5, 8), (0,)),
        ((5, 7), (1,)),
        ((3, 1000), (1,)),
        ((3, 4, 5, 8), (0, 2)),
        ((3, 4, 5, 8), (1, 3)),
        ((40_001,), (0,)),
        ((1100, 33), (0,)),
    ],
)
def test_a_sum_fused_with_what_it_adds(shape, dims):
    def function(x, y):
        product = x * y
        return product, product.sum(dims), x.mean(dims)

    check(function, whole_numbers(*shape), whole_numbers(shape[-1]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.complex64])
def test_sums_of_other_types(dtype):
    check(lambda x: ((x + x).sum(0), x.sum()), whole_numbers(6, 16, dtype=dtype))


@pytest.mark.simulator
def test_a_long_sum_is_cut_in_parts_without_atomics():
    counts = check(lambda x: (x * x).sum(0), whole_numbers(1100, 128))
    assert len(generated(counts)) == 2
    assert not any(kernel.global_atomics for kernel in counts.kernels.values())


@pytest.mark.simulator
def test_transposed_inputs_are_coalesced():
    def function(x, y, z):
        total = x + y.T
        return total, total * z.T

    counts = check(function, whole_numbers(64, 96), whole_numbers(96, 64), whole_numbers(96, 64))
    (name,) = generated(counts)
    assert counts.kernels[name].coalescing == 1


@pytest.mark.simulator
def test_independent_loops_and_casts_share_a_launch():
    def function(bias, *weights):
        return [each.bfloat16() for each in weights], bias.sum(0), bias[:, 1:] + 1

    weights = [whole_numbers(size) for size in (3, 40, 2050, 9, 64)]
    assert len(generated(check(function, whole_numbers(5, 6), *weights))) == 1


def test_equal_loops_share_a_kernel():
    def function(x):
        for size in (16, 12, 8):
            x = (x[:size] * 2 + 1).softmax(0)
        return x

    compiled = torch.compile(function, fullgraph=True)
    for _ in range(3):
        compiled(whole_numbers(16))
    assert "3 launches of 1 generated kernels" in compiled.explain()


def test_a_loop_over_more_arrays_than_a_kernel_takes():
    check(lambda *terms: sum(terms), *[whole_numbers(3, 8)[:, :4] for _ in range(40)])


@pytest.mark.simulator
@pytest.mark.parametrize("dim", [0, 1], ids=["columns", "rows"])
def test_a_fused_sum_keeps_the_budgets_of_a_kernel(dim):
    def function(x, y):
        product = x * y
        return product, product.sum(dim)

    x, y = (whole_numbers(400, 768, dtype=torch.bfloat16) for _ in range(2))
    kernels = check(function, x, y).kernels.values()
    asked = sum(each.global_bytes for each in kernels)
    assert 3 * x.nbytes <= asked <= 1.15 * 3 * x.nbytes
    assert asked / sum(each.global_sector_bytes for each in kernels) >= 0.9
    assert sum(each.wide_bytes for each in kernels) >= 0.9 * asked
    assert not any(each.spills or each.local_bytes or each.f64_instructions for each in kernels)


@pytest.mark.parametrize("function", [torch.var_mean, torch.std_mean])
def test_a_mean_that_a_variance_has_found(function):
    x = torch.randn(4, 100, device="cuda", requires_grad=True)
    assert_replays_like_eager(lambda x: function(x, 1), x)


def test_inputs_that_overlap_off_the_alignment_of_the_wider():
    compiled, packed = torch.compile(lambda x, y: (x + 1, y + 1)), torch.zeros(8, device="cuda")
    with pytest.warns(torch.compiler.CompileWarning, match="the wider is not aligned"):
        for _ in range(4):
            narrow, wide = compiled(packed.view(torch.float16)[1:], packed[1:])
            assert (narrow.tolist(), wide.tolist()) == ([1] * 15, [1] * 7)
