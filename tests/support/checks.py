"""Assertions."""

import contextlib
import gc
import re
import warnings

import numpy as np
import pytest

import cudasim


def to_numpy(value):
    """A copy on the host of a tensor of either library, with half types widened."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "float16" in str(value.dtype) else value
        value = getattr(value, "resolve_conj", lambda: value)()
        return value.clone().numpy()
    return np.array(value)


def same(actual, expected, rtol=1e-9, atol=1e-12):
    """Assert equal shapes and close values. NaN never matches."""
    assert actual is not None, "expected a tensor, got None"
    got, want = to_numpy(actual), to_numpy(expected)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=False)


def raises(phrase, kind=RuntimeError):
    return pytest.raises(kind, match=re.escape(phrase))


@contextlib.contextmanager
def no_gc():
    """Inside, only reference counting frees memory, so a cycle shows as a leak."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def only_our_kernels():
    """On the simulator, assert that the block launches none of CuPy's own kernels."""
    if not cudasim.is_installed():
        yield
        return
    with cudasim.profile() as counts:
        yield
    assert not [name for name in counts.kernels if name.startswith("cupy_")]


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [
        str(w.message) for w in caught if issubclass(w.category, (UserWarning, RuntimeWarning))
    ] == []
