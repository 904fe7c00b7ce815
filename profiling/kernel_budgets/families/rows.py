"""Norms, softmax, cross-entropy and embedding: GPT-2's shapes, and very short and very long rows.

The statistics that forward leaves for backward count as written and read.
"""

from dataclasses import replace
from typing import Any

from .. import Maker, Miss, Work, case

WIDTH, VOCABULARY, TOKENS = 768, 50_257, 8192


def _sizes(columns: int, small: int, full: int) -> dict[str, Any]:
    return {"small": {"shape": (small, columns)}, "full": {"shape": (full, columns)}}


def _statistics(make: Maker, x: Any) -> list[Any]:
    return [make.normal(len(x), 2, dtype=make.torch.float32)]


def _norm(make: Maker, shape: tuple[int, int], backward: bool, affine: int = 2) -> Work:
    x = make.normal(*shape, requires_grad=backward)
    parameters = [make.normal(shape[1], requires_grad=backward) for _ in range(affine)]
    norm = make.F.rms_norm if affine == 1 else make.F.layer_norm
    reads = [x, *parameters[: 1 if backward else 2], *_statistics(make, x)]
    if backward:
        return make.backward(lambda: norm(x, shape[1:], *parameters), [x, *parameters], reads)
    return Work(lambda: norm(x, shape[1:], *parameters), reads)


def _rereading(work: Work, count: int) -> Work:
    return replace(work, rereads=work.reads[:count])


@case(**_sizes(WIDTH, 48, TOKENS), max_launches=1)
def layer_norm(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, False)


@case(**_sizes(WIDTH, 64, TOKENS), max_launches=2)
def layer_norm_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, True)


@case(
    **_sizes(4096, 1024, 2048),
    dtypes=["bfloat16"],
    max_launches=2,
    miss=Miss("every SM takes some rows, and leaves its share of the weight's gradient", bytes=1.2),
)
def rms_norm_of_few_rows_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, True, affine=1)


@case(**_sizes(WIDTH, 48, TOKENS), dtypes=["bfloat16"], max_launches=1)
def layer_norm_under_autocast(make: Maker, shape: tuple[int, int]) -> Work:
    """A half input gives a float32 result."""
    x, weight = make.normal(*shape), make.normal(shape[1], dtype=make.torch.float32)

    def normalize() -> Any:
        with make.torch.autocast(make.device):
            return make.F.layer_norm(x, shape[1:], weight)

    return Work(normalize, [x, weight, *_statistics(make, x)])


@case(**_sizes(WIDTH, 128, TOKENS), dtypes=["bfloat16"], max_launches=2)
def layer_norm_under_autocast_backward(make: Maker, shape: tuple[int, int]) -> Work:
    forward = layer_norm_under_autocast(make, shape)
    inputs = [each.requires_grad_() for each in forward.reads[:2]]
    return make.backward(forward.run, inputs, forward.reads)


@case(**_sizes(384, 128, 2**15), dtypes=["bfloat16"], max_launches=2)
def narrow_layer_norm_under_autocast_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return layer_norm_under_autocast_backward(make, shape)


_CHANNELS: dict[str, Any] = {  # as ConvNeXt normalizes its images
    "small": {"shape": (1, 96, 28, 28)},
    "full": {"shape": (32, 96, 56, 56)},
}


def _norm_of_channels(make: Maker, shape: tuple[int, ...], backward: bool) -> Work:
    x = make.normal(*shape).permute(0, 2, 3, 1).requires_grad_(backward)
    weight = make.normal(shape[1], requires_grad=backward)
    reads = [x, weight, *_statistics(make, x.flatten(0, 2))]
    forward = Work(lambda: make.F.layer_norm(x, shape[1:2], weight), reads)
    return make.backward(forward.run, [x, weight], reads) if backward else forward


@case(**_CHANNELS, dtypes=["bfloat16"], max_launches=1)
def layer_norm_of_channels(make: Maker, shape: tuple[int, ...]) -> Work:
    return _norm_of_channels(make, shape, False)


@case(**_CHANNELS, dtypes=["float32"], max_launches=2)
def layer_norm_of_channels_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _norm_of_channels(make, shape, True)


_ODD_CHANNELS: dict[str, Any] = {
    "small": {"shape": (2, 768, 7, 7)},
    "full": {"shape": (64, 768, 7, 7)},
}


@case(**_ODD_CHANNELS, dtypes=["float32"], max_launches=1)
def layer_norm_of_odd_channels(make: Maker, shape: tuple[int, ...]) -> Work:
    return _norm_of_channels(make, shape, False)


@case(**_ODD_CHANNELS, dtypes=["bfloat16"], max_launches=2)
def layer_norm_of_odd_channels_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _norm_of_channels(make, shape, True)


@case(**_ODD_CHANNELS, dtypes=["float32"], max_launches=1)
def softmax_of_odd_channels(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape).permute(0, 2, 3, 1)
    return Work(lambda: x.softmax(-1), reads=[x])


_ODD_PIXELS: dict[str, Any] = {  # the logits of DeepLab
    "small": {"shape": (2, 21, 129, 129)},
    "full": {"shape": (16, 21, 129, 129)},
    "max_launches": 1,
}


@case(**_ODD_PIXELS, dtypes=["bfloat16"])
def softmax_of_permuted_odd_planes(make: Maker, shape: tuple[int, ...]) -> Work:
    return softmax_of_odd_channels(make, shape)


@case(**_ODD_PIXELS, dtypes=["bfloat16"])
def softmax_of_odd_planes(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False)


@case(**_ODD_PIXELS, dtypes=["float32"])
def softmax_of_odd_planes_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, True)


@case(**_sizes(1001, 64, TOKENS), max_launches=2)
def layer_norm_of_odd_rows_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, True)


@case(**_sizes(WIDTH, 48, TOKENS), dtypes=["bfloat16"], max_launches=1)
def layer_norm_of_some_columns(make: Maker, shape: tuple[int, int]) -> Work:
    x = make.normal(shape[0], 3, shape[1])[:, 1]
    return Work(lambda: make.F.layer_norm(x, shape[1:]), [x, *_statistics(make, x)])


@case(**_sizes(8, 4096, 2**20), dtypes=["float32"], max_launches=2)
def layer_norm_short_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, True)


@case(**_sizes(128_000, 3, 256), dtypes=["float32"], max_launches=2)
def layer_norm_long(make: Maker, shape: tuple[int, int]) -> Work:
    return _rereading(_norm(make, shape, False), 1)


@case(**_sizes(128_000, 3, 256), dtypes=["bfloat16"], max_launches=3)
def layer_norm_long_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _rereading(_norm(make, shape, True), 2)


@case(**_sizes(4096, 32, TOKENS), dtypes=["bfloat16"], max_launches=2)
def rms_norm_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _norm(make, shape, True, affine=1)


def _softmax(make: Maker, shape: tuple[int, int], backward: bool, dim: int = 1) -> Work:
    x = make.normal(*shape, requires_grad=backward)
    if backward:
        return make.backward(lambda: x.softmax(dim), [x], reads=[x])
    return Work(lambda: x.softmax(dim), reads=[x])


@case(**_sizes(VOCABULARY, 2, TOKENS), max_launches=1)
def softmax(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False)


@case(**_sizes(VOCABULARY, 2, TOKENS), dtypes=["bfloat16"], max_launches=1)
def softmax_of_a_padded_vocabulary(make: Maker, shape: tuple[int, int]) -> Work:
    x = make.normal(shape[0], 50_304)[:, : shape[1]]
    return Work(lambda: x.softmax(1), reads=[x])


@case(**_sizes(1024, 32, TOKENS), max_launches=1)
def softmax_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, True)


@case(**_sizes(8, 4096, 2**20), dtypes=["float16"], max_launches=1)
def softmax_short(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False)


@case(**_sizes(49, 1024, 2**19), dtypes=["bfloat16"], max_launches=1)
def softmax_of_windows(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False)


@case(**_sizes(77, 256, 2**18), dtypes=["float32"], max_launches=1)
def softmax_of_short_odd_rows_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, True)


@case(**_sizes(1000, 48, TOKENS), dtypes=["bfloat16"], max_launches=1)
def softmax_under_autocast(make: Maker, shape: tuple[int, int]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: x.softmax(1, dtype=make.torch.float32), reads=[x])


@case(**_sizes(128_000, 2, 1024), dtypes=["float32"], max_launches=1)
def softmax_long(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False)


@case(**_sizes(128_000, 1, 256), dtypes=["float32"], max_launches=1)
def softmax_long_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, True)


@case(small={"shape": (256, 64)}, full={"shape": (256, 2**16)}, dtypes=["float32"], max_launches=1)
def softmax_of_columns(make: Maker, shape: tuple[int, int]) -> Work:
    return _softmax(make, shape, False, dim=0)


@case(small={"shape": (8192, 8)}, full={"shape": (2**15, 512)}, dtypes=["float32"], max_launches=2)
def softmax_of_long_columns(make: Maker, shape: tuple[int, int]) -> Work:
    return _rereading(_softmax(make, shape, False, dim=0), 1)


def _cross_entropy(make: Maker, shape: tuple[int, int], backward: bool) -> Work:
    logits, targets = make.normal(*shape, requires_grad=backward), make.integers(shape[1], shape[0])

    def loss() -> Any:
        with make.torch.autocast(make.device):
            return make.F.cross_entropy(logits, targets)

    reads = [logits, targets, *_statistics(make, logits)]
    return make.backward(loss, [logits], reads) if backward else Work(loss, reads)


@case(**_sizes(VOCABULARY, 2, TOKENS), max_launches=3)
def cross_entropy(make: Maker, shape: tuple[int, int]) -> Work:
    return _cross_entropy(make, shape, False)


@case(**_sizes(VOCABULARY, 2, TOKENS), max_launches=1)
def cross_entropy_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _cross_entropy(make, shape, True)


@case(**_sizes(8, 4096, 2**20), dtypes=["float32"], max_launches=2)
def cross_entropy_short(make: Maker, shape: tuple[int, int]) -> Work:
    return _cross_entropy(make, shape, False)


@case(**_sizes(10, 4096, 2**20), dtypes=["float32"], max_launches=2)
def cross_entropy_of_ten_classes(make: Maker, shape: tuple[int, int]) -> Work:
    return _cross_entropy(make, shape, False)


@case(**_sizes(10, 4096, 2**20), dtypes=["bfloat16"], max_launches=1)
def cross_entropy_of_ten_classes_backward(make: Maker, shape: tuple[int, int]) -> Work:
    return _cross_entropy(make, shape, True)


def _dense_cross_entropy(make: Maker, x: Any, target: Any, weight: Any = None) -> Work:
    def losses() -> Any:
        return make.F.cross_entropy(x, target, weight, reduction="none", label_smoothing=0.1)

    reads = [x, target, make.normal(x.numel() // x.shape[1], 3, dtype=make.torch.float32)]
    return make.backward(losses, [x], reads) if x.requires_grad else Work(losses, reads)


@case(**_sizes(1000, 48, 1024), max_launches=2)  # the second rounds the losses of a half type
def cross_entropy_of_probabilities(make: Maker, shape: tuple[int, int]) -> Work:
    return _dense_cross_entropy(make, make.normal(*shape), make.normal(*shape).softmax(1))


@case(**_sizes(1000, 48, 1024), dtypes=["float32"], max_launches=1)
def cross_entropy_weighted_backward(make: Maker, shape: tuple[int, int]) -> Work:
    x, labels = make.normal(*shape, requires_grad=True), make.integers(shape[1], shape[0])
    return _dense_cross_entropy(make, x, labels, make.normal(shape[1]).abs())


@case(
    small={"shape": (2, 2, VOCABULARY)},
    full={"shape": (8, 1024, VOCABULARY)},
    dtypes=["float32"],
    max_launches=1,
)
def cross_entropy_of_all_but_the_last_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)[:, :-1].mT
    return _dense_cross_entropy(make, x, make.integers(shape[2], shape[0], shape[1] - 1))


_PIXELS: dict[str, Any] = {
    "small": {"shape": (1, 21, 48, 48)},
    "full": {"shape": (16, 21, 256, 256)},
    "dtypes": ["float32"],
}


@case(**_PIXELS, max_launches=1)
def cross_entropy_of_pixels(make: Maker, shape: tuple[int, ...], backward: bool = False) -> Work:
    labels = make.integers(shape[1], shape[0], *shape[2:])
    return _dense_cross_entropy(make, make.normal(*shape, requires_grad=backward), labels)


@case(**_PIXELS, max_launches=1)
def cross_entropy_of_pixels_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return cross_entropy_of_pixels(make, shape, backward=True)


@case(**_PIXELS, max_launches=2)
def weighted_mean_cross_entropy_of_pixels(make: Maker, shape: tuple[int, ...]) -> Work:
    x, labels = make.normal(*shape), make.integers(shape[1], shape[0], *shape[2:])
    weight = make.normal(shape[1]).abs()
    return Work(lambda: make.F.cross_entropy(x, labels, weight), [x, labels])


@case(**_ODD_PIXELS, dtypes=["float32"])
def cross_entropy_of_odd_planes(make: Maker, shape: tuple[int, ...]) -> Work:
    return cross_entropy_of_pixels(make, shape)


@case(**_ODD_PIXELS, dtypes=["float32"])
def cross_entropy_of_odd_planes_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return cross_entropy_of_pixels(make, shape, backward=True)


_TABLES: dict[str, Any] = {
    "small": {"entries": 196, "tokens": 32},  # in the same proportion
    "full": {"entries": VOCABULARY, "tokens": TOKENS},
    "dtypes": ["float32"],
}


@case(**_TABLES, max_launches=1)
def embedding(make: Maker, entries: int, tokens: int) -> Work:
    table, ids = make.normal(entries, WIDTH), make.integers(entries, tokens)
    return Work(lambda: make.F.embedding(ids, table), reads=[table[:tokens], ids])


@case(**_TABLES, max_launches=2)
def embedding_backward(make: Maker, entries: int, tokens: int) -> Work:
    table, ids = make.normal(entries, WIDTH, requires_grad=True), make.integers(entries, tokens)
    return make.backward(lambda: make.F.embedding(ids, table), [table], reads=[ids])


@case(**_sizes(WIDTH, 48, TOKENS), dtypes=["bfloat16"], max_launches=1)
def normalize(make: Maker, shape: tuple[int, int]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: make.F.normalize(x), [x])


@case(**_sizes(WIDTH, 48, TOKENS), dtypes=["float32"], max_launches=1)
def normalize_backward(make: Maker, shape: tuple[int, int]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    return make.backward(lambda: make.F.normalize(x), [x], [x])


@case(small={"batch": 1}, full={"batch": 32}, dtypes=["bfloat16"], max_launches=1)
def normalize_channels(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 128, 28, 28)
    return Work(lambda: make.F.normalize(x), [x])


@case(small={"batch": 1}, full={"batch": 32}, dtypes=["float32"], max_launches=1)
def normalize_channels_backward(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 128, 28, 28, requires_grad=True)
    return make.backward(lambda: make.F.normalize(x), [x], [x])
