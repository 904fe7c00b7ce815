"""Copies that change the layout, and joins."""

from .. import Maker, Work, case


@case(small={"rows": 64}, full={"rows": 3072}, max_launches=1)
def transpose(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.T.contiguous(), reads=[x])


@case(small={"rows": 64}, full={"rows": 768}, dtypes=["float32"], max_launches=1)
def add_transposed(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768), make.normal(768, rows)
    return Work(lambda: x + y.T, reads=[x, y])


@case(small={"rows": 192}, full={"rows": 3072}, dtypes=["float32"], max_launches=1)
def add_transposed_to_half(make: Maker, rows: int) -> Work:
    x, y = make.normal(rows, 768, dtype=make.torch.bfloat16), make.normal(768, rows)
    return Work(lambda: x + y.T, reads=[x, y])


@case(small={"batch": 1}, full={"batch": 128}, dtypes=["bfloat16"], max_launches=1)
def patches_to_tokens(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 768, 196)
    return Work(lambda: x.transpose(1, 2).contiguous(), reads=[x])


@case(small={"batch": 1}, full={"batch": 128}, dtypes=["float32"], max_launches=1)
def tokens_to_channels(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 197, 768)
    return Work(lambda: x.transpose(1, 2).contiguous(), reads=[x])


@case(small={"rows": 192}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def transpose_of_long_odd_rows(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 1001)
    return Work(lambda: x.T.contiguous(), reads=[x])


@case(small={"rows": 513}, full={"rows": 50_257}, dtypes=["bfloat16"], max_launches=1)
def transpose_with_two_odd_sides(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 1001)
    return Work(lambda: x.T.contiguous(), reads=[x])


@case(small={"batch": 1}, full={"batch": 64}, dtypes=["float32"], max_launches=1)
def to_odd_rgb_pixels(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 3, 299, 299)
    return Work(lambda: x.permute(0, 2, 3, 1).contiguous(), reads=[x])


@case(
    small={"batch": 8, "time": 2},
    full={"batch": 8, "time": 1024},
    dtypes=["bfloat16"],
    max_launches=1,
)
def logits_of_all_but_the_last(make: Maker, batch: int, time: int) -> Work:
    x = make.normal(batch, time, 50_257)[:, :-1]
    return Work(lambda: x.contiguous(), reads=[x])


@case(small={"batch": 1, "time": 64}, full={"batch": 8, "time": 1024}, dtypes=["bfloat16"])
def merge_heads(make: Maker, batch: int, time: int) -> Work:
    x = make.normal(batch, 12, time, 64)
    return Work(lambda: x.transpose(1, 2).contiguous(), reads=[x])


@case(small={"batch": 1}, full={"batch": 256}, dtypes=["bfloat16"], max_launches=1)
def to_channels_last(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 64, 32, 32)
    return Work(lambda: x.permute(0, 2, 3, 1).contiguous(), reads=[x])


@case(small={"batch": 8}, full={"batch": 512}, dtypes=["float32"], max_launches=1)
def from_rgb_pixels(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 32, 32, 3)
    return Work(lambda: x.permute(0, 3, 1, 2).contiguous(), reads=[x])


@case(small={"rows": 48}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def cat_columns(make: Maker, rows: int) -> Work:
    parts = [make.normal(rows, 768) for _ in range(3)]
    return Work(lambda: make.torch.cat(parts, -1), reads=parts)


@case(small={"rows": 24}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def interleave(make: Maker, rows: int) -> Work:
    parts = [make.normal(rows, 768) for _ in range(2)]
    return Work(lambda: make.torch.stack(parts, -1), reads=parts)


@case(small={"batch": 1}, full={"batch": 64}, dtypes=["bfloat16"], max_launches=1)
def pad_with_zeros(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 64, 56, 56)
    return Work(lambda: make.F.pad(x, (1, 1, 1, 1)), reads=[x])


@case(small={"batch": 1}, full={"batch": 64}, dtypes=["float32"], max_launches=1)
def reflect(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 64, 56, 56)
    return Work(lambda: make.F.pad(x, (1, 1, 1, 1), "reflect"), reads=[x])


@case(small={"batch": 1}, full={"batch": 64}, dtypes=["float32"], max_launches=1)
def reflect_backward(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 64, 56, 56, requires_grad=True)
    return make.backward(lambda: make.F.pad(x, (1, 1, 1, 1), "reflect"), [x], [])


@case(small={"rows": 256}, full={"rows": 4096}, dtypes=["float32"], max_launches=1)
def upper_triangle(make: Maker, rows: int) -> Work:
    x = make.normal(rows, rows)
    return Work(lambda: x.triu(), reads=[x[: rows // 2]])  # as many as lie in the triangle


@case(small={"batch": 8}, full={"batch": 128}, max_launches=4)
def shifted_windows(make: Maker, batch: int) -> Work:
    """As Swin rolls its images."""
    x = make.normal(batch, 56, 56, 96)
    return Work(lambda: x.roll((-3, -3), (1, 2)), reads=[x])
