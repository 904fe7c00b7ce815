import copy
import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import autograd_gpu as torch
import cudasim
from autograd_gpu.random import fork_rng
from support.checks import only_our_kernels, raises, same, to_numpy

COUNT = 20_000
SIGNIFICANCE = 1e-3  # the seeds are fixed, so no test fails by chance
WEIGHTS = [0.0, 1.0, 2.0, 5.0, 0.0]

# Each takes a tensor of probabilities, and the generator as a keyword.
SAMPLERS = {
    "rand": lambda x, **kw: torch.rand(3, 7, device=x.device, **kw),
    "randn": lambda x, **kw: torch.randn(size=(9,), device=x.device, **kw),
    "randn float64": lambda x, **kw: torch.randn_like(x, dtype=torch.float64, **kw),
    "randn complex": lambda x, **kw: torch.randn_like(x, dtype=torch.complex64, **kw),
    "rand bfloat16": lambda x, **kw: torch.rand_like(x, dtype=torch.bfloat16, **kw),
    "randint": lambda x, **kw: torch.randint(-(2**63), 2**62, (9,), device=x.device, **kw),
    "randint_like": lambda x, **kw: torch.randint_like(x, 100, **kw),
    "randperm": lambda x, **kw: torch.randperm(20, device=x.device, **kw),
    "normal": lambda x, **kw: torch.normal(x, x[0], **kw),
    "normal_": lambda x, **kw: x.t().normal_(1, 2, **kw),
    "uniform_": lambda x, **kw: x.uniform_(-3, 5, **kw),
    "random_": lambda x, **kw: x.random_(**kw),
    "exponential_": lambda x, **kw: x.exponential_(2, **kw),
    "bernoulli": lambda x, **kw: x.bernoulli(**kw),
    "bernoulli_": lambda x, **kw: x.bernoulli_(0.4, **kw),
    "multinomial": lambda x, **kw: x.multinomial(3, **kw),
    "multinomial once": lambda x, **kw: x.multinomial(1, **kw),
    "multinomial with replacement": lambda x, **kw: x.multinomial(9, True, **kw),
}


def sample(name, device, **options):
    chances = torch.linspace(0.2, 0.8, 40).view(8, 5).to(device)
    return to_numpy(SAMPLERS[name](chances, **options))


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_seed_repeats_and_a_generator_is_independent(name):
    torch.manual_seed(3)
    first, second = sample(name, "cpu"), sample(name, "cpu")
    assert not np.array_equal(first, second)
    state = torch.get_rng_state()
    same(sample(name, "cpu", generator=torch.Generator().manual_seed(3)), first, 0, 0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.cuda
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_seed_gives_the_same_numbers_on_cuda(name):
    for _ in range(2):
        with only_our_kernels():
            on_gpu = sample(name, "cuda")
        same(on_gpu, sample(name, "cpu"), rtol=1e-5, atol=1e-5)


@pytest.mark.simulator
def test_sampling_does_not_wait_for_the_gpu():
    chances = torch.full((8, 5), 0.5, device="cuda")
    with cudasim.profile() as counts:
        for sampler in SAMPLERS.values():
            sampler(chances.clone())
    assert counts.host_syncs == 0


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (torch.rand_like, stats.uniform()),
        (torch.randn_like, stats.norm()),
        (lambda x: x.uniform_(-3, 5), stats.uniform(-3, 8)),
        (lambda x: x.normal_(2, 3), stats.norm(2, 3)),
        (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
        (lambda x: torch.normal(x.fill_(1), 2), stats.norm(1, 2)),
        (lambda x: torch.normal(1, x.fill_(2)), stats.norm(1, 2)),
        (lambda x: torch.normal(1, 2, x.shape, dtype=x.dtype), stats.norm(1, 2)),
        (lambda x: torch.randn(COUNT, dtype=x.dtype.to_complex()).imag, stats.norm(0, 0.5**0.5)),
        (
            lambda x: torch.randint(-(2**63), 2**63, x.shape).double(),
            stats.uniform(-(2.0**63), 2.0**64),
        ),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_continuous_distributions(draw, distribution, dtype):
    values = to_numpy(draw(torch.empty(COUNT, dtype=dtype)))
    assert stats.kstest(values, distribution.cdf).pvalue > SIGNIFICANCE
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def assert_frequencies(values, weights):
    counts, weights = np.bincount(values, minlength=len(weights)), np.array(weights, float)
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("draw", "weights"),
    [
        (lambda: torch.randint(1, 4, (COUNT,)), [0, 1, 1, 1, 0]),
        (lambda: torch.empty(COUNT).random_(3), [1, 1, 1, 0]),
        (lambda: torch.empty(COUNT, dtype=torch.bool).random_(), [1, 1]),
        (lambda: torch.empty(COUNT, dtype=torch.int8).random_(125, None), [0] * 125 + [1] * 3),
        (lambda: torch.full((COUNT,), 0.2).bernoulli(), [4, 1]),
        (lambda: torch.empty(COUNT, dtype=torch.int32).bernoulli_(0.75), [1, 3]),
        (lambda: torch.empty(COUNT).bernoulli_(torch.tensor([0.0])), [1, 0]),
        (lambda: torch.tensor(WEIGHTS).multinomial(COUNT, True), WEIGHTS),
        (lambda: torch.tensor(WEIGHTS).half().expand(COUNT, 5).multinomial(1), WEIGHTS),
    ],
)
def test_discrete_distributions(draw, weights):
    values = draw().long().flatten().numpy()
    if np.count_nonzero(weights) == 1:
        assert not values.any()
    else:
        assert_frequencies(values, weights)


def test_multinomial_without_replacement_draws_from_what_is_left():
    first, second = torch.tensor(WEIGHTS).expand(COUNT, 5).multinomial(2).t().numpy()
    pairs = itertools.product(enumerate(WEIGHTS), repeat=2)
    assert_frequencies(5 * first + second, [(i != j) * a * b / (8 - a) for (i, a), (j, b) in pairs])


def test_every_permutation_is_as_likely():
    orders = list(itertools.permutations(range(3)))
    assert_frequencies(
        [orders.index(tuple(torch.randperm(3).tolist())) for _ in range(1200)], [1] * 6
    )
    assert torch.randperm(0).shape == (0,)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_uniform_numbers_stay_below_the_bound(dtype):
    x, limit = torch.empty(COUNT, dtype=dtype), torch.finfo(dtype)
    assert torch.rand_like(x).max() < 1
    assert x.uniform_(1, 1 + 2 * limit.eps).max() == 1 + limit.eps
    assert x.uniform_(limit.min, limit.max).isfinite().all()
    assert (x.uniform_(2, 2) == 2).all()


def test_like_keeps_the_layout():
    model = torch.empty(2, 3).t()
    for result in (torch.rand_like(model), torch.randn_like(model), torch.randint_like(model, 2)):
        assert result.stride() == model.stride()
    assert torch.rand_like(model, memory_format=torch.contiguous_format).is_contiguous()
    assert torch.randn_like(model, requires_grad=True).is_leaf


def test_samples_have_a_gradient_of_zero():
    x = torch.full((3,), 0.5, requires_grad=True)
    (torch.normal(x, x) + torch.bernoulli(x)).sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_generator_state_can_be_restored_and_copied(device):
    generator = torch.Generator(device).manual_seed(-1)
    assert generator.initial_seed() == 2**64 - 1
    torch.rand(3, generator=generator, device=device)
    twins = [
        torch.Generator(device).set_state(generator.get_state()),
        generator.clone_state(),
        copy.deepcopy(generator),
        pickle.loads(pickle.dumps(generator)),
    ]
    expected = torch.rand(3, generator=generator, device=device)
    for twin in twins:
        assert torch.equal(torch.rand(3, generator=twin, device=device), expected)


def test_fork_rng_undoes_draws_and_seeds(device):
    with fork_rng():
        inside = torch.rand(3, device=device)
        torch.manual_seed(9)
    with fork_rng(enabled=False):
        assert torch.equal(torch.rand(3, device=device), inside)
    assert not torch.equal(torch.rand(3, device=device), inside)


def test_default_generator():
    assert torch.manual_seed(5) is torch.default_generator
    assert torch.initial_seed() == 5
    assert torch.seed() == torch.initial_seed() != 5


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda x: x.bernoulli(), "in [0, 1]"),
        (lambda x: x.bernoulli_(1.5), "in [0, 1]"),
        (lambda x: x.multinomial(1), "element < 0"),
        (lambda x: (x * 0).multinomial(2, True), "sum of probabilities <= 0"),
        (lambda x: x.abs().multinomial(3), "without replacement"),
        (lambda x: torch.normal(0, x), "std >= 0"),
        (lambda x: x.normal_(0, -1), "std >= 0"),
        (lambda x: x.uniform_(1, 0), "[from, to) range"),
        (lambda x: x.float().uniform_(-1e39, 0), "out of bounds for"),
        (lambda x: x.half().uniform_(0, 1e5), "out of bounds for"),
        (lambda x: x.exponential_(0), "lambda > 0"),
        (lambda x: x.random_(3, 3), "less than 'to'"),
        (lambda x: torch.randint_like(x, 300, dtype=torch.uint8), "out of bounds"),
        (lambda x: torch.rand_like(x.long()), "needs floats"),
        (lambda x: torch.randperm(-1), "non-negative"),
    ],
)
def test_bad_arguments(call, phrase, device):
    with raises(phrase):
        call(torch.tensor([-1.0, 2.0], device=device)).tolist()


@pytest.mark.cuda
def test_a_generator_serves_only_its_device():
    with raises("Expected a generator on cuda:0"):
        torch.rand(2, device="cuda", generator=torch.Generator())


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("start", [0, 1])
def test_dropout_is_the_same_on_both_devices_and_leaves_the_same_state(dtype, start):
    def outcomes(device):
        torch.manual_seed(3)
        leaf = torch.arange(1.0, 1302.0, device=device).to(dtype).requires_grad_()
        result = torch.nn.functional.dropout(leaf[start:], 0.25)
        result.backward(result.detach())
        after = torch.empty(37, device=device, dtype=torch.bool).bernoulli_(0.5)
        return result.tolist(), leaf.grad.tolist(), after.tolist()

    assert outcomes("cuda") == outcomes("cpu")
