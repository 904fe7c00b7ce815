"""What an op's record holds, and how its samples become tensors of either library."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

WIDE = ("float64", "float32")
FLOATS = (*WIDE, "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
REALS = (*NUMBERS, "bool")
COMPLEX = ("complex128", "complex64")
EVERY = REALS + COMPLEX


class T:
    """A random tensor of the dtype under test. It requires grad unless ``grad`` is false.

    ``shaped`` turns the random array into one that the op accepts, such as a positive definite one.
    """

    def __init__(self, *shape, low=-2.0, high=2.0, grad=True, shaped=None):
        self.shape, self.low, self.high, self.grad, self.shaped = shape, low, high, grad, shaped

    def draw(self, rng, dtype):
        """Values that ``dtype`` holds exactly, in the widest type of its kind."""
        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype in INTEGERS:
            low = int(np.ceil(max(self.low, 0) if dtype == "uint8" else self.low))
            return np.asarray(rng.integers(low, max(int(self.high), low) + 1, self.shape))
        values = np.asarray(rng.uniform(self.low, self.high, self.shape))
        if dtype in COMPLEX:
            values = np.asarray(values + 1j * rng.uniform(self.low, self.high, self.shape))
        values = np.asarray(self.shaped(values)) if self.shaped else values
        return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype).astype(
            values.dtype
        )


class Attr(NamedTuple):
    """An attribute of the library, such as ``Attr("float64")``. The reference gets the name."""

    name: str


DEVICE, DTYPE = Attr("<device>"), Attr("<dtype>")  # those under test


class Sample:
    """Arguments. A ``T`` becomes a tensor, and so does a NumPy array, which keeps its dtype."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs


class Bad(NamedTuple):
    """A call that must raise ``kind``, as PyTorch's does, with ``phrase`` in its message."""

    sample: Sample
    kind: type[Exception]
    phrase: str
    dtype: str = "float32"


@dataclass
class Op:
    name: str  # its public path, such as "add", "nn.functional.gelu" or "Tensor.expand"
    reference: Callable[..., Any]  # takes the same arguments, with wide NumPy arrays for tensors
    samples: Sequence[Sample]
    dtypes: Sequence[str] = FLOATS
    errors: Sequence[Bad] = ()
    variant: str = ""
    call: Callable[..., Any] | None = None  # call(lib, *args, **kwargs), if `name` will not do
    view: bool = False  # whether a result may share memory with an argument
    casts: bool = False  # whether a float result may have another precision than the input
    slack: float = 1  # scales the tolerance, for ops that lose digits by nature
    cupy_kernels: bool = False  # whether its backward may run CuPy's own kernels (cuSOLVER ops)

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def bound(self, lib):
        if self.call is not None:
            return functools.partial(self.call, lib)
        return functools.reduce(getattr, self.name.split("."), lib)


def _map(value, convert):
    if isinstance(value, T | np.ndarray | Attr):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(_map(item, convert) for item in value)
    return value


def _convert_all(sample, dtype, random, fixed, attribute):
    rng = np.random.default_rng(0)

    def convert(value):
        if isinstance(value, T):
            return random(value, value.draw(rng, dtype))
        return attribute(value) if isinstance(value, Attr) else fixed(value)

    args = _map(sample.args, convert)
    return args, {key: _map(value, convert) for key, value in sample.kwargs.items()}


def as_arrays(sample, dtype):
    def name(attribute):
        return dtype if attribute == DTYPE else attribute.name

    return _convert_all(sample, dtype, lambda _, values: values, np.copy, name)


def _scattered(tensor):
    """The same values with the dimensions in reverse order in memory, gaps, and an odd offset."""
    order = tuple(reversed(range(tensor.ndim)))
    room = tensor.new_zeros(*tensor.permute(order).shape, 2)
    return room[..., 1].permute(order).copy_(tensor).detach()


def as_tensors(sample, dtype, lib, device="cpu", strided=False, requires_grad=False):
    """The arguments, the keyword arguments, and all the tensors among them."""
    tensors = []

    def fixed(array, kind=None):
        tensor = lib.from_numpy(array.copy())
        tensor = tensor.to(kind or tensor.dtype).to(device)
        tensors.append(_scattered(tensor) if strided else tensor)
        return tensors[-1]

    def random(spec, values):
        return fixed(values, getattr(lib, dtype)).requires_grad_(requires_grad and spec.grad)

    def attribute(attr):
        return device if attr == DEVICE else getattr(lib, dtype if attr == DTYPE else attr.name)

    return *_convert_all(sample, dtype, random, fixed, attribute), tensors


def flatten(results):
    if isinstance(results, list | tuple):
        return [leaf for branch in results for leaf in flatten(branch)]
    return [results]


def unary_samples(**bounds):
    return [Sample(T(3, 8, **bounds)), Sample(T(**bounds)), Sample(T(0, 3))]


def binary_samples(left=None, right=None, numbers=True):
    """Equal shapes, broadcasting, 0-d, empty, and a Python number."""
    left, right = left or {}, right or {}
    shapes = [((3, 8), (3, 8)), ((2, 1, 3), (4, 1)), ((), ()), ((0, 3), (3,))]
    samples = [Sample(T(*a, **left), T(*b, **right)) for a, b in shapes]
    return samples + [Sample(T(3, 8, **left), 2)] * numbers


def as_mixed_tensors(sample, mix, lib, device, place):
    """The first random tensor has the first dtype in ``mix``, and all others the second."""
    names = itertools.chain(mix[:1], itertools.repeat(mix[1]))

    def fixed(array, name=None):
        return place(array.copy(), getattr(lib, name or array.dtype.name))

    def attribute(attr):
        return device if attr == DEVICE else getattr(lib, mix[0] if attr == DTYPE else attr.name)

    def random(_, values):
        return fixed(values, next(names))

    return _convert_all(sample, "bfloat16", random, fixed, attribute)
