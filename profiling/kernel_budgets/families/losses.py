"""Losses and distances, which sum a formula of two tensors."""

from .. import Maker, Miss, Work, case

_KEEPS = "backward gets a tensor of its own, so that the inputs may be changed in place"


@case(small={"rows": 96}, full={"rows": 8192}, max_launches=2)
def squared_error(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768), make.normal(rows, 768)
    return Work(lambda: make.F.mse_loss(x, y), [x, y])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def squared_error_backward(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768, requires_grad=True), make.normal(rows, 768)
    return make.backward(lambda: make.F.mse_loss(x, y), [x], [x, y])


@case(
    small={"rows": 96},
    full={"rows": 8192},
    dtypes=["float32"],
    max_launches=2,
    miss=Miss(_KEEPS, bytes=1.51),
)
def absolute_error_with_grad(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768, requires_grad=True), make.normal(rows, 768)
    return Work(lambda: make.F.l1_loss(x, y), [x, y])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=2)
def cosine_similarity(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768), make.normal(rows, 768)
    return Work(lambda: make.F.cosine_similarity(x, y), [x, y])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def cosine_similarity_backward(make: Maker, rows: int) -> Work:
    pair = [make.normal(rows, 768, requires_grad=True) for _ in range(2)]
    return make.backward(lambda: make.F.cosine_similarity(*pair), pair, pair)


@case(
    small={"rows": 96},
    full={"rows": 8192},
    dtypes=["float32"],
    max_launches=1,
    miss=Miss(
        "a memset writes the zeros, and the kernel one element a row", coalescing=0.35, wide=0
    ),
)
def likelihood_backward(make: Maker, rows: int) -> Work:
    logs, labels = make.normal(rows, 1000, requires_grad=True), make.integers(1000, rows)
    return make.backward(lambda: make.F.nll_loss(logs, labels), [logs], [labels])
