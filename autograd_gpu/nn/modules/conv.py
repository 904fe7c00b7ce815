"""Convolution layers, and layers that cut an image into windows and put it back together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from ..._backends.windows import spans
from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from ..._ops.checks import Ints, integers
from ..._ops.layers.convolution import convolve, convolve_transposed, fold, transposed_size, unfold
from ..._ops.layers.padding import pad
from ..._ops.layers.sliding import per_dimension, spatial_size
from ..._ops.tensors.creation import empty
from .. import init
from ..parameter import Parameter
from ._arguments import repeated, shown
from .module import Module

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Fold",
    "Unfold",
]


class _ConvNd(Module):
    _rank: ClassVar[int]
    _padding_modes: ClassVar[tuple[str, ...]]
    transposed: ClassVar[bool]
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints | str,
        output_padding: Ints,
        dilation: Ints,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        if groups < 1:
            raise ValueError(f"groups must be a positive integer, not {groups}")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"{name} must be divisible by groups, got {channels} and {groups}")
        if padding_mode not in self._padding_modes:
            raise ValueError(
                f"padding_mode must be one of {self._padding_modes}, but got {padding_mode!r}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.dilation, self.output_padding = (
            repeated(each, self._rank) for each in (kernel_size, stride, dilation, output_padding)
        )
        self.padding = padding if isinstance(padding, str) else repeated(padding, self._rank)
        self.groups, self.padding_mode = groups, padding_mode
        first, second = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = (first, second // groups, *self.kernel_size)
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within one over the root of a filter's size."""
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]) or math.inf)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        optional = [
            ("padding", self.padding, zeros),
            ("dilation", self.dilation, ones),
            ("output_padding", self.output_padding, zeros),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
            ("padding_mode", self.padding_mode, "zeros"),
        ]
        parts = [f"{self.in_channels}, {self.out_channels}", shown(self, "kernel_size", "stride")]
        return ", ".join(
            parts + [f"{name}={value}" for name, value, usual in optional if value != usual]
        )


class _Convolution(_ConvNd):
    _padding_modes = ("zeros", "reflect", "replicate", "circular")
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {padding!r}, should be 'same' or 'valid'")
        if padding == "same" and max(repeated(stride, self._rank)) > 1:
            raise ValueError("padding='same' is not supported for strided convolutions")
        geometry = kernel_size, stride, padding, 0, dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _margins(self) -> list[int]:
        """The padding as ``pad`` takes it."""
        if self.padding == "same":
            pairs = [
                ((span - 1) // 2, span // 2) for span in spans(self.kernel_size, self.dilation)
            ]
        else:
            padding = 0 if isinstance(self.padding, str) else self.padding
            counts = per_dimension(self._get_name(), "padding", padding, self._rank, least=0)
            pairs = [(count, count) for count in counts]
        return [count for pair in reversed(pairs) for count in pair]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses that transform their weight call this, as they do in PyTorch."""
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._margins(), self.padding_mode), "valid"
        options = self.stride, padding, self.dilation, self.groups
        return convolve(self._rank, input, weight, bias, *options)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Convolution):
    """``F.conv1d`` with a learned ``weight`` and ``bias``."""

    _rank = 1


class Conv2d(_Convolution):
    """``F.conv2d`` with a learned ``weight`` and ``bias``.

    ``padding_mode`` is ``"zeros"``, or a mode of ``F.pad``.

    >>> nn.Conv2d(3, 8, 3, padding="same")(torch.ones(2, 3, 5, 5)).shape == (2, 8, 5, 5)
    True
    """

    _rank = 2


class Conv3d(_Convolution):
    """``F.conv3d`` with a learned ``weight`` and ``bias``."""

    _rank = 3


class _TransposedConvolution(_ConvNd):
    _padding_modes = ("zeros",)
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, output_padding, dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> Sequence[int]:
        name = self._get_name()
        size, wanted = spatial_size(name, input, self._rank), integers(name, (output_size,))
        if len(wanted) not in (self._rank, input.ndim):
            raise ValueError(
                f"{name}: output_size must have {self._rank} or {input.ndim} elements, but got "
                f"{list(wanted)}"
            )
        least = transposed_size(size, self.kernel_size, self.stride, self.padding, self.dilation)
        extra = [want - low for want, low in zip(wanted[-self._rank :], least, strict=True)]
        if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
            most = [low + step - 1 for low, step in zip(least, self.stride, strict=True)]
            raise ValueError(
                f"{name}: requested an output size of {list(wanted)}, but valid sizes range from "
                f"{list(least)} to {most} (for an input of {list(size)})"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding
            if output_size is None
            else self._padding_to_reach(input, output_size)
        )
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve_transposed(self._rank, input, self.weight, self.bias, *options)


class ConvTranspose1d(_TransposedConvolution):
    """``F.conv_transpose1d`` with a learned ``weight`` and ``bias``."""

    _rank = 1


class ConvTranspose2d(_TransposedConvolution):
    """``F.conv_transpose2d`` with a learned ``weight`` and ``bias``.

    A call may give an ``output_size``, which then decides the ``output_padding``.
    """

    _rank = 2


class ConvTranspose3d(_TransposedConvolution):
    """``F.conv_transpose3d`` with a learned ``weight`` and ``bias``."""

    _rank = 3


class _Blocks(Module):
    def __init__(
        self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "dilation", "padding", "stride")


class Unfold(_Blocks):
    """``F.unfold`` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Blocks):
    """``F.fold`` as a layer."""

    def __init__(
        self,
        output_size: Ints,
        kernel_size: Ints,
        dilation: Ints = 1,
        padding: Ints = 0,
        stride: Ints = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        options = self.kernel_size, self.dilation, self.padding, self.stride
        return fold(input, self.output_size, *options)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
