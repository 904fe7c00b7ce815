"""Linear algebra. Every function takes batches: the last two dimensions are the matrices."""

from ._ops import out as _out
from ._ops.linalg.contractions import linalg_cross as cross
from ._ops.linalg.decompositions import eigh, eigvalsh, pinv, qr, svdvals
from ._ops.linalg.decompositions import linalg_svd as svd
from ._ops.linalg.functions import linalg_det as det
from ._ops.linalg.functions import linalg_slogdet as slogdet
from ._ops.linalg.functions import matrix_exp, matrix_power
from ._ops.linalg.matmul import matmul
from ._ops.linalg.matrices import LinAlgError
from ._ops.linalg.norms import linalg_norm as norm
from ._ops.linalg.norms import matrix_norm, vector_norm
from ._ops.linalg.solvers import cholesky_ex, inv, solve, solve_triangular
from ._ops.linalg.solvers import linalg_cholesky as cholesky

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cross",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]

_out.add_out_argument(globals())
