"""Training in mixed precision."""

from .._core.autocast import autocast
from ._custom import custom_bwd, custom_fwd
from ._grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
