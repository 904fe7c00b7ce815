"""Checking gradients against finite differences.

Jacobians are real matrices in NumPy, with a row per output element and a column per input
element. A complex number counts as two elements.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import layout
from .._backends.types import Array
from .._core.dtypes import complex128, float64
from .._core.modes import enable_grad
from .._core.tensor import Tensor
from . import forward_ad
from ._backward import grad
from .function import Function

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A gradient does not match its finite difference."""


def _size(tensor: Tensor) -> int:
    return tensor.numel() * (1 + tensor.is_complex())


def _flat(tensor: Tensor) -> Array:
    wide = np.complex128 if tensor.is_complex() else np.float64
    return tensor.numpy(force=True).astype(wide, order="C").reshape(-1).view(np.float64)


def _shaped(vector: Array, like: Tensor) -> Tensor:
    values = np.ascontiguousarray(vector).view(np.complex128 if like.is_complex() else np.float64)
    return like.new_tensor(values.reshape(like.shape))


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype._differentiable


class _Undefined(Function):
    """Passes a tensor on, and no gradient back."""

    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return input.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> None:
        return None


@dataclass
class _Check:
    """The Jacobian of ``func`` for one input, times ``directions`` and seen along ``weights``."""

    func: Callable[..., Any]
    inputs: tuple[Any, ...]
    position: int
    eps: float
    atol: float
    rtol: float
    fast: bool

    def __post_init__(self) -> None:
        self.input: Tensor = self.inputs[self.position]
        self.outputs = self._call(self.inputs)
        self.directions = self._basis(self.input)
        self.weights = [self._basis(output) for output in self.outputs]

    def _call(self, inputs: Sequence[Any]) -> list[Tensor]:
        return [each for each in _as_tuple(self.func(*inputs)) if _is_float(each)]

    def _basis(self, tensor: Tensor) -> Array:
        """Rows that span the whole space, or in fast mode one random unit vector."""
        if not (self.fast and tensor.numel()):
            return np.eye(_size(tensor))
        vector = np.random.default_rng(_size(tensor)).normal(size=(1, _size(tensor)))
        return vector / np.linalg.norm(vector)

    def _by_columns(self, product: Callable[[Array], list[Array]]) -> list[Array]:
        columns = [product(direction) for direction in self.directions]
        return [
            weights
            @ np.reshape([column[index] for column in columns], (len(columns), weights.shape[1])).T
            for index, weights in enumerate(self.weights)
        ]

    def numerical(self) -> list[Array]:
        # The input changes in place, because func may reach it through a closure.
        data, original = self.input.data, self.input.detach().clone()

        def at(shift: Array) -> list[Array]:
            data.copy_(original + _shaped(shift, original))
            return [_flat(output) for output in self._call(self.inputs)]

        def difference(direction: Array) -> list[Array]:
            pairs = zip(at(self.eps * direction), at(-self.eps * direction), strict=True)
            return [(above - below) / (2 * self.eps) for above, below in pairs]

        try:
            return self._by_columns(difference)
        finally:
            data.copy_(original)

    def forward(self) -> list[Array]:
        def product(direction: Array) -> list[Array]:
            with forward_ad.dual_level():
                dual = forward_ad.make_dual(self.input, _shaped(direction, self.input))
                outputs = self._call([dual if each is self.input else each for each in self.inputs])
                tangents = [forward_ad.unpack_dual(output).tangent for output in outputs]
            pairs = zip(tangents, outputs, strict=True)
            return [
                np.zeros(_size(output)) if each is None else _flat(each) for each, output in pairs
            ]

        return self._by_columns(product)

    def _pull_back(self, output: Tensor, vector: Tensor, batched: bool = False) -> Array:
        found = None
        if output.requires_grad:
            (found,) = grad(
                output, self.input, vector, True, allow_unused=True, is_grads_batched=batched
            )
        count = len(vector) if batched else 1
        return np.zeros(count * _size(self.input)) if found is None else _flat(found)

    def backward(self, batched: bool = False) -> list[Array]:
        jacobians = []
        for output, weights in zip(self.outputs, self.weights, strict=True):
            vectors = [_shaped(row, output) for row in weights]
            if batched and vectors:
                rows = [self._pull_back(output, Tensor._stack(vectors), True)]
            else:
                rows = [self._pull_back(output, vector) for vector in vectors]
            jacobians.append(
                np.reshape(rows, (len(vectors), _size(self.input))) @ self.directions.T
            )
        return jacobians

    def compare(self, mode: str, numerical: list[Array], analytical: list[Array]) -> None:
        for index, (expected, actual) in enumerate(zip(numerical, analytical, strict=True)):
            if not np.allclose(actual, expected, self.rtol, self.atol):
                shown = " (projected on random vectors)" if self.fast else ""
                raise GradcheckError(
                    f"Jacobian{mode} mismatch for output {index} with respect to input "
                    f"{self.position}{shown},\nnumerical:{expected}\nanalytical:{actual}"
                )

    def undefined_gradients(self) -> None:
        outputs = [_Undefined.apply(each) for each in self.outputs if each.requires_grad]
        if not outputs:
            return
        advice = "Backward must treat an undefined (None) output gradient as zeros."
        try:
            ones = [each.new_ones(each.shape) for each in outputs]
            (found,) = grad(outputs, self.input, ones, True, allow_unused=True)
        except Exception as error:
            raise GradcheckError(
                f"Expected backward function to handle undefined output grads. {advice}"
            ) from error
        if found is not None and np.any(_flat(found) != 0):
            raise GradcheckError(f"Expected all input grads to be undefined or zero. {advice}")


def _checked_positions(inputs: tuple[Any, ...]) -> list[int]:
    positions = [
        i for i, each in enumerate(inputs) if isinstance(each, Tensor) and each.requires_grad
    ]
    if not positions:
        raise ValueError(
            "gradcheck expects at least one input tensor to require gradient, but none of them "
            "have requires_grad=True."
        )
    for position in positions:
        if inputs[position].dtype not in (float64, complex128):
            warnings.warn(
                f"Input #{position} requires gradient and is not a double precision floating "
                "point or complex. This check will likely fail.",
                stacklevel=4,
            )
        if layout.is_expanded(*inputs[position]._geometry[:2]):
            raise RuntimeError(
                f"The {position}th input has a dimension with stride 0. gradcheck only supports "
                "inputs that are non-overlapping. Call .contiguous() on it."
            )
    return positions


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Compare the gradients of ``func`` at ``inputs``, in float64, with central differences.

    Backward also runs twice, and the two results may differ by ``nondet_tol``. ``fast_mode``
    checks one random projection of each Jacobian in place of all its entries.

    >>> x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    >>> torch.autograd.gradcheck(torch.sin, x)
    True
    """
    if not (check_forward_ad or check_backward_ad):
        raise ValueError(
            "Expected at least one of check_forward_ad or check_backward_ad to be True"
        )
    if check_batched_forward_grad or masked:
        raise NotImplementedError(
            "check_batched_forward_grad needs vmap, and masked needs sparse tensors"
        )
    inputs = _as_tuple(inputs)
    positions = _checked_positions(inputs)
    with contextlib.nullcontext() if raise_exception else contextlib.suppress(GradcheckError):
        for position in positions:
            check = _Check(func, inputs, position, eps, atol, rtol, fast_mode)
            numerical = check.numerical()
            if check_backward_ad:
                _check_backward(check, numerical, nondet_tol, check_grad_dtypes)
            if check_backward_ad and check_batched_grad:
                check.compare(" computed in a batch", numerical, check.backward(batched=True))
            if check_backward_ad and check_undefined_grad:
                check.undefined_gradients()
            if check_forward_ad:
                check.compare(" computed with forward mode", numerical, check.forward())
        return True
    return False


def _check_backward(
    check: _Check, numerical: list[Array], nondet_tol: float, check_dtypes: bool
) -> None:
    analytical = check.backward()
    check.compare("", numerical, analytical)
    for first, second in zip(analytical, check.backward(), strict=True):
        if not np.allclose(first, second, 0, nondet_tol):
            raise GradcheckError(
                "Backward is not reentrant, i.e., running backward with same input and grad_output"
                " multiple times gives different values. The tolerance for nondeterminism was"
                f" {nondet_tol}."
            )
    for output in check.outputs if check_dtypes else ():
        if output.requires_grad:
            (found,) = grad(
                output, check.input, output.new_ones(output.shape), True, allow_unused=True
            )
            if found is not None and found.dtype is not check.input.dtype:
                raise GradcheckError(
                    f"Gradient has dtype {found.dtype}, but its input {check.input.dtype}"
                )


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """``gradcheck`` of the gradient of ``func``, in ``inputs`` and in ``grad_outputs``.

    ``grad_outputs`` are random by default. The other options are those of ``gradcheck``.
    """
    inputs = _as_tuple(inputs)
    wanted = [isinstance(each, Tensor) and each.requires_grad for each in inputs]

    def differentiable_outputs(args: Sequence[Any]) -> list[Tensor]:
        return [each for each in _as_tuple(func(*args)) if _is_float(each) and each.requires_grad]

    def random_like(output: Tensor) -> Tensor:
        values = _shaped(np.random.default_rng(0).uniform(-1, 1, _size(output)), output)
        if gen_non_contig_grad_outputs:
            values = Tensor._stack([values, values], -1)[..., 0].detach()
        return values.requires_grad_()

    def gradient(*args: Any) -> Any:
        own, vectors = args[: len(inputs)], args[len(inputs) :]
        variables = [each for each, flag in zip(own, wanted, strict=True) if flag]
        return grad(
            differentiable_outputs(own),
            variables,
            vectors,
            create_graph=True,
            materialize_grads=True,
        )

    if grad_outputs is None:
        grad_outputs = [random_like(output) for output in differentiable_outputs(inputs)]
    return gradcheck(
        gradient,
        (*inputs, *_as_tuple(grad_outputs)),
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )
