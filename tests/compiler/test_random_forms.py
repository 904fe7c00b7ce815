"""The C++ forms of random draws give the numbers of eager mode."""

import autograd_gpu as torch
from support.compiling import assert_replays_like_eager, replayed


def test_exact_draws_and_dropout():
    def draws(x):
        return (
            torch.rand(1001),
            torch.rand(131, dtype=torch.float64),
            torch.randint(-5, 1000, (131,)),
            torch.randint(-(2**63), 2**63 - 1, (3,)),
            *(torch.nn.functional.dropout(x, p) for p in (0.5, 0.5, 1)),
        )

    x = torch.randn(3, 201)
    compiled = assert_replays_like_eager(draws, x, tolerance=0)
    first, second = (replayed(compiled, x) for _ in range(2))
    assert not torch.equal(first[4], second[4])
    assert not torch.equal(first[4], first[5])


def test_normal_draws_of_odd_length():
    def draws(x):
        return torch.randn(1001) + x, torch.randn(131, dtype=torch.float64), torch.rand(1)

    assert_replays_like_eager(draws, torch.zeros(()), tolerance=1e-6)
