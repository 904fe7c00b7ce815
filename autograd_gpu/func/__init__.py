"""Derivatives as transforms of functions. They nest in any order, and with ``backward``.

Inputs and outputs may be tensors in nested tuples, lists and dictionaries.
"""

from ._functional_call import functional_call
from ._jacobians import hessian, jacfwd, jacrev
from ._products import grad, grad_and_value, jvp, vjp

__all__ = ["functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "vjp"]
