"""Random subscripts on both libraries: values, strides, sharing and gradients."""

import numpy as np
import torch as pytorch

import autograd_gpu
from support.checks import same
from support.subscripts import random_cases, with_tensors


def observe(lib, shape, key):
    rng, key = np.random.default_rng(0), with_tensors(lib, key)
    x = lib.tensor(rng.random(shape), requires_grad=True)
    read = x[key]
    yield read
    yield read._base is x
    if read._base is x and read.numel():
        yield [step for step, size in zip(read.stride(), read.shape, strict=True) if size > 1]
        yield read.storage_offset()
    value = lib.tensor(rng.random(), dtype=x.dtype, requires_grad=True)
    changed = x.clone()
    changed[key] = value
    changed[key] *= 2
    yield changed
    outputs = read, changed
    yield from lib.autograd.grad(
        outputs,
        (x, value),
        [lib.tensor(rng.random(tuple(each.shape)), dtype=x.dtype) for each in outputs],
    )


def test_random_subscripts():
    for shape, key in random_cases(seed=2, count=800):
        stages = observe(autograd_gpu, shape, key), observe(pytorch, shape, key)
        for ours, theirs in zip(*stages, strict=True):
            same(ours, theirs)
