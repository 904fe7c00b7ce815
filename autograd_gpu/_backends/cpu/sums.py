"""Adding up the contributions to one gradient, on NumPy arrays."""

from __future__ import annotations

import numpy as np

from ..types import Array, Shape
from .matmul import multiply


class ThinProduct:
    """``left @ right``, or its transpose, not yet computed. It is larger than its factors.

    A weight that is used at each step of a loop gets one such gradient per step. Their sum is one
    product of the joined factors, several times faster than writing out and adding each.
    """

    __slots__ = ("dtype", "left", "right", "shape", "transposed")
    base = None

    def __init__(self, left: Array, right: Array, transposed: bool = False) -> None:
        self.left, self.right, self.transposed, self.dtype = left, right, transposed, left.dtype
        rows, columns = len(left), right.shape[1]
        self.shape: Shape = (columns, rows) if transposed else (rows, columns)

    @staticmethod
    def pays(left: Array, right: Array) -> bool:
        """Whether at least two such pairs of factors take less memory than their product."""
        rows, inner = left.shape[-2:]
        columns: int = right.shape[-1]
        return bool(left.ndim == 2 and 0 < 2 * inner * (rows + columns) < rows * columns)

    def swapaxes(self, first: int, second: int) -> ThinProduct:
        return self if first == second else ThinProduct(self.left, self.right, not self.transposed)

    def computed(self) -> Array:
        product = multiply(self.left, self.right)
        return product.T if self.transposed else product


class RunningSum:
    """A sum of arrays of one shape. It writes only to those that were added as ``is_new``."""

    __slots__ = ("_held", "_is_own", "_products", "_total")

    def __init__(self) -> None:
        self._total: Array = None
        self._is_own = False
        self._products: list[ThinProduct] = []
        self._held = 0  # elements, in their factors

    def add(self, term: Array, is_new: bool) -> None:
        """Add an array or a ThinProduct."""
        if type(term) is ThinProduct:
            self._postpone(term)
        elif self._is_own:
            self._total += term
        elif self._total is None:
            self._total, self._is_own = term, is_new
        else:
            into = term if is_new and term.ndim else None
            self._total, self._is_own = np.add(self._total, term, into), True

    def value(self) -> Array:
        if self._products:
            self._add_products()
        return self._total

    def _postpone(self, product: ThinProduct) -> None:
        if self._products and self._products[0].transposed != product.transposed:
            self._add_products()
        self._products.append(product)
        self._held += product.left.size + product.right.size
        if self._held >= product.shape[0] * product.shape[1]:  # which bounds the extra memory
            self._add_products()

    def _add_products(self) -> None:
        products, self._products, self._held = self._products, [], 0
        joined = products[0]
        if len(products) > 1:
            left = np.concatenate([each.left for each in products], 1)
            right = np.concatenate([each.right for each in products])
            joined = ThinProduct(left, right, joined.transposed)
        self.add(joined.computed(), True)
