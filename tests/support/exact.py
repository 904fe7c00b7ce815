"""Comparing results that involve no rounding."""

import numpy as np

from support.checks import to_numpy


def same_exactly(actual, expected):
    """Assert equal shapes and equal values. NaN matches NaN."""
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(to_numpy(actual), expected)
