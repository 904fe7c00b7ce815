"""The hand-written kernels on seeded random sizes and layouts, with one thread and with three."""

import functools
import random

import autograd_gpu as torch
from autograd_gpu._compiler.cpu import runner
from autograd_gpu._core.primitive import tensors_in
from autograd_gpu.nn import functional as F
from support.compiling import assert_alike, replayed


class Cases(random.Random):
    """Each method returns a function, and then its arguments."""

    def size(self, most):
        return self.choice([1, self.randint(1, 9), self.randint(1, most), self.randint(1, most)])

    def sizes(self, count, least, most):
        return [self.randint(least, most) for _ in range(count)]

    def new(self, *shape):
        is_reversed = self.random() < 0.25
        x = torch.randn(shape[::-1] if is_reversed else shape)
        return (x.permute(*range(len(shape))[::-1]) if is_reversed else x).requires_grad_()

    def product(self):
        batch, (rows, depth, columns) = (
            self.sizes(self.randint(0, 1), 1, 3),
            map(self.size, [300] * 3),
        )
        return F.linear, self.new(*batch, rows, depth), self.new(columns, depth), self.new(columns)

    def attention(self):
        heads, group = self.sizes(2, 1, 2)
        queries, keys, features, outputs = map(self.size, [128] * 4)
        mask = self.choice([None, torch.rand(queries, keys) < 0.8, torch.randn(1, keys)])
        options = {"is_causal": mask is None, "enable_gqa": True}
        return (
            functools.partial(F.scaled_dot_product_attention, **options),
            self.new(2, heads * group, queries, features),
            *(self.new(2, heads, keys, features), self.new(2, heads, keys, outputs), mask),
        )

    def convolution(self):
        rank, groups, inputs, outputs = *self.sizes(2, 1, 3), *self.sizes(2, 1, 9)
        kernel, stride, padding, gaps = (self.sizes(rank, 1, most) for most in (4, 3, 2, 2))
        image = [
            taps * gap + self.size(60 // rank**2) for taps, gap in zip(kernel, gaps, strict=True)
        ]
        return (
            getattr(F, f"conv{rank}d"),
            *(self.new(3, inputs * groups, *image), self.new(outputs * groups, inputs, *kernel)),
            *(self.new(outputs * groups), stride, padding, gaps, groups),
        )

    def pooling(self):
        kernel, stride = self.sizes(2, 1, 4), self.sizes(2, 1, 3)
        pool = functools.partial(self.choice([F.max_pool2d, F.avg_pool2d]), ceil_mode=True)
        padding = [self.randint(0, taps // 2) for taps in kernel]
        return pool, self.new(2, 3, *self.sizes(2, 4, 40)), kernel, stride, padding

    def norm(self):
        channels = 2 * self.size(40)
        x, weight, bias = (
            self.new(5, channels, 3 + self.size(70)),
            self.new(channels),
            self.new(channels),
        )
        return self.choice(
            [
                (F.batch_norm, x, None, None, weight, bias, True),
                (F.group_norm, x, 2, weight, bias),
                (F.layer_norm, x.detach().mT.requires_grad_(), [channels], weight, bias, 0.1),
            ]
        )

    def lines(self):
        function = self.choice([torch.softmax, torch.log_softmax, torch.amax, torch.logsumexp])
        return function, self.new(3, self.size(140), self.size(140)), self.randrange(3)

    def indexing(self):
        rows, columns = self.size(70), self.size(300)
        return torch.gather, self.new(rows, columns), 0, torch.randint(rows, (7, columns))


def test_values_and_gradients(monkeypatch):
    torch.manual_seed(0)
    cases = Cases(0)
    kinds = cases.product, cases.attention, cases.convolution, cases.pooling, cases.norm
    made = [kind() for kind in (*kinds, cases.lines, cases.indexing) for _ in range(3)]
    functions, arguments = [each[0] for each in made], [each[1:] for each in made]

    def with_gradients(arguments):
        results = []
        for function, args in zip(functions, arguments, strict=True):
            y, inputs = function(*args), [each for each in tensors_in(args) if each.requires_grad]
            vector = torch.arange(y.numel()).view(y.shape).cos()
            results += y.detach(), *torch.autograd.grad(y, inputs, vector)
        return results

    monkeypatch.setattr(runner, "_WORK_PER_THREAD", 100)
    compiled = torch.compile(with_gradients, fullgraph=True)
    expected, _ = compiled(arguments), compiled(arguments)
    monkeypatch.setattr(runner, "thread_count", lambda: 1)
    alone = replayed(compiled, arguments)
    monkeypatch.setattr(runner, "thread_count", lambda: 3)
    assert_alike(replayed(compiled, arguments), alone, tolerance=0)
    for actual, wanted in zip(alone, expected, strict=True):
        assert (actual - wanted).abs().max() <= 1e-4 * wanted.abs().max().clamp(min=1)
    assert "through NumPy" not in compiled.explain()
