"""Moving whole rows by their indices, as a mixture of experts does with tokens."""

from .. import Maker, Work, case


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=2)
def take_rows(make: Maker, rows: int) -> Work:
    x, ids = make.normal(rows, 768), make.integers(rows, rows)
    return Work(lambda: x[ids], [x, ids])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def add_rows(make: Maker, rows: int) -> Work:
    """An atomic counts as one write."""
    total, x, ids = make.normal(rows, 768), make.normal(rows, 768), make.integers(rows, rows)
    return Work(lambda: total.index_add_(0, ids, x), [x, ids])
