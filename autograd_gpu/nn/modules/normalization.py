"""Instance, group and RMS normalization layers."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from ..._ops.layers.layer_norm import rms_norm
from ..._ops.layers.normalization import group_norm, instance_norm
from ..._ops.tensors.creation import empty
from .. import init
from ..parameter import Parameter
from ._arguments import repeated, shown
from .batchnorm import _ChannelNorm, _NormBase
from .module import Module

__all__ = [
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "RMSNorm",
]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.ndim == self._input_dims[-1]
        batch = input if batched else input.unsqueeze(0)
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(
                f"{self._get_name()}: expected input's size at dim={int(batched)} to match "
                f"num_features ({self.num_features}), but got: {batch.shape[1]}"
            )
        state = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        result = instance_norm(batch, *state, from_input, self.momentum or 0.0, self.eps)
        return result if batched else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """``F.instance_norm`` for an input of shape ``([N,] C, L)``."""

    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """``F.instance_norm`` for an input of shape ``([N,] C, H, W)``."""

    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """``F.instance_norm`` for an input of shape ``([N,] C, D, H, W)``."""

    _input_dims = (4, 5)


class GroupNorm(_ChannelNorm):
    """``F.group_norm`` with a learned scale and shift."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(
                f"num_channels ({num_channels}) must be divisible by num_groups ({num_groups})"
            )
        super().__init__(num_channels, eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, {shown(self, 'eps', 'affine')}, "
            f"bias={self.bias is not None}"
        )


class RMSNorm(Module):
    """``F.rms_norm`` with a learned scale."""

    weight: Parameter | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = repeated(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", None)
        if elementwise_affine:
            self.weight = Parameter(empty(self.normalized_shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the scale to one."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {shown(self, 'eps', 'elementwise_affine')}"
