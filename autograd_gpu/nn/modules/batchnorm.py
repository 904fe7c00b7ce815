"""Batch normalization layers. Programs look for them by their base class, ``_BatchNorm``."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType, int64
from ..._core.tensor import Tensor
from ..._ops.layers.normalization import batch_norm
from ..._ops.tensors.creation import empty, zeros
from .. import init
from ..parameter import Parameter
from ._arguments import shown
from .module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _ChannelNorm(Module):
    """Has a scale and a shift for each channel, if it is ``affine``."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        channels: int,
        eps: float,
        affine: bool,
        bias: bool,
        device: DeviceLike | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.eps, self.affine = eps, affine
        self.register_parameter("weight", None)
        self.register_parameter("bias", None)
        if affine:
            self.weight = Parameter(empty(channels, device=device, dtype=dtype))
            self.bias = Parameter(self.weight.new_empty(channels)) if bias else None

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class _NormBase(_ChannelNorm):
    _input_dims: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, device, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), int64),
        ):
            buffer = zeros(shape, device=device, dtype=kind) if track_running_stats else None
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, value in starts if self.track_running_stats else ():
            if buffer is not None:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero, and forget the batches seen so far."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_dims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_dims)
            raise ValueError(
                f"{self._get_name()}: expected {expected} input (got {input.ndim}D input)"
            )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **named: Any
    ) -> None:
        # Many published checkpoints are older than this counter.
        if self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {shown(self, 'eps', 'momentum', 'affine')}, "
            f"bias={self.bias is not None}, {shown(self, 'track_running_stats')}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, seen = self.running_mean, self.running_var, self.num_batches_tracked
        momentum: float | Tensor = self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and seen is not None:
            seen.add_(1)
            if self.momentum is None:  # it stays a tensor, so that the host need not wait
                momentum = 1 / seen.double()
        from_batch = self.training or (mean is None and variance is None)
        return batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Like ``BatchNorm2d``, for an input of shape ``(N, C[, L])``."""

    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """``F.batch_norm`` for ``(N, C, H, W)``, with a learned scale and shift.

    Training keeps running statistics, which ``eval`` then uses. With ``momentum=None`` they are
    the plain mean over all batches.
    """

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Like ``BatchNorm2d``, for an input of shape ``(N, C, D, H, W)``."""

    _input_dims = (5,)
