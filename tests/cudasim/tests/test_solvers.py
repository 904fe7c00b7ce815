"""The host stand-ins for the decompositions of ``cupy.linalg``."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import inspect

import cupy as cp
import cupyx
import numpy as np

from cudasim.solvers import STAND_INS


@pytest.mark.parametrize("stand_in", STAND_INS)
def test_the_parameters_are_those_of_cupy(stand_in):
    def parameters(function):
        signature = inspect.signature(function, follow_wrapped=False)
        return [(each.name, each.default) for each in signature.parameters.values()]

    assert getattr(cp.linalg, stand_in.__name__) is stand_in
    assert parameters(stand_in) == parameters(stand_in.__wrapped__)


def test_a_failure_is_silent_unless_asked_for():
    a = cp.asarray(np.full((2, 2), np.nan))
    assert np.isnan(cp.linalg.svd(a, compute_uv=False).get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cp.linalg.svd(a)


def test_capture_is_refused(new_stream):
    a = cp.asarray(np.eye(2))
    with new_stream() as stream:
        stream.begin_capture()
        with pytest.raises(NotImplementedError, match="stream capture"):
            cp.linalg.eigh(a)
        stream.end_capture()
