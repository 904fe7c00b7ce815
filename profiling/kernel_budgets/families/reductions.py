"""Reductions over each kind of axis, and in several layouts."""

from collections.abc import Callable

from .. import Maker, Miss, Work, case
from ..cases import Tensor

_rows = case(small={"rows": 96}, full={"rows": 8192}, max_launches=1)
_half_rows = case(small={"rows": 96}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)


@case(small={"rows": 512}, full={"rows": 8192}, max_launches=1)
def bias_gradient(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.sum(0), [x])


@case(small={"rows": 512, "columns": 129}, full={"rows": 8192, "columns": 50257}, max_launches=1)
def sum_of_odd_rows(make: Maker, rows: int, columns: int) -> Work:
    x = make.normal(rows, columns)
    return Work(lambda: x.sum(0), [x])


@_rows
def sum_of_all(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.sum(), [x])


@_rows
def mean_of_each_row(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.mean(1), [x])


@_rows
def variance_of_each_row(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.var(1), [x])


@_rows
def sum_of_each_short_row(make: Maker, rows: int) -> Work:
    x = make.normal(96 * rows, 8)
    return Work(lambda: x.sum(1), [x])


@_rows
def mean_of_each_small_image(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 16, 7, 7)
    return Work(lambda: x.mean((2, 3)), [x])


@_rows
def argmax_of_a_transposed_tensor(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768).T
    return Work(lambda: x.argmax(), [x])


@case(small={"rows": 512}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def variance_of_each_column(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: x.var(0), [x])


@case(small={"rows": 2}, full={"rows": 8192}, max_launches=1)
def argmax_of_logits(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 50257)
    return Work(lambda: x.argmax(1), [x])


@case(small={"batch": 2}, full={"batch": 32}, max_launches=1)
def sum_of_each_channel(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 32, 32, 32)
    return Work(lambda: x.sum((0, 2, 3)), [x])


@case(small={"batch": 2}, full={"batch": 256}, max_launches=1)
def sum_of_a_middle_axis(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 4096, 8)
    return Work(lambda: x.sum(1), [x])


@case(small={"tokens": 16}, full={"tokens": 1024}, max_launches=2)
def sum_of_a_permuted_tensor(make: Maker, tokens: int) -> Work:
    x = make.normal(64, tokens, 64).permute(2, 1, 0)
    return Work(lambda: x.sum(2), [x])


@case(small={"batch": 64, "channels": 16}, full={"batch": 64, "channels": 2048}, max_launches=1)
def sum_of_each_small_channel(make: Maker, batch: int, channels: int) -> Work:
    x = make.normal(batch, channels, 7, 7)
    return Work(lambda: x.sum((0, 2, 3)), [x])


@case(small={"batch": 2}, full={"batch": 256}, max_launches=1)
def mean_of_an_odd_count_of_tokens(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 197, 768)
    return Work(lambda: x.mean(1), [x])


@case(small={"batch": 2}, full={"batch": 256}, max_launches=1)
def sum_of_odd_rows_in_a_batch(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 512, 65)
    return Work(lambda: x.sum(1), [x])


@case(small={"rows": 8}, full={"rows": 24}, max_launches=1)
def sum_of_a_few_odd_rows(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 50257)
    return Work(lambda: x.sum(0), [x])


@case(small={"rows": 20001}, full={"rows": 1000003}, dtypes=["float32"], max_launches=1)
def variance_of_three_columns(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 3)
    return Work(lambda: x.var(0), [x])


@case(small={"batch": 3}, full={"batch": 384}, dtypes=["float32"], max_launches=1)
def argmax_down_odd_squares(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 197, 197)
    return Work(lambda: x.argmax(1), [x])


@case(small={"rows": 1031}, full={"rows": 100003}, dtypes=["float32"], max_launches=1)
def logsumexp_down_odd_rows(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 65)
    return Work(lambda: x.logsumexp(0), [x])


@case(small={"batch": 16}, full={"batch": 2048}, max_launches=1)
def sum_down_small_odd_squares(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 49, 49)
    return Work(lambda: x.sum(1), [x])


@case(small={"side": 59}, full={"side": 299}, max_launches=1)
def mean_of_the_colors_of_odd_images(make: Maker, side: int) -> Work:
    x = make.normal(4, 3, side, side)
    return Work(lambda: x.mean(1), [x])


@case(small={"rows": 64}, full={"rows": 8192}, max_launches=1)
def sum_without_the_first_column(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 1024)[:, 1:]
    return Work(lambda: x.sum(), [x])


@case(small={"batch": 1}, full={"batch": 256}, dtypes=["float32"], max_launches=1)
def mean_down_each_image(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 64, 28, 28)
    return Work(lambda: x.mean(2), [x])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["bfloat16"], max_launches=1)
def three_norm_of_each_row(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: make.torch.linalg.vector_norm(x, 3, 1), [x])


@case(small={"side": 32}, full={"side": 512}, dtypes=["bfloat16"])
def argmax_of_few_classes(make: Maker, side: int) -> Work:
    x = make.normal(2, 21, side, side)
    return Work(lambda: x.argmax(1), [x])


@case(
    small={"side": 16},
    full={"side": 128},
    dtypes=["float32"],
    miss=Miss("the result is made in the order of memory, and then transposed", bytes=1.23),
)
def sum_of_few_channels_last_images(make: Maker, side: int) -> Work:
    x = make.normal(8, side, side, 64).permute(0, 3, 1, 2)
    return Work(lambda: x.sum(0), [x])


@case(
    small={"rows": 512},
    full={"rows": 100000},
    dtypes=["float32"],
    miss=Miss(
        "the sectors at the ends of each row hold other columns too", coalescing=0.74, wide=0
    ),
)
def sum_of_some_short_rows(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 100)[:, :50]
    return Work(lambda: x.sum(1), [x])


@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def largest_magnitude(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: make.torch.linalg.vector_norm(x, float("inf")), [x])


def _gradient_of_rows(make: Maker, rows: int, reduce: Callable[[Tensor], Tensor]) -> Work:
    x = make.normal(rows, 768, requires_grad=True)
    return make.backward(lambda: reduce(x), [x], [x])


@_half_rows
def maximum_and_its_ties(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768, requires_grad=True)
    return Work(lambda: x.amax(1), [x])


@_rows
def maximum_backward(make: Maker, rows: int) -> Work:
    return _gradient_of_rows(make, rows, lambda x: x.amax(1))


@_rows
def deviation_backward(make: Maker, rows: int) -> Work:
    return _gradient_of_rows(make, rows, lambda x: x.std(1))


@_half_rows
def logsumexp_backward(make: Maker, rows: int) -> Work:
    return _gradient_of_rows(make, rows, lambda x: x.logsumexp(1))


@_half_rows
def two_norm_backward(make: Maker, rows: int) -> Work:
    return _gradient_of_rows(make, rows, lambda x: x.norm(dim=1))


@case(small={"rows": 512}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def variance_and_mean_of_each_column(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: make.torch.var_mean(x, 0), [x])


@_half_rows
def range_of_all(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)
    return Work(lambda: make.torch.aminmax(x), [x])


@_half_rows
def sum_under_autocast(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768)

    def add_up() -> Tensor:
        with make.torch.autocast(make.device):
            return x.sum(1)

    return Work(add_up, [x])


@_rows
def running_sum_backward(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 768, requires_grad=True)
    return make.backward(lambda: x.cumsum(1), [x], [])


@case(small={"rows": 2}, full={"rows": 1024}, dtypes=["float32"])
def running_sum_of_a_vocabulary(make: Maker, rows: int) -> Work:
    x = make.normal(rows, 50257)
    return Work(lambda: x.cumsum(1), [x], rereads=[x])


@case(small={"batch": 1}, full={"batch": 64}, dtypes=["float32"], max_launches=1)
def running_sum_down_images(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 8, 160, 160)
    return Work(lambda: x.cumsum(1), [x])


def _near_one(make: Maker, rows: int, columns: int) -> Tensor:
    return (1 + make.normal(rows, columns) / 64).requires_grad_()


@case(small={"rays": 256}, full={"rays": 65536}, max_launches=1)
def running_product_backward(make: Maker, rays: int) -> Work:
    x = _near_one(make, rays, 192)
    return make.backward(lambda: x.cumprod(1), [x], [x, x.cumprod(1)])


# In bfloat16 PyTorch's product on the CPU is far off, so there would be nothing to compare with.
@case(small={"rows": 96}, full={"rows": 8192}, dtypes=["float32"], max_launches=1)
def product_backward(make: Maker, rows: int) -> Work:
    x = _near_one(make, rows, 768)
    return make.backward(lambda: x.prod(1), [x], [x])


@case(small={"columns": 1024}, full={"columns": 1 << 17}, dtypes=["float32"], max_launches=1)
def product_down_columns_backward(make: Maker, columns: int) -> Work:
    x = _near_one(make, 64, columns)
    return make.backward(lambda: x.prod(0), [x], [x])
