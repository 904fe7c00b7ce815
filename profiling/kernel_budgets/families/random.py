"""Random draws and dropout."""

from typing import Any

from .. import Maker, Work, case

_SIZES: dict[str, Any] = {"small": {"rows": 96}, "full": {"rows": 8192}, "random": True}


@case(**_SIZES, max_launches=2)
def uniform(make: Maker, rows: int) -> Work:
    make.torch.rand(1, device=make.device)  # makes the generator
    return Work(lambda: make.torch.rand(rows, 768, dtype=make.dtype, device=make.device), [])


@case(**_SIZES, dtypes=["float32"], max_launches=2)
def normal(make: Maker, rows: int) -> Work:
    make.torch.rand(1, device=make.device)
    return Work(lambda: make.torch.randn(rows, 768, dtype=make.dtype, device=make.device), [])


def _filling(make: Maker, rows: int, method: str, *args: float) -> Work:
    make.torch.rand(1, device=make.device)
    x = make.normal(rows, 768)
    return Work(lambda: getattr(x, method)(*args), [])


@case(**_SIZES, max_launches=2)
def fill_uniform(make: Maker, rows: int) -> Work:
    return _filling(make, rows, "uniform_", -1, 1)


@case(**_SIZES, max_launches=2)
def fill_normal(make: Maker, rows: int) -> Work:
    return _filling(make, rows, "normal_", 0, 0.02)


@case(**_SIZES, dtypes=["float32"], max_launches=2)
def fill_exponential(make: Maker, rows: int) -> Work:
    return _filling(make, rows, "exponential_")


@case(**_SIZES, dtypes=["bfloat16"], max_launches=2)
def fill_integers(make: Maker, rows: int) -> Work:
    return _filling(make, rows, "random_", 3, 100)


@case(**_SIZES, max_launches=2)
def bernoulli(make: Maker, rows: int) -> Work:
    make.torch.rand(1, device=make.device)
    chances = make.normal(rows, 768).sigmoid()
    return Work(lambda: chances.bernoulli(), [chances])


@case(**_SIZES, max_launches=2)
def dropout(make: Maker, rows: int) -> Work:
    make.torch.rand(1, device=make.device)
    x = make.normal(rows, 768, requires_grad=True)
    mask = make.torch.empty(
        rows, 768, dtype=make.torch.bool, device=make.device
    )  # kept for backward
    return Work(lambda: [make.F.dropout(x, 0.1), mask], [x])


@case(**_SIZES, max_launches=1)
def dropout_backward(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768, requires_grad=True)
    mask = make.torch.empty(rows, 768, dtype=make.torch.bool, device=make.device)
    return make.backward(lambda: make.F.dropout(x, 0.1), [x], reads=[mask])
