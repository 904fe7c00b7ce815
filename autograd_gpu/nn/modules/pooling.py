"""Pooling layers."""

from __future__ import annotations

from typing import ClassVar

from ..._core.tensor import Tensor
from ..._ops.checks import Ints
from ..._ops.layers import pooling
from ..._ops.layers.pooling import OutputSize, Pooled
from ._arguments import repeated, shown
from .module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


class _Pool(Module):
    _rank: ClassVar[int]

    def __init__(
        self, kernel_size: Ints, stride: Ints | None, padding: Ints, ceil_mode: bool
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, return_indices

    def forward(self, input: Tensor) -> Pooled:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return pooling.max_pool(self._rank, input, *geometry, self.return_indices)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {shown(self, 'dilation', 'ceil_mode')}"


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = self.count_include_pad, self.divisor_override
        return pooling.avg_pool(self._rank, input, *geometry, *divisor)


class _AdaptivePool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return shown(self, "output_size")


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool(self._rank, input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Pooled:
        return pooling.adaptive_max_pool(self._rank, input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    """``F.max_pool1d`` as a layer."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """``F.max_pool2d`` as a layer."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """``F.max_pool3d`` as a layer."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """``F.avg_pool1d`` as a layer."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        steps = None if stride is None else repeated(stride, 1)
        super().__init__(
            repeated(kernel_size, 1), steps, repeated(padding, 1), ceil_mode, count_include_pad
        )


class AvgPool2d(_AvgPool):
    """``F.avg_pool2d`` as a layer."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """``F.avg_pool3d`` as a layer."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """``F.adaptive_avg_pool1d`` as a layer."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """``F.adaptive_avg_pool2d`` as a layer."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """``F.adaptive_avg_pool3d`` as a layer."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """``F.adaptive_max_pool1d`` as a layer."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """``F.adaptive_max_pool2d`` as a layer."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """``F.adaptive_max_pool3d`` as a layer."""

    _rank = 3
