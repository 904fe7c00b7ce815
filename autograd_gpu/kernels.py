"""Make differentiable ops of your own kernels.

``pointwise`` takes a formula for one element, and writes the kernels. ``op`` takes any function
of arrays, with another for its gradient. ``Kernel`` launches CUDA source and checks its arguments.
"""

from ._interop.user_formulas import pointwise
from ._interop.user_kernels import Kernel
from ._interop.user_ops import Op, op

__all__ = ["Kernel", "Op", "op", "pointwise"]
