"""``assert_close``."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._backends.cpu.arrays import silent, widen
from .._backends.types import Array
from .._core import dtypes
from .._core.tensor import Tensor
from .._ops.tensors.creation import tensor

# The relative and the absolute tolerance. Other dtypes must match exactly.
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
    dtypes.complex64: (1.3e-6, 1e-5),
    dtypes.complex128: (1e-7, 1e-7),
}
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


@dataclasses.dataclass
class _Comparison:
    """Each method yields a message for each way in which two values differ."""

    allow_subclasses: bool
    tolerances: tuple[float, float] | None
    equal_nan: bool
    attributes: list[str]

    def differences(self, actual: Any, expected: Any, path: str = "") -> Iterator[str]:
        place = f"\n\nThe failure occurred for item {path}" if path else ""
        pair = actual, expected
        if all(isinstance(each, Sequence) and not isinstance(each, str | bytes) for each in pair):
            if len(actual) != len(expected):
                yield (
                    f"The length of the sequences mismatch: {len(actual)} != {len(expected)}{place}"
                )
            for number, items in enumerate(zip(actual, expected, strict=False)):
                yield from self.differences(*items, f"{path}[{number}]")
        elif all(isinstance(each, Mapping) for each in pair):
            if actual.keys() != expected.keys():
                yield (
                    "The keys of the mappings do not match:\nMissing keys in the actual mapping:"
                    f" {[k for k in expected if k not in actual]}\nAdditional keys in the actual"
                    f" mapping: {[k for k in actual if k not in expected]}{place}"
                )
            for key in [key for key in actual if key in expected]:
                yield from self.differences(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual is None or expected is None:
            if actual is not expected:
                yield f"None mismatch: {actual} is not {expected}{place}"
        else:
            yield from (message + place for message in self._of_tensors(*self._read(*pair, place)))

    def _read(self, actual: Any, expected: Any, place: str) -> tuple[Tensor, Tensor]:
        pair = actual, expected
        if all(isinstance(each, _NUMBERS) for each in pair):
            if len({isinstance(each, bool | np.bool_) for each in pair}) == 1:
                return _number(actual), _number(expected)
        elif isinstance(actual, Tensor | np.ndarray) and (
            type(actual) is type(expected)
            or (
                self.allow_subclasses
                and isinstance(expected, Tensor)
                and isinstance(actual, Tensor)
            )
        ):
            first, second = (each if isinstance(each, Tensor) else tensor(each) for each in pair)
            return first, second
        raise TypeError(
            f"No comparison pair was able to handle inputs of type {type(actual)} and "
            f"{type(expected)}.{place}"
        )

    def _of_tensors(self, actual: Tensor, expected: Tensor) -> Iterator[str]:
        for name in self.attributes:
            got, want = (
                each.stride() if name == "stride()" else getattr(each, name)
                for each in (actual, expected)
            )
            if got != want:
                yield f"The values for attribute '{name}' do not match: {got} != {want}."
                return
        defaults = [_TOLERANCES.get(each.dtype, (0, 0)) for each in (actual, expected)]
        rtol, atol = self.tolerances or map(max, *defaults)
        common = dtypes.promote_types(actual.dtype, expected.dtype)
        got, want = (widen(each.detach().cpu().to(common).numpy()) for each in (actual, expected))
        yield from silent().run(_of_values, got, want, rtol, atol, self.equal_nan)


def _number(value: Any) -> Tensor:
    """Numbers are compared in the widest dtype of their kind."""
    plain = value.item() if isinstance(value, np.generic) else value
    return tensor(plain, dtype=dtypes.as_dtype(type(plain)))


def _distance(actual: Array, expected: Array) -> Array:
    if actual.dtype.kind in "fc":
        return np.abs(actual - expected)
    # The wrapped difference of the larger and the smaller is exact as an unsigned number.
    high, low = (pick(actual, expected).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return high - low


def _of_values(
    actual: Array, expected: Array, rtol: float, atol: float, equal_nan: bool
) -> list[str]:
    distance, scale = _distance(actual, expected), _distance(expected, np.zeros_like(expected))
    close = (actual == expected) | (np.isfinite(distance) & (distance <= atol + rtol * scale))
    if equal_nan:
        close |= np.isnan(actual) & np.isnan(expected)
    if close.all():
        return []
    verdict, wrong = "close" if rtol or atol else "equal", int((~close).sum())
    if actual.ndim:
        summary = f"Mismatched elements: {wrong} / {close.size} ({wrong / close.size:.1%})"
        lines = [f"Tensor-likes are not {verdict}!\n", summary]
    else:
        summary = f"Expected {expected.item()} but got {actual.item()}."
        lines = [f"Scalars are not {verdict}!\n", summary]
    for kind, errors, limit in (("absolute", distance, atol), ("relative", distance / scale, rtol)):
        errors = np.where(close, 0, errors)
        worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        found = f"{kind} difference: {errors[worst].item()}"
        found = f"Greatest {found} at index {worst}" if worst else found.capitalize()
        lines.append(found + f" (up to {limit} allowed)" * (verdict == "close"))
    return ["\n".join(lines)]


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless ``|actual - expected| <= atol + rtol * |expected|`` throughout.

    The two are tensors, NumPy arrays, numbers, or sequences and mappings of those. Give both
    tolerances or neither: the defaults suit the dtype. ``msg`` replaces the error's message, or
    is a function of it.

    >>> torch.testing.assert_close({"x": torch.ones(2) / 3 * 3}, {"x": torch.ones(2)})
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead
    if (rtol is None) != (atol is None):
        raise ValueError(
            "Both 'rtol' and 'atol' must be either specified or omitted, but got no "
            f"{'rtol' if rtol is None else 'atol'}."
        )
    checked = {
        "shape": True,
        "layout": check_layout,
        "stride()": check_stride,
        "device": check_device,
        "dtype": check_dtype,
    }
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    attributes = [name for name, wanted in checked.items() if wanted]
    comparison = _Comparison(allow_subclasses, tolerances, equal_nan, attributes)
    for message in comparison.differences(actual, expected):
        raise AssertionError(message if msg is None else msg(message) if callable(msg) else msg)
