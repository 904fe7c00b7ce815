"""Pointwise kernels, at the widths of GPT-2's residual stream and MLP."""

from .. import Maker, Work, case


@case(small={"rows": 48}, full={"rows": 8192}, max_launches=1)
def add(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768), make.normal(rows, 768)
    return Work(lambda: x + y, reads=[x, y])


@case(small={"rows": 48}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def add_bias(make: Maker, rows: int) -> Work:
    x, bias = make.normal(rows, 768), make.normal(768)
    return Work(lambda: x + bias, reads=[x, bias])


@case(small={"rows": 12}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def gelu(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 3072)
    return Work(lambda: make.F.gelu(x), reads=[x])


@case(small={"rows": 12}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def gelu_backward(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 3072, requires_grad=True)
    return make.backward(lambda: make.F.gelu(x), [x], reads=[x])


@case(small={"rows": 48}, full={"rows": 1024}, dtypes=["float32"], max_launches=1)
def add_positions(make: Maker, rows: int) -> Work:
    x, positions = make.normal(8, rows, 768), make.normal(rows, 768)
    return Work(lambda: x + positions, reads=[x, positions])


@case(small={"rows": 48}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def scale_rows(make: Maker, rows: int) -> Work:
    x, scales = make.normal(rows, 768), make.normal(rows, 1)
    return Work(lambda: x * scales, reads=[x, scales])


@case(small={"rows": 48}, full={"rows": 768}, dtypes=["float32"], max_launches=1)
def cast(make: Maker, rows: int) -> Work:
    weight = make.normal(rows, 768)
    return Work(lambda: weight.bfloat16(), reads=[weight])


@case(small={"batch": 4}, full={"batch": 512}, dtypes=["bfloat16"], max_launches=1)
def scale_odd_planes(make: Maker, batch: int) -> Work:
    x, scales = make.normal(batch, 256, 7, 7), make.normal(batch, 256, 1, 1)
    return Work(lambda: x * scales, reads=[x, scales])


@case(small={"rows": 48}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def add_odd_bias(make: Maker, rows: int) -> Work:
    x, bias = make.normal(rows, 1001), make.normal(1001)
    return Work(lambda: x + bias, reads=[x, bias])


@case(small={"rows": 32}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def add_bias_to_logits(make: Maker, rows: int) -> Work:
    x, bias = make.normal(rows, 50_257), make.normal(50_257)
    return Work(lambda: x + bias, reads=[x, bias])


@case(small={"rows": 64}, full={"rows": 4096}, dtypes=["float32"], max_launches=1)
def compare_integers(make: Maker, rows: int) -> Work:
    ids = make.integers(4, rows, 1024)
    return Work(lambda: ids == 0, reads=[ids])


@case(small={"rows": 512}, full={"rows": 8192}, max_launches=2)
def scale_columns_backward(make: Maker, rows: int) -> Work:
    """The scales are float32, as they are under autocast."""
    x = make.normal(rows, 768, requires_grad=True)
    scales = make.normal(768, requires_grad=True, dtype=make.torch.float32)
    return make.backward(lambda: x * scales, [x, scales], [x, scales])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def scale_rows_backward(make: Maker, rows: int) -> Work:
    pair = [make.normal(rows, columns, requires_grad=True) for columns in (768, 1)]
    return make.backward(lambda: pair[0] * pair[1], pair, pair)


@case(small={"rows": 48}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def glu_backward(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 1024, requires_grad=True)
    return make.backward(lambda: make.F.glu(x), [x], [x])
