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


@case(small={"rows": 2048}, full={"rows": 32768}, dtypes=["bfloat16"], max_launches=5)
def add_an_expert(make: Maker, rows: int) -> Work:
    """A quarter of the rows are added to, once each."""
    total, x = make.normal(rows, 768), make.normal(rows // 4, 768)
    ids = make.torch.arange(0, rows, 4, device=make.device)
    return Work(lambda: total.index_add_(0, ids, x)[::4], [x, ids, total[::4]])
