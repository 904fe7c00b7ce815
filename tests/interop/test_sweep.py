"""Every NumPy and CuPy function, given a tensor that needs a gradient, gets it right or raises."""

import warnings

import cupy
import cupyx.scipy.special
import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
from support.checks import to_numpy

_rng = np.random.default_rng(0)
POINT, OTHER, DIRECTION = _rng.uniform(0.1, 0.9, (3, 3, 3))
STEP = 1e-6
# Calls, in terms of the matrix `t` that is differentiated and the constant array `a`.
PATTERNS = (
    lambda t, a: (t,),
    lambda t, a: (t[0],),
    lambda t, a: (t, t.T * 0.9),
    lambda t, a: (t[0], t[1]),
    lambda t, a: (a, t),
    lambda t, a: ([t, a],),
    lambda t, a: (t, 1),
    lambda t, a: (t, 0, 1),
    lambda t, a: (t, 2, 1),
    lambda t, a: (t > 0.5, t, a),
    lambda t, a: (3, t[0, 0]),
)
CONVERSIONS = {
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"),
    *("asarray_chkfinite", "from_dlpack", "full", "float64", "arange"),
}
NOT_FUNCTIONS_OF_THE_VALUES = {"empty_like", "save", "savez", "savez_compressed", "savetxt"}
NOT_FUNCTIONS_OF_THE_VALUES |= {"shares_memory", "may_share_memory"}
# Only the signs that the factorisation happens to choose tell these from NumPy's.
UP_TO_SIGN = {"eigh", "svd", "qr"}


def names_in(module):
    dispatching = np.ufunc | type(np.sum)
    return [
        name
        for name, function in vars(module).items()
        if (isinstance(function, dispatching) or name in CONVERSIONS)
        and name not in NOT_FUNCTIONS_OF_THE_VALUES
        and not name.startswith("_")
    ]


def pieces(result):
    if isinstance(result, tuple | list):
        return [piece for each in result for piece in pieces(each)]
    is_number = isinstance(result, int | float | complex | np.number | np.bool_)
    return (
        [result]
        if is_number or isinstance(result, torch.Tensor | np.ndarray | cupy.ndarray)
        else []
    )


def on_host(piece):
    return piece.get() if isinstance(piece, cupy.ndarray) else to_numpy(piece)


def outputs(name, function, pattern, t, a):
    """What a call returns, and the array that it may have written to."""
    found = pieces([function(*pattern(t, a)), a])
    return [abs(each) for each in found] if name in UP_TO_SIGN else found


def by_numpy(name, function, pattern):
    """The outputs and their slopes along DIRECTION, or None if the call makes no sense."""
    try:
        with warnings.catch_warnings(action="ignore"):
            below, middle, above = (
                outputs(name, function, pattern, POINT + step * DIRECTION, OTHER.copy())
                for step in (-STEP, 0, STEP)
            )
            pairs = zip(below, above, strict=True)
            return middle, [(np.add(b, 0j) - a) / (2 * STEP) for a, b in pairs]
    except Exception:
        return None


def check(name, function, reference, device):
    """Check each sensible call. Return whether any of them had a gradient."""
    differentiated = False
    for number, pattern in enumerate(PATTERNS):
        expected = by_numpy(name, reference, pattern)
        if expected is None:
            continue
        t = torch.tensor(POINT, device=device, requires_grad=True)
        a = OTHER.copy() if device == "cpu" else cupy.asarray(OTHER)
        try:
            with warnings.catch_warnings(action="ignore"):
                warnings.filterwarnings("error", "Converting a tensor")
                found = outputs(name, function, pattern, t, a)
        except Exception:
            continue
        context = f"{name}, pattern {number}"
        for got, value, slope in zip(found, *expected, strict=True):
            assert on_host(got).shape == np.shape(value), context
            np.testing.assert_allclose(on_host(got), value, 1e-7, 1e-9, err_msg=context)
            weights = np.random.default_rng(1).uniform(0.5, 1, np.shape(value))
            ours = 0.0
            if getattr(got, "requires_grad", False):
                vector = torch.tensor(weights, device=device).to(got.dtype)
                (grad,) = torch.autograd.grad(got, t, vector, retain_graph=True)
                ours, differentiated = np.sum(to_numpy(grad) * DIRECTION), True
            if np.isfinite(slope).all():
                wanted = np.sum(slope * weights).real
                np.testing.assert_allclose(ours, wanted, 1e-4, 1e-6, err_msg=context)
    return differentiated


def sweep(module, reference, device_for, exempt=()):
    """How many functions there are, and the names of those that had a gradient."""
    names = [name for name in names_in(reference) if hasattr(module, name) and name not in exempt]
    differentiated, wrong = set(), []
    for name in names:
        function = getattr(module, name)
        try:
            if check(name, function, getattr(reference, name), device_for(function)):
                differentiated.add(name)
        except AssertionError as error:
            wrong.append(str(error))
    assert not wrong, "\n".join(wrong)
    return len(names), differentiated


def cheapest_device(function):
    """CuPy's ufuncs hand over any tensor, and on the CPU nothing has to be compiled."""
    return "cpu" if isinstance(function, cupy.ufunc) else "cuda"


UFUNCS = {
    *("add", "subtract", "multiply", "divide", "power", "sqrt", "square"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arctanh", "hypot", "maximum"),
    *("minimum", "fmax", "fmin", "abs", "negative", "reciprocal", "cbrt"),
    *("copysign", "logaddexp", "remainder", "deg2rad"),
}
IN_BOTH = {
    *("sum", "mean", "prod", "var", "std", "max", "min"),
    *("where", "clip", "dot", "outer", "ravel", "repeat", "take"),
    *("trace", "diagonal"),
}
IN_NUMPY = {
    *("concatenate", "stack", "hstack", "vstack", "transpose", "flip", "roll"),
    *("tile", "pad", "sort", "cumsum", "cumprod", "diff", "gradient"),
    *("trapezoid", "matmul", "tensordot", "kron", "cross", "median", "average"),
    *("tril", "diag", "copy"),
}


def test_numpy():
    count, differentiated = sweep(np, np, lambda _: "cpu")
    assert count > 300
    assert UFUNCS | IN_BOTH - {"take"} | IN_NUMPY <= differentiated


def test_numpy_linalg():
    _, differentiated = sweep(np.linalg, np.linalg, lambda _: "cpu")
    assert {"norm", "solve", "inv", "det", "eigh", "svd", "qr"} <= differentiated


@pytest.mark.cuda
def test_cupy():
    # It takes whatever is no CuPy array for a scalar, and returns that as it is, with its history.
    count, differentiated = sweep(cupy, np, cheapest_device, exempt={"broadcast_arrays"})
    assert count > 300
    assert differentiated >= UFUNCS | IN_BOTH


@pytest.mark.cuda
def test_cupy_linalg():
    assert sweep(cupy.linalg, np.linalg, cheapest_device)[0] > 10


@pytest.mark.parametrize("module", [scipy.special, cupyx.scipy.special], ids=["scipy", "cupyx"])
def test_special_functions(module):
    _, differentiated = sweep(module, scipy.special, lambda _: "cpu")
    assert {"erf", "erfc", "expit", "gammaln", "logit", "xlogy", "ndtr"} <= differentiated
