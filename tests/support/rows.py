"""Drawing rows, and planning for a GPU on which short ones count as long."""

import numpy as np

import autograd_gpu as torch
from autograd_gpu._backends.cuda import rows
from support.checks import same, to_numpy

TOLERANCES = {torch.float64: 1e-13, torch.float32: 3e-6, torch.bfloat16: 8e-3, torch.float16: 1e-3}


def plan_for(monkeypatch, gpu):
    plans = rows.summarize_and_map, rows.only_map
    monkeypatch.setattr(rows, "chip", lambda device: gpu)
    for each in plans:
        each.cache_clear()
    yield
    for each in plans:
        each.cache_clear()


def drawn(device, *shape, dtype=torch.float32, shift=0):
    values = (torch.randn(*shape, dtype=torch.float64) + shift).to(dtype)
    return values.to(device).requires_grad_(), to_numpy(values).astype(float)


def assert_close(actual, expected, dtype=torch.float32):
    for got, want in zip(actual, expected, strict=True):
        same(got, want, 0, TOLERANCES[dtype] * np.abs(want).max())


# Part of a warp, a warp, several teams to a block, shared memory, two passes; most are ragged.
SHAPES = [(70, 8), (9, 10), (5, 131), (7, 1283), (3, 20_001), (2, 50_257)]
CASES = [(shape, torch.float32) for shape in SHAPES]
CASES += [((345, 49), torch.bfloat16), ((1700, 10), torch.float32)]  # enough rows for tiles
CASES += [((9, 1283), torch.bfloat16), ((2, 40_003), torch.bfloat16), ((2, 20_001), torch.float64)]
