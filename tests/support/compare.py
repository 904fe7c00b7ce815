"""Comparing an op's results, with a tolerance that follows the dtype under test."""

import numpy as np

from records.schema import flatten
from support.checks import to_numpy

_TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float64": 1e-10, "complex128": 1e-10}


def assert_results_close(actual, expected, dtype, slack, context):
    actual, expected = flatten(actual), flatten(expected)
    assert len(actual) == len(expected), context
    for result, wanted in zip(actual, expected, strict=True):
        got, want = to_numpy(result), to_numpy(wanted)
        assert got.shape == want.shape, context
        if got.dtype.kind not in "fc":
            assert want.dtype.kind not in "fc" or np.all(want == np.round(want)), context
            np.testing.assert_array_equal(got, want.astype(got.dtype), context)
            continue
        own = str(getattr(result, "dtype", dtype)).rpartition(".")[2]
        tolerance = slack * max(_TOLERANCES.get(name, 1e-5) for name in (dtype, own))
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(
            got, want, tolerance, tolerance * scale / 4 + 1e-30, err_msg=context
        )


def backward_through(lib, results, tensors, create_graph):
    """The gradients of ``tensors`` for random but fixed gradients of ``results``."""
    outputs = [each for each in flatten(results) if getattr(each, "requires_grad", False)]
    inputs = [each for each in tensors if each.requires_grad]
    if not outputs:
        return [lib.zeros_like(each) for each in inputs]
    rng, vectors = np.random.default_rng(1), []
    for output in outputs:
        real, imag = rng.uniform(-1, 1, (2, *output.shape))
        values = np.asarray(real + 1j * imag if output.is_complex() else real)
        vectors.append(lib.from_numpy(values).to(output.dtype).to(output.device))
    return lib.autograd.grad(
        outputs, inputs, vectors, create_graph=create_graph, materialize_grads=True
    )
