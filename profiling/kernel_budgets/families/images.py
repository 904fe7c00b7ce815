"""Batch and group norm and convolution, at the image sizes of ResNet-50.

Float16 runs the same code as bfloat16, so it has only one case of each kernel family.
"""

from typing import Any

from .. import Maker, Work, case
from ..cases import Tensor


def _images(make: Maker, shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """An input, and a weight and bias for its channels. Those of mixed precision are float32."""
    vectors = (
        make.normal(shape[1], requires_grad=True, dtype=make.torch.float32) for _ in range(2)
    )
    return make.normal(*shape, requires_grad=True), *vectors


def _batch_norm(make: Maker, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return make.F.batch_norm(x, None, None, weight, bias, training=True)


def _backward_of_batch_norm(make: Maker, shape: tuple[int, ...], on_chip: bool) -> Work:
    x, *vectors = _images(make, shape)
    rereads = [] if on_chip else [x, x]  # the input, and a gradient of its size
    return make.backward(
        lambda: _batch_norm(make, x, *vectors), [x, *vectors], [x], rereads=rereads
    )


_ON_CHIP: dict[str, Any] = {
    "small": {"shape": (32, 4, 16, 16)},
    "full": {"shape": (32, 256, 16, 16)},
}
_LONG: dict[str, Any] = {"small": {"shape": (24, 2, 56, 56)}, "full": {"shape": (64, 64, 56, 56)}}
_OFF_CHIP: dict[str, Any] = {
    "small": {"shape": (40, 1, 112, 112)},
    "full": {"shape": (64, 64, 112, 112)},
}
_LONG_AND_ODD: dict[str, Any] = {
    "small": {"shape": (32, 3, 65, 65)},
    "full": {"shape": (32, 256, 65, 65)},
}
_ODD: dict[str, Any] = {"small": {"shape": (64, 16, 7, 7)}, "full": {"shape": (64, 2048, 7, 7)}}
_GROUPS: dict[str, Any] = {
    "small": {"shape": (1, 32, 32, 32)},
    "full": {"shape": (32, 256, 32, 32)},
}
_CONVOLVED: dict[str, Any] = {
    "small": {"shape": (2, 8, 56, 56)},
    "full": {"shape": (32, 64, 56, 56)},
}
# Half types need this much work to be given to our tensor-core kernels.
_ON_TENSOR_CORES: dict[str, Any] = {
    **_CONVOLVED,
    "small": {"shape": (12, 64, 56, 56)},
    "dtypes": ["bfloat16"],
}
_ALL = "float32", "bfloat16", "float16"


@case(**_ON_CHIP, dtypes=_ALL, max_launches=1)
def batch_norm(make: Maker, shape: tuple[int, ...]) -> Work:
    x, *vectors = _images(make, shape)
    return Work(lambda: _batch_norm(make, x, *vectors), reads=[x])


@case(**_ON_CHIP, max_launches=1)
def batch_norm_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=True)


@case(**_LONG, max_launches=1)
def long_batch_norm(make: Maker, shape: tuple[int, ...]) -> Work:
    return batch_norm(make, shape)


@case(**_LONG, max_launches=1)
def long_batch_norm_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=True)


@case(**_OFF_CHIP, dtypes=["float32"], max_launches=2)
def batch_norm_of_a_stem(make: Maker, shape: tuple[int, ...]) -> Work:
    x, *vectors = _images(make, shape)
    return Work(lambda: _batch_norm(make, x, *vectors), reads=[x], rereads=[x])


@case(**_OFF_CHIP, dtypes=["bfloat16"], max_launches=2)
def batch_norm_of_a_stem_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=False)


@case(**_LONG_AND_ODD, dtypes=["float32"], max_launches=1)
def batch_norm_of_long_odd_planes(make: Maker, shape: tuple[int, ...]) -> Work:
    return batch_norm(make, shape)


@case(**_LONG_AND_ODD, dtypes=["bfloat16"], max_launches=1)
def batch_norm_of_long_odd_planes_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=True)


@case(
    small={"shape": (48, 1, 32, 32)},
    full={"shape": (48, 256, 32, 32)},
    dtypes=["float32"],
    max_launches=1,
)
def batch_norm_of_a_channel_to_an_sm(make: Maker, shape: tuple[int, ...]) -> Work:
    return batch_norm(make, shape)


@case(**_ODD, max_launches=1)
def odd_batch_norm(make: Maker, shape: tuple[int, ...]) -> Work:
    return batch_norm(make, shape)


@case(small={"shape": (41, 16, 7, 7)}, full=_ODD["full"], dtypes=["float32"], max_launches=1)
@case(**_ODD, dtypes=["bfloat16"], max_launches=1)
def odd_batch_norm_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=True)


@case(
    small={"shape": (64, 48, 7, 7)},
    full={"shape": (64, 512, 7, 7)},
    dtypes=["bfloat16"],
    max_launches=1,
)
def batch_norm_of_few_channels(make: Maker, shape: tuple[int, ...]) -> Work:
    return batch_norm(make, shape)


@case(small={"shape": (4096, 32)}, full={"shape": (4096, 1024)}, dtypes=["float32"], max_launches=1)
def batch_norm_of_features_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return _backward_of_batch_norm(make, shape, on_chip=True)


@case(**_ON_CHIP, dtypes=["float32"], max_launches=1)
def batch_norm_of_some_channels(make: Maker, shape: tuple[int, ...]) -> Work:
    _, *vectors = _images(make, shape)
    x = make.normal(shape[0], 2 * shape[1], *shape[2:])[:, shape[1] :]
    return Work(lambda: _batch_norm(make, x, *vectors), reads=[x])


def _channels_last(x: Tensor) -> Tensor:
    return x.detach().permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


_channels_last_case = case(
    small={"shape": (32, 16, 16, 16)}, full=_ON_CHIP["full"], dtypes=["float32"], max_launches=1
)


@_channels_last_case
def batch_norm_of_channels_last(make: Maker, shape: tuple[int, ...]) -> Work:
    x, *vectors = _images(make, shape)
    x = _channels_last(x)
    return Work(lambda: _batch_norm(make, x, *vectors), reads=[x])


@_channels_last_case
def batch_norm_of_channels_last_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x, *vectors = _images(make, shape)
    x = _channels_last(x).requires_grad_()
    return make.backward(lambda: _batch_norm(make, x, *vectors), [x, *vectors], [x])


def _group_norm(make: Maker, x: Tensor) -> tuple[list[Tensor], Work]:
    vectors = [make.normal(x.shape[1], requires_grad=True) for _ in range(2)]
    return vectors, Work(lambda: make.F.group_norm(x, x.shape[1] // 8, *vectors), reads=[x])


@case(**_GROUPS, max_launches=1)
def group_norm(make: Maker, shape: tuple[int, ...]) -> Work:
    return _group_norm(make, make.normal(*shape))[1]


@case(**_GROUPS, max_launches=4)  # two of them round the parameters' gradients to a half type
def group_norm_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    vectors, forward = _group_norm(make, x)
    return make.backward(forward.run, [x, *vectors], reads=[x])


def _group_norm_under_autocast(make: Maker, x: Tensor, *vectors: Tensor) -> Tensor:
    with make.torch.autocast(make.device, x.dtype):
        return make.F.group_norm(x, x.shape[1] // 8, *vectors)


@case(**_GROUPS, dtypes=["bfloat16"], max_launches=1)
def group_norm_under_autocast(make: Maker, shape: tuple[int, ...]) -> Work:
    tensors = [each.detach() for each in _images(make, shape)]
    return Work(lambda: _group_norm_under_autocast(make, *tensors), reads=tensors[:1])


@case(**_GROUPS, dtypes=["bfloat16"], max_launches=2)
def group_norm_under_autocast_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    tensors = _images(make, shape)
    return make.backward(lambda: _group_norm_under_autocast(make, *tensors), tensors, tensors[:1])


@case(**_GROUPS, dtypes=["float32"], max_launches=1)
def group_norm_of_channels_last(make: Maker, shape: tuple[int, ...]) -> Work:
    return _group_norm(make, _channels_last(make.normal(*shape)))[1]


_ODD_GROUPS: dict[str, Any] = {  # Stable Diffusion has ten channels to a group
    "small": {"shape": (1, 40, 32, 32)},
    "full": {"shape": (32, 320, 32, 32)},
}


@case(**_ODD_GROUPS, dtypes=["float32"], max_launches=1)
def group_norm_of_odd_groups_of_channels_last(make: Maker, shape: tuple[int, ...]) -> Work:
    x = _channels_last(make.normal(*shape))
    return Work(lambda: make.F.group_norm(x, shape[1] // 10), reads=[x])


@case(small={"shape": (1, 40, 64, 64)}, full={"shape": (8, 320, 64, 64)}, dtypes=["bfloat16"])
def group_norm_of_odd_groups_of_channels_last_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x = _channels_last(make.normal(*shape)).requires_grad_()
    return make.backward(lambda: make.F.group_norm(x, shape[1] // 10), [x], reads=[x])


@case(
    small={"shape": (1, 30, 32, 32)},
    full={"shape": (32, 150, 32, 32)},
    dtypes=["float32"],
    max_launches=1,
)
def group_norm_of_odd_channels_last(make: Maker, shape: tuple[int, ...]) -> Work:
    return group_norm_of_odd_groups_of_channels_last(make, shape)


@case(small={"shape": (1, 150, 32, 32)}, full={"shape": (32, 150, 32, 32)}, dtypes=["float32"])
def group_norm_of_odd_channels_last_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    return group_norm_of_odd_groups_of_channels_last_backward(make, shape)


def _convolution(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    weight = make.normal(shape[1], shape[1], 3, 3, requires_grad=True)
    flops = 2 * x.numel() * shape[1] * 9
    return Work(lambda: make.F.conv2d(x, weight, padding=1), reads=[x, weight], flops=flops)


@case(**_CONVOLVED, dtypes=["float32"], memory_bound=False)
@case(**_ON_TENSOR_CORES, memory_bound=False)
def convolution(make: Maker, shape: tuple[int, ...]) -> Work:
    return _convolution(make, shape)


@case(
    small=_CONVOLVED["small"],
    full={"shape": (32, 512, 32, 32)},
    dtypes=["bfloat16"],
    memory_bound=False,
)
def convolution_by_columns(make: Maker, shape: tuple[int, ...]) -> Work:
    return _convolution(make, shape)


@case(
    small=_ON_TENSOR_CORES["small"],
    full={"shape": (64, 384, 38, 38)},
    dtypes=["bfloat16"],
    memory_bound=False,
)
def convolution_near_break_even(make: Maker, shape: tuple[int, ...]) -> Work:
    """The rule gives this to our kernels, since its planes are not whole packs."""
    return _convolution(make, shape)


@case(**_CONVOLVED, dtypes=["float32"], memory_bound=False)
@case(**_ON_TENSOR_CORES, memory_bound=False)
def convolution_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    forward = _convolution(make, shape)
    return make.backward(forward.run, forward.reads, forward.reads, flops=2 * forward.flops)


@case(**_CONVOLVED, dtypes=["bfloat16"], memory_bound=False, max_launches=1)
def depthwise_convolution(make: Maker, shape: tuple[int, ...]) -> Work:
    x, weight = make.normal(*shape), make.normal(shape[1], 1, 3, 3)
    return Work(
        lambda: make.F.conv2d(x, weight, padding=1, groups=shape[1]),
        reads=[x, weight],
        flops=2 * x.numel() * 9,
    )


@case(
    **_CONVOLVED,
    dtypes=["bfloat16"],
    memory_bound=False,
    max_launches=3,
)
def depthwise_convolution_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    forward = depthwise_convolution(make, shape)
    leaves = [each.requires_grad_() for each in forward.reads]
    return make.backward(forward.run, leaves, leaves, flops=2 * forward.flops)


def _weight_gradient(make: Maker, x: Tensor, weight: Tensor, stride: int) -> Work:
    flops = 2 * x.numel() * len(weight)
    return make.backward(
        lambda: make.F.conv2d(x, weight, stride=stride), [weight.requires_grad_()], [x], flops=flops
    )


@case(small={"side": 16}, full={"side": 56}, dtypes=["bfloat16"], memory_bound=False)
def pointwise_convolution_backward(make: Maker, side: int) -> Work:
    return _weight_gradient(make, make.normal(32, 64, side, side), make.normal(256, 64, 1, 1), 1)


@case(small={"batch": 2}, full={"batch": 64}, dtypes=["bfloat16"], memory_bound=False)
def patch_embedding_backward(make: Maker, batch: int) -> Work:
    x = make.normal(batch, 3, 256, 256)
    return _weight_gradient(make, x, make.normal(768, 3, 16, 16), 16)


@case(
    **_CONVOLVED,
    dtypes=["bfloat16"],
    memory_bound=False,
)
def strided_convolution_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x, weight = make.normal(*shape, requires_grad=True), make.normal(shape[1], shape[1], 3, 3)
    flops = 2 * x.numel() * shape[1] * 9 // 4
    return make.backward(lambda: make.F.conv2d(x, weight, None, 2, 1), [x], [weight], flops=flops)
