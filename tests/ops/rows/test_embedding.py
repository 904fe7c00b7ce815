"""The gradient of ``embedding``, when it must repeat."""

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._backends import determinism
from autograd_gpu.nn import functional as F
from support.checks import same
from support.rows import drawn


@pytest.mark.cuda
@pytest.mark.parametrize(("tokens", "columns"), [(1500, 8), (40, 131), (0, 8)])
def test_the_deterministic_embedding_gradient_adds_in_order(monkeypatch, tokens, columns):
    monkeypatch.setattr(determinism, "_required", True)
    table, (grad, g) = drawn("cuda", 9, columns)[0], drawn("cuda", tokens, columns)
    ids = np.random.default_rng(0).choice([0, 2, 3, 4, 8], tokens)
    F.embedding(torch.tensor(ids).cuda(), table, padding_idx=3).backward(grad)
    expected = np.zeros((9, columns), np.float32)
    np.add.at(expected, ids[ids != 3], g[ids != 3].astype(np.float32))
    same(table.grad, expected, 0, 0)
