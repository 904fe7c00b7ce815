"""Seeded random programs on matrices, made of the patterns that the passes rewrite.

The thresholds for threads, two-stage sums and epilogues are lowered, so that small sizes pass them.
"""

import copy
import itertools
import random

import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.cpu import loops, products, runner
from support.branches import in_the_worst_order
from support.compiling import assert_alike, inline_at_any_price, replayed

SIZES = [1, 2, 3, 5, 16, 17, 32, 64, 68]


class Program:
    """Each step takes earlier values, and makes a new one or writes to one."""

    def __init__(self, seed, sizes, inputs):
        self.rng, self.sizes, self.values = random.Random(seed), sizes, list(inputs)

    def shape(self):
        return self.rng.choice(self.sizes), self.rng.choice(self.sizes)

    def window(self, x, rows, columns):
        for dim, size in enumerate((rows, columns)):
            step = self.rng.choice([1, 1, 2]) if 2 * size <= x.shape[dim] else 1
            start = self.rng.choice([0, self.rng.randint(0, x.shape[dim] - size * step)])
            x = x.narrow(dim, start, size * step)[(slice(None),) * dim + (slice(None, None, step),)]
        return x

    def take(self, rows, columns):
        """A recent value of this shape, or a view of one."""
        is_exact = self.rng.random() < 0.7
        for x in itertools.cycle(self.values[::-1]):
            x = x.t() if self.rng.random() < 0.2 else x
            fits = x.shape[0] >= rows and x.shape[1] >= columns
            if (x.shape == (rows, columns) if is_exact else fits) and self.rng.random() < 0.6:
                return self.window(x, rows, columns)
            is_exact = is_exact and self.rng.random() < 0.98
        raise AssertionError

    def broadcast(self, rows, columns):
        return self.take(*[self.rng.choice([size, size, size, 1]) for size in (rows, columns)])

    def factors(self, rows, columns, depth=None):
        depth = depth or self.rng.choice(self.sizes)
        return self.take(rows, depth), self.take(depth, columns)

    def pointwise(self, *shape):
        a, b = self.take(*shape), self.broadcast(*shape)
        return self.rng.choice([a + b, a * b, a - b * 0.5, a.maximum(b), a.abs(), -a])

    def product(self, *shape):
        return torch.mm(*self.factors(*shape))

    def scaled_product(self, *shape):
        beta, alpha = self.rng.choice([(1, 1), (1, 1), (0, 1), (0.5, -1)])
        return torch.addmm(self.broadcast(*shape), *self.factors(*shape), beta=beta, alpha=alpha)

    def sum_of_products(self, *shape):
        terms = [self.take(*shape)] * self.rng.randint(0, 1)
        for _ in range(self.rng.randint(2, 4)):
            left, right = self.factors(*shape, self.rng.choice([1, 2, None]))
            terms.append((left.t() * 0.5).t() @ right if self.rng.random() < 0.5 else left @ right)
            if self.rng.random() < 0.2:
                self.write(*self.shape())
        while len(terms) > 1:
            a, b = (terms.pop(self.rng.randrange(len(terms))) for _ in range(2))
            terms.append(a + b)
        return terms[0]

    def accumulate(self, *shape):
        total = self.take(*shape)
        for _ in range(self.rng.randint(1, 2)):
            total += self.product(*shape)
        return total.tanh_()

    def some_columns(self, *shape):
        return self.window(self.product(max(self.sizes), max(self.sizes)), *shape) + 1

    def after_product(self, *shape):
        x = self.product(*shape).tanh() * self.broadcast(*shape)
        return x + self.summed(x) if self.rng.random() < 0.5 else self.summed(x)

    def summed(self, x):
        dims = self.rng.choice([0, 1, (0, 1)])
        if x.shape[0] % 4 == 0 and self.rng.random() < 0.4:
            x, dims = (
                x.unflatten(0, (2, 2, -1)),
                self.rng.choice([(0, 1), (0, 2), (1, 3), (0, 2, 3)]),
            )
        x = self.rng.choice([torch.sum, torch.mean])(x, dims, keepdim=True)
        return x.flatten(0, -2)[:1] if x.ndim > 2 else x

    def reduction(self, *shape):
        return self.summed(self.pointwise(*shape))

    def cat(self, *shape):
        return torch.cat([self.take(*shape), self.pointwise(*shape)], self.rng.randrange(2))

    def in_pieces(self, rows, columns):
        """Read in another order than it is written."""
        x, kind = self.pointwise(rows, columns), self.rng.randrange(4)
        if kind == 0:
            dim = self.rng.randrange(2)
            first, second = x.tensor_split([self.rng.randint(0, x.shape[dim])], dim)
            whole = torch.cat([-second, first], dim)
        elif kind == 1:
            whole = torch.stack([x, self.take(rows, columns) * 2], 2).flatten(1)
        elif kind == 2:
            whole = torch.zeros_like(x).t().contiguous().t()
            for _ in range(self.rng.randint(1, 2)):
                part = self.rng.randint(1, rows), self.rng.randint(1, columns)
                self.window(whole, *part).copy_(self.window(x, *part))
        else:
            whole = x.t().reshape(rows, columns)
        if self.rng.random() < 0.3:
            self.write(rows, columns)
        result = self.window(whole, rows, columns) * self.broadcast(rows, columns)
        return self.summed(result) if self.rng.random() < 0.2 else result

    def used_again(self, *shape):
        source = self.take(*shape)
        before = source.abs()
        kept = (source.mul_(0.5) if self.rng.random() < 0.3 else source * 2) + before
        later = (kept * 3).cumsum(0)
        if self.rng.random() < 0.3:
            self.write(*shape)
        return later * kept - source

    def copy(self, *shape):
        x = self.take(*shape)
        halves = x.clamp(-4, 4).sign().bfloat16() * 1.5
        copies = [x.clone(), x.t().contiguous().t(), halves.to(x.dtype), x.reshape(shape[::-1]) + 0]
        return self.rng.choice([*copies, torch.full_like(x, 0.25), x.cumsum(0), x.flip(1)])

    def write(self, *shape):
        target, source = self.take(*shape), self.broadcast(*shape)
        if source._storage is target._storage or self.rng.random() < 0.3:
            source = source.clone()
        self.rng.choice([target.copy_, target.add_, target.mul_, lambda _: target.zero_()])(source)
        return target

    def run(self, steps):
        kinds = [self.pointwise, self.product, self.scaled_product, self.sum_of_products, self.cat]
        kinds += [self.accumulate, self.some_columns, self.after_product, self.reduction]
        kinds += [self.copy, self.write, self.in_pieces, self.used_again] * 2
        for _ in range(steps):
            kind = self.rng.choice(kinds)
            value = kind(*self.shape())
            is_bounded = kind in (self.copy, self.write, self.cat) or self.rng.random() < 0.3
            self.values.append(value if is_bounded else value.tanh())
        return self.rng.sample(self.values[-steps:], steps // 3) + self.values[-1:]


def check(seeds, device, dtype=torch.float64, tolerance=1e-9):
    """The programs share a function, and so a build."""
    sizes = [random.Random(seed).sample(SIZES, 2) + [64] * (seed % 2) for seed in seeds]

    def programs(inputs):
        return [Program(*each).run(9) for each in zip(seeds, sizes, inputs, strict=True)]

    def new_inputs():
        shapes = [[*itertools.product(own, own), (70, 70)] for own in sizes]
        return [[torch.randn(s, dtype=dtype, device=device) / 4 for s in own] for own in shapes]

    torch.manual_seed(0)
    compiled = torch.compile(programs, fullgraph=True)
    for _ in range(2):
        compiled(new_inputs())
    ours = new_inputs()
    theirs = copy.deepcopy(ours)
    actual, expected = replayed(compiled, ours), programs(theirs)
    for seed, got, changed, *wanted in zip(seeds, actual, ours, expected, theirs, strict=True):
        try:
            assert_alike([got, changed], wanted, tolerance)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    return compiled


def test_on_the_cpu(monkeypatch):
    monkeypatch.setattr(runner, "thread_count", lambda: 3)
    monkeypatch.setattr(runner, "_WORK_PER_THREAD", 100)
    monkeypatch.setattr(loops, "_LARGE", 32)
    monkeypatch.setattr(loops, "_PARTS", 4)
    monkeypatch.setattr(loops, "_RUN", 48)
    monkeypatch.setattr(products, "_CACHED_RESULT", 0)
    check(range(20), "cpu")


def test_with_every_temporary_inlined_that_can_be(monkeypatch):
    inline_at_any_price(monkeypatch)
    check(range(30, 45), "cpu")


@pytest.mark.cuda
def test_on_cuda():
    check(range(20, 23), "cuda")
    with in_the_worst_order():
        check(range(20, 23), "cuda")
