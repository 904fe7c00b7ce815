"""Linear algebra. Every function takes batches: the last two dimensions are the matrices."""

from ._ops.linalg.contractions import linalg_cross as cross
from ._ops.linalg.matmul import matmul
from ._ops.linalg.norms import linalg_norm as norm
from ._ops.linalg.norms import matrix_norm, vector_norm

__all__ = ["cross", "matmul", "matrix_norm", "norm", "vector_norm"]
