"""The Tensor: an array, its place in a storage, and its place in the graph.

Methods that compute come from the layers above; ``autograd_gpu._methods`` binds them.
"""

from __future__ import annotations

import operator
import warnings
from typing import TYPE_CHECKING, Any, overload

from .._backends import layout
from .._backends.cpu import arrays as cpu_arrays
from .._backends.cuda import memory as cuda_memory
from .._backends.layout import Geometry
from .._backends.types import Array, Shape
from .devices import CPU, Device
from .dtypes import DType
from .size import Size
from .state import local, refuse_replay
from .storage import Storage

if TYPE_CHECKING:
    import weakref

    from .._methods import TensorMethods
    from .hooks import LeafHooks
    from .node import Edge, Node
    from .views import View
else:
    TensorMethods = object


class Tensor(TensorMethods):
    """An n-dimensional array on the CPU or a GPU that can record how it was computed."""

    __slots__ = (
        *("_array", "_storage", "_offset", "_dtype", "_device"),
        *("_requires_grad", "_edge", "_view", "__dict__", "__weakref__"),
    )
    _array: Array
    _storage: Storage
    _offset: int
    _dtype: DType
    _device: Device
    _requires_grad: bool  # of a leaf
    _edge: Edge | None  # where the gradient goes; None for a leaf, and may be stale for a view
    _view: View | None
    # Few tensors have these, so they cost nothing until they are set.
    _grad: Tensor | None = None
    _accumulator: weakref.ref[Node] | None = None
    _leaf_edge: weakref.ref[Edge] | None = None  # to the accumulator, shared by all uses
    _leaf_hooks: LeafHooks | None = None
    _retains_grad = False
    _tangent: Any = None

    @property
    def shape(self) -> Size:
        return Size(self._array.shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> Device:
        return self._device

    @property
    def ndim(self) -> int:
        return self._array.ndim  # type: ignore[no-any-return]

    @property
    def is_cuda(self) -> bool:
        return self._device is not CPU

    @property
    def is_cpu(self) -> bool:
        return self._device is CPU

    @property
    def itemsize(self) -> int:
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.numel() * self._dtype.itemsize

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the length of dimension ``dim``."""
        shape: Shape = self._array.shape
        return Size(shape) if dim is None else shape[self._dimension("size", dim)]

    @overload
    def stride(self, dim: None = None) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        """The distance in elements between neighbours along each dimension, or along ``dim``."""
        strides = layout.element_strides(self._array)
        return strides if dim is None else strides[self._dimension("stride", dim)]

    def _dimension(self, name: str, dim: int) -> int:
        ndim = self._array.ndim
        if not ndim:
            raise IndexError(f"{name}: Dimension specified as {dim} but tensor has no dimensions")
        return wrap_dim(name, dim, ndim)

    def dim(self) -> int:
        return len(self._array.shape)

    def numel(self) -> int:
        return self._array.size  # type: ignore[no-any-return]

    def element_size(self) -> int:
        return self._dtype.itemsize

    def storage_offset(self) -> int:
        if (tracer := local.state.tracer) is not None and not tracer.has_made(self):
            tracer.refuse("it depends on where an input lies in its storage")
        return self._offset

    def data_ptr(self) -> int:
        """The address of the first element."""
        refuse_replay("it takes a tensor's address")
        return int(self._array.ctypes.data if self._device is CPU else self._array.data.ptr)

    def get_device(self) -> int:
        """The index of the GPU, or -1 on the CPU."""
        return -1 if self._device is CPU else int(self._device._index)

    def is_floating_point(self) -> bool:
        return self._dtype.is_floating_point

    def is_complex(self) -> bool:
        return self._dtype.is_complex

    def is_inference(self) -> bool:
        """Whether the memory was allocated inside ``inference_mode``."""
        return self._storage.inference

    def __len__(self) -> int:
        if not self._array.shape:
            raise TypeError("len() of a 0-d tensor")
        return int(self._array.shape[0])

    __hash__ = object.__hash__

    @property
    def _geometry(self) -> Geometry:
        return Geometry(self._array.shape, layout.element_strides(self._array), self._offset)

    @property
    def _version(self) -> int:
        if self._storage.inference:
            raise RuntimeError("Inference tensors do not track version counter.")
        return self._storage.version

    @property
    def _base(self) -> Tensor | None:
        return None if self._view is None else self._view.base

    def _is_view(self) -> bool:
        return self._view is not None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through this tensor."""
        if self._edge is not None or self._requires_grad:
            return True
        return self._view is not None and self._view.base.requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if not self.is_leaf:
            hint = "" if flag else " To use a result without its history, call detach()."
            raise RuntimeError(f"you can only change requires_grad flags of leaf variables.{hint}")
        self.requires_grad_(flag)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Choose whether this leaf gets a gradient, and return it."""
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
        if not self.is_leaf:
            if not requires_grad:
                self.requires_grad = False
            return self
        if requires_grad and not self._dtype._differentiable:
            raise RuntimeError(
                "only Tensors of floating point and complex dtype can require gradients, "
                f"not {self._dtype}"
            )
        if requires_grad and self._storage.inference and not local.state.inference:
            raise RuntimeError(
                "Setting requires_grad=True on inference tensor outside InferenceMode is not "
                "allowed. You can make a clone to get a normal tensor."
            )
        self._requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The node that turns this tensor's gradient into those of its inputs."""
        if self._view is not None:
            self._view.refresh(self)
        return None if self._edge is None else self._edge.node

    @property
    def output_nr(self) -> int:
        """Which output of ``grad_fn`` this is."""
        return self._edge.index if self.grad_fn is not None and self._edge is not None else 0

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def retains_grad(self) -> bool:
        return self._retains_grad

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from all backward calls so far, for a leaf."""
        if self._grad is None and self._edge is not None and not self._retains_grad:
            warnings.warn(
                "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed. "
                "Backward does not fill it unless you call .retain_grad() first.",
                stacklevel=2,
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(
                    f"assigned grad expected to be a Tensor or None, not {type(grad).__name__}"
                )
            if grad is self:
                raise RuntimeError("can't assign Variable as its own grad")
            for what, name in (("size", "shape"), ("dtype", "dtype"), ("device", "device")):
                if getattr(grad, name) != getattr(self, name):
                    raise RuntimeError(
                        f"attempting to assign a gradient with {what} {getattr(grad, name)} to a "
                        f"tensor with {what} {getattr(self, name)}"
                    )
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def data(self) -> Tensor:
        """The same memory, without history. Autograd does not notice writes through it."""
        data = alias(self)
        data._storage = self._storage.with_version(0)
        return data

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(source).__name__}")
        if self.requires_grad and not source._dtype._differentiable:
            raise RuntimeError(
                "data set to a tensor that requires gradients must be floating point or complex "
                f"dtype, not {source._dtype}"
            )
        if source._device is not self._device:
            self._accumulator = self._leaf_edge = None  # it runs on the old device
        if self._view is not None and self.is_leaf:
            self._view = None
        if source._storage.buffer is not self._storage.buffer:  # else views keep our counter
            self._storage = source._storage.with_version(self._storage.version)
        self._array, self._offset = source._array, source._offset
        self._dtype, self._device = source._dtype, source._device


def wrap(array: Array, dtype: DType, device: Device) -> Tensor:
    """A tensor that owns the dense array ``array``."""
    return assemble(array, Storage(array, local.state.inference), 0, dtype, device)


def assemble(
    array: Array,
    storage: Storage,
    offset: int,
    dtype: DType,
    device: Device,
    cls: type[Tensor] = Tensor,
) -> Tensor:
    tensor = object.__new__(cls)
    tensor._array = array
    tensor._storage = storage
    tensor._offset = offset
    tensor._dtype = dtype
    tensor._device = device
    tensor._requires_grad = False
    tensor._edge = tensor._view = None
    return tensor


def alias(source: Tensor, cls: type[Tensor] = Tensor) -> Tensor:
    """The same elements and version counter, without history."""
    return assemble(
        source._array, source._storage, source._offset, source._dtype, source._device, cls
    )


def restride(
    source: Tensor, geometry: tuple[Shape, Shape, int], dtype: DType | None = None
) -> Tensor:
    """Other elements of the same storage, without history."""
    dtype = dtype or source._dtype
    view = cpu_arrays.view if source._device is CPU else cuda_memory.view
    array = view(source._storage.buffer, dtype._numpy, geometry)
    return assemble(array, source._storage, geometry[2], dtype, source._device)


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """``dim`` counted from the front. A 0-d tensor counts as having one dimension."""
    if type(dim) is int and 0 <= dim < ndim:
        return dim
    dim, ndim = operator.index(dim), ndim or 1
    if not -ndim <= dim < ndim:
        raise IndexError(
            f"{name}: Dimension out of range (expected to be in range of [{-ndim}, {ndim - 1}], "
            f"but got {dim})"
        )
    return dim % ndim
