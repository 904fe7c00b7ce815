"""Causal attention on the heads of one packed projection, as in GPT-2 and in Llama."""

import functools
from collections.abc import Sequence

from .. import Maker, Work, case
from ..cases import Tensor

_GPT2 = {"batch": 8, "length": 1024, "heads": 12}
_ONE_HEAD = {"batch": 1, "length": 176, "heads": 1}
_LLAMA = {"batch": 4, "length": 2048, "key_heads": 8}
_ONE_GROUP = {"batch": 1, "length": 64, "key_heads": 1}
_HALF = ["bfloat16"]
_attention_case = functools.partial(case, memory_bound=False, conflict_free=True)


def _operands(
    make: Maker, batch: int, length: int, heads: Sequence[int], size: int
) -> list[Tensor]:
    packed = make.normal(batch, length, sum(heads), size, requires_grad=True)
    return [each.transpose(1, 2) for each in packed.split(list(heads), 2)]


def _flops(query: Tensor, products: int) -> int:
    """Half of each product is skipped. By convention backward counts five, however many it runs."""
    return int(products * query.numel() * query.shape[2])


def _attend(make: Maker, operands: Sequence[Tensor], dropout: float) -> Tensor:
    is_grouped = operands[0].shape != operands[1].shape
    return make.F.scaled_dot_product_attention(
        *operands, dropout_p=dropout, is_causal=True, enable_gqa=is_grouped
    )


def _forward(make: Maker, operands: Sequence[Tensor], dropout: float = 0.0) -> Work:
    return Work(lambda: _attend(make, operands, dropout), operands, flops=_flops(operands[0], 2))


def _backward(make: Maker, operands: Sequence[Tensor], dropout: float = 0.0) -> Work:
    reads, flops = [*operands, operands[0]], _flops(operands[0], 5)  # the result is like the query
    return make.backward(lambda: _attend(make, operands, dropout), operands, reads, flops=flops)


@_attention_case(small=_ONE_HEAD, full=_GPT2, max_launches=1)
def forward(make: Maker, batch: int, length: int, heads: int) -> Work:
    return _forward(make, _operands(make, batch, length, [heads] * 3, 64))


@_attention_case(small=_ONE_HEAD, full=_GPT2, dtypes=["float32"], max_launches=2)
@_attention_case(
    small=_ONE_HEAD | {"length": 512},  # long enough for five products
    full=_GPT2,
    dtypes=_HALF,
    max_launches=3,
)
def backward(make: Maker, batch: int, length: int, heads: int) -> Work:
    return _backward(make, _operands(make, batch, length, [heads] * 3, 64))


@_attention_case(small=_ONE_HEAD, full=_GPT2, dtypes=_HALF, max_launches=2)
def deterministic_backward(make: Maker, batch: int, length: int, heads: int) -> Work:
    """Seven products, so that a real GPU shows what five gain."""
    work, torch = backward(make, batch, length, heads), make.torch

    def run() -> list[Tensor]:
        before = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(True)
        try:
            return work.results()
        finally:
            torch.use_deterministic_algorithms(before)

    return Work(run, work.reads, flops=work.flops)


@_attention_case(small=_ONE_HEAD, full=_GPT2, dtypes=_HALF, max_launches=2, random=True)
def dropout_backward(make: Maker, batch: int, length: int, heads: int) -> Work:
    return _backward(make, _operands(make, batch, length, [heads] * 3, 64), dropout=0.1)


@_attention_case(small=_ONE_GROUP, full=_LLAMA, dtypes=_HALF, max_launches=1)
def grouped_forward(make: Maker, batch: int, length: int, key_heads: int) -> Work:
    return _forward(
        make, _operands(make, batch, length, [4 * key_heads, key_heads, key_heads], 128)
    )


@_attention_case(small=_ONE_GROUP, full=_LLAMA, dtypes=_HALF, max_launches=2)
def grouped_backward(make: Maker, batch: int, length: int, key_heads: int) -> Work:
    return _backward(
        make, _operands(make, batch, length, [4 * key_heads, key_heads, key_heads], 128)
    )


@_attention_case(small=_ONE_HEAD, full=_GPT2, dtypes=_HALF, max_launches=2)
def masked_backward(make: Maker, batch: int, length: int, heads: int) -> Work:
    operands = _operands(make, batch, length, [heads] * 3, 64)
    mask = make.integers(4, batch, 1, length, length) > 0
    attend, reads = make.F.scaled_dot_product_attention, [*operands, mask, operands[0]]
    flops = 2 * _flops(operands[0], 5)
    return make.backward(lambda: attend(*operands, mask), operands, reads, flops=flops)


@case(
    small={"batch": 1, "keys": 1024, "key_heads": 1},
    full={"batch": 1, "keys": 32768, "key_heads": 8},
    dtypes=_HALF,
    conflict_free=True,
    max_launches=2,
)
def decoding(make: Maker, batch: int, keys: int, key_heads: int) -> Work:
    """One new token against a cache, which is all that there is to read."""
    query = make.normal(batch, 4 * key_heads, 1, 128)
    cache = [make.normal(batch, key_heads, keys, 128) for _ in range(2)]
    attend = make.F.scaled_dot_product_attention
    return Work(lambda: attend(query, *cache, enable_gqa=True), [query, *cache])
