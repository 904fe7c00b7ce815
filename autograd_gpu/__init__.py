"""Gradients for CuPy, with PyTorch's API and autograd semantics."""

import importlib as _importlib
import typing as _typing

from . import _methods
from . import autograd as autograd
from ._core.exports import *
from ._interop.exports import *
from ._ops import out as _out
from ._ops.determinism import *
from ._ops.indexing.gathering import *
from ._ops.indexing.selecting import *
from ._ops.indexing.subscripts import *
from ._ops.layers.exports import *
from ._ops.linalg.contractions import *
from ._ops.linalg.decompositions import *
from ._ops.linalg.functions import *
from ._ops.linalg.matmul import *
from ._ops.linalg.norms import *
from ._ops.linalg.precision import *
from ._ops.linalg.solvers import *
from ._ops.pointwise.arithmetic import *
from ._ops.pointwise.comparison import *
from ._ops.pointwise.complex_numbers import *
from ._ops.pointwise.elementary import *
from ._ops.pointwise.rounding import *
from ._ops.pointwise.selection import *
from ._ops.pointwise.special import *
from ._ops.pointwise.trigonometry import *
from ._ops.random.discrete import *
from ._ops.random.generator import *
from ._ops.random.sampling import *
from ._ops.reductions.accumulations import *
from ._ops.reductions.basic import *
from ._ops.reductions.searching import *
from ._ops.reductions.softmax import *
from ._ops.reductions.sorting import *
from ._ops.reductions.statistics import *
from ._ops.shapes.diagonals import *
from ._ops.shapes.joining import *
from ._ops.shapes.repeating import *
from ._ops.shapes.splitting import *
from ._ops.shapes.strided import *
from ._ops.shapes.views import *
from ._ops.tensors.constructors import *
from ._ops.tensors.copies import *
from ._ops.tensors.creation import *
from ._ops.tensors.formats import *
from ._ops.tensors.grids import *
from ._ops.tensors.introspection import *
from ._ops.tensors.printing import *
from ._version import __version__ as __version__
from .autograd.anomaly_mode import is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled
from .autograd.anomaly_mode import is_anomaly_enabled as is_anomaly_enabled
from .serialization import *

_methods.bind()
_out.add_out_argument(globals())

if _typing.TYPE_CHECKING:
    from . import amp as amp
    from . import backends as backends
    from . import compiler as compiler
    from . import cuda as cuda
    from . import distributed as distributed
    from . import func as func
    from . import kernels as kernels
    from . import library as library
    from . import linalg as linalg
    from . import nn as nn
    from . import ops as ops
    from . import optim as optim
    from . import profiler as profiler
    from . import random as random
    from . import testing as testing
    from . import utils as utils
    from .compiler import compile as compile
else:
    # These load on first use, to keep the import short.
    _NAMESPACES = [
        "amp",
        "backends",
        "compiler",
        "cuda",
        "distributed",
        "func",
        "kernels",
        "library",
        "linalg",
        "nn",
        "ops",
        "optim",
        "profiler",
        "random",
        "testing",
        "utils",
    ]
    # Without `compile`, so that a star import leaves Python's own in place.
    __all__ = sorted({*_NAMESPACES, *(name for name in globals() if not name.startswith("_"))})

    def __getattr__(name):
        if name in _NAMESPACES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name == "compile":
            return __getattr__("compiler").compile
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "compile"]
