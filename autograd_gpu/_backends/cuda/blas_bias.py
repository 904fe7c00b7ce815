"""``left @ right + bias`` as one kernel of cuBLASLt, which adds the bias to sums in registers."""

import ctypes
import functools
import weakref
from typing import Any, NamedTuple

import numpy as np

from ..types import Array, ArrayType, accumulator_type
from .blas_setup import (
    DATA_TYPES,
    Form,
    Scales,
    compute_type,
    form,
    handle,
    operand,
    workspace,
    workspace_bytes,
)
from .runtime import LazyModule, api, cupy

lt: Any = LazyModule("nvmath.bindings.cublasLt")

_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8  # attributes of a product
_MAX_WORKSPACE, _ALIGNMENTS = 1, (5, 6, 7, 8)  # attributes of a preference
_ADD_BIAS = 4
_RESULT_WORDS = 12  # a cublasLtMatmulHeuristicResult_t, which starts with the algorithm
_FULL_ALIGNMENT = 256


class _Problem(NamedTuple):
    dtype: ArrayType
    compute: int
    rows: int
    depth: int
    columns: int
    left: tuple[int, int]  # whether it is transposed, and its leading dimension
    right: tuple[int, int]
    alignment: int
    workspace: int


def _set(setter: Any, target: int, attribute: int, value: int, dtype: type[np.integer]) -> None:
    boxed = np.array(value, dtype)
    setter(target, attribute, boxed.ctypes.data, boxed.nbytes)


class Plan:
    """The descriptors of a problem and its best algorithm. As ever, cuBLAS gets the transpose."""

    def __init__(self, library: int, problem: _Problem) -> None:
        self.scales, self.workspace = Scales(1, 0, problem.dtype), problem.workspace
        scale_type = DATA_TYPES[accumulator_type(problem.dtype)]
        self.product = lt.matmul_desc_create(problem.compute, scale_type)
        self._bias = ctypes.c_uint64()
        weakref.finalize(self, lt.matmul_desc_destroy, self.product).atexit = False
        settings = {_TRANSPOSE_A: problem.right[0], _TRANSPOSE_B: problem.left[0]}
        for attribute, value in (*settings.items(), (_EPILOGUE, _ADD_BIAS)):
            _set(lt.matmul_desc_set_attribute, self.product, attribute, value, np.int32)
        self.right = self._layout(problem.dtype, problem.columns, problem.depth, *problem.right)
        self.left = self._layout(problem.dtype, problem.depth, problem.rows, *problem.left)
        self.out = self._layout(problem.dtype, problem.columns, problem.rows, 0, problem.columns)
        self.point_to_bias(problem.alignment)  # the search looks at the address, not behind it
        self._best = self._search(library, problem)
        self.algorithm = None if self._best is None else self._best.ctypes.data

    def _layout(
        self, dtype: ArrayType, rows: int, columns: int, transposed: int, leading: int
    ) -> int:
        stored = (columns, rows) if transposed else (rows, columns)
        layout: int = lt.matrix_layout_create(DATA_TYPES[dtype], *stored, leading)
        weakref.finalize(self, lt.matrix_layout_destroy, layout).atexit = False
        return layout

    def _search(self, library: int, problem: _Problem) -> Array | None:
        best, found = np.zeros(_RESULT_WORDS, np.uint64), np.zeros(1, np.int32)
        wishes, setter = lt.matmul_preference_create(), lt.matmul_preference_set_attribute
        try:
            _set(setter, wishes, _MAX_WORKSPACE, problem.workspace, np.uint64)
            for attribute in _ALIGNMENTS:
                _set(setter, wishes, attribute, problem.alignment, np.uint32)
            lt.matmul_algo_get_heuristic(
                *(library, self.product, self.right, self.left, self.out, self.out),
                *(wishes, 1, best.ctypes.data, found.ctypes.data),
            )
        except lt.cuBLASLtError as error:
            if "NOT_SUPPORTED" not in str(error):
                raise
        finally:
            lt.matmul_preference_destroy(wishes)
        return best if found[0] else None

    def point_to_bias(self, address: int) -> None:
        self._bias.value = address
        lt.matmul_desc_set_attribute(self.product, _BIAS_POINTER, ctypes.addressof(self._bias), 8)


@functools.lru_cache(maxsize=1024)
def _plan(library: int, left: Form, right: Form, alignment: int, allow_tf32: bool) -> Plan | None:
    """None if cuBLASLt cannot walk an operand."""
    a, b = operand(left), operand(right)
    if a is None or b is None:
        return None
    (dtype, (rows, depth), _), columns = left, right[1][1]
    room = workspace_bytes((dtype, (rows, columns), ()), left, right)
    compute = compute_type(dtype, allow_tf32)
    return Plan(
        library, _Problem(dtype, compute, rows, depth, columns, a[:2], b[:2], alignment, room)
    )


def find_plan(out: Array, left: Array, right: Array, bias: Array, allow_tf32: bool) -> Plan | None:
    """For the contiguous matrix ``out``. None if cuBLASLt has no kernel for it."""
    addresses = out.data.ptr | left.data.ptr | right.data.ptr | bias.data.ptr | _FULL_ALIGNMENT
    library = handle(api.getDevice())  # it serves as a handle of cuBLASLt too
    plan = _plan(library.pointer, form(left), form(right), addresses & -addresses, allow_tf32)
    return None if plan is None or plan.algorithm is None else plan


def try_product(plan: Plan, out: int, left: int, right: int, bias: int) -> bool:
    """Given addresses. False if cuBLASLt refuses what its own search has proposed."""
    library, by = handle(api.getDevice()), plan.scales
    room, stream = workspace(plan.workspace), cupy.cuda.get_current_stream().ptr
    with library.lock:
        plan.point_to_bias(bias)
        try:
            lt.matmul(
                *(library.pointer, plan.product, by.alpha, right, plan.right, left, plan.left),
                *(by.beta, out, plan.out, out, plan.out),
                *(plan.algorithm, room.ptr, plan.workspace, stream),
            )
        except lt.cuBLASLtError as error:
            if "NOT_SUPPORTED" not in str(error):
                raise
            return False
    return True
