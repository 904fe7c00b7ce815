"""The norm, clipping, zeroing and unscaling of many floating-point tensors at once."""

from __future__ import annotations

from collections.abc import Iterable

from ..._backends.cpu import optimizers as on_cpu
from ..._backends.cuda import optimizers as on_cuda
from ..._backends.layout import is_dense
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.modes import no_grad
from ..._core.state import local
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..._core.views import check_no_overlap, check_writable
from ..pointwise.complex_numbers import view_as_real

total_norm = primitive(cuda=on_cuda.total_norm)(on_cpu.total_norm)
clip_by_norm_ = primitive(cuda=on_cuda.clip_by_norm_, writes=("grads",))(on_cpu.clip_by_norm_)
clip_by_value_ = primitive(cuda=on_cuda.clip_by_value_, writes=("grads",))(on_cpu.clip_by_value_)
unscale_ = primitive(cuda=on_cuda.unscale_, writes=("grads",))(on_cpu.unscale_)
_zero_each_ = primitive(cuda=on_cuda.zero_each_, writes=("grads",))(on_cpu.zero_each_)


def as_real(values: Tensor) -> Tensor:
    """The two parts of a complex tensor are treated as two real ones."""
    return view_as_real(values) if values._dtype.is_complex else values


def batches_to_write(name: str, tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The tensors that the op ``name`` is about to change, in lists that one launch can take."""
    alike: dict[tuple[Device, DType, int], list[Tensor]] = {}
    # Tensors that are one in memory take turns, since their updates would race in one kernel.
    turns: dict[tuple[int, int], int] = {}
    for each in tensors:
        if not each._dtype._differentiable:
            raise RuntimeError(f"{name}: expected floating point tensors, but got {each.dtype}")
        if each._storage.inference or 0 in each._array.strides:
            check_writable(name, each, False)
            check_no_overlap(name, each)
        start = id(each._storage.buffer), each._offset
        turn = turns[start] = turns.get(start, 0) + 1
        alike.setdefault((each._device, each._dtype, turn), []).append(each)
    return list(alike.values())


def zero_grads(grads: Iterable[Tensor | None]) -> None:
    """Fill them with zeros, and rid them of any history."""
    # The compiler can fuse or drop separate fills, and forward mode has a rule for them.
    is_unwatched, together = not local.state.watching.on, []
    with no_grad():
        for given in grads:
            if given is None:
                continue
            # A view of a flat buffer cannot detach_.
            grad = given.requires_grad_(False) if given.is_leaf else given.detach_()
            is_plain = type(grad) is Tensor and grad._dtype.is_floating_point
            has_no_gaps = grad._array.flags.c_contiguous or is_dense(*grad._geometry[:2])
            if is_unwatched and is_plain and has_no_gaps:
                together.append(grad)
            else:
                grad.zero_()
        for batch in batches_to_write("zero_grad", together):
            _zero_each_(batch)
