"""One or more uses of each module class, written so that either library can run them."""

from dataclasses import dataclass, field

import numpy as np


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def chances(*shape):
    return 1 / (1 + np.exp(noise(*shape)))


def flags(*shape):
    """A mask that never covers the first element of a row."""
    mask = noise(*shape) > 0.3
    mask[..., 0] = False
    return mask


@dataclass
class Use:
    """``build`` takes a library's ``nn``. Arrays among the arguments become its tensors."""

    name: str
    build: object
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    def on(self, *args, **kwargs):
        return Use(self.name, self.build, args, kwargs)

    def module(self, lib):
        return self.build(lib).double()

    def call(self, lib, module, device="cpu"):
        """The output, and the inputs that require grad."""
        made = {}

        def convert(value):
            if isinstance(value, tuple):
                return tuple(map(convert, value))
            if not isinstance(value, np.ndarray):
                return value
            if id(value) not in made:
                tracks = value.dtype.kind == "f"
                made[id(value)] = lib.tensor(value, device=device, requires_grad=tracks)
            return made[id(value)]

        output = module(*convert(self.args), **{k: convert(v) for k, v in self.kwargs.items()})
        return output, list(made.values())


def layer(name, *args, **kwargs):
    def build(lib):
        def made(value):
            if isinstance(value, np.ndarray):
                return lib.tensor(value)
            return value.build(lib) if isinstance(value, Use) else value

        return getattr(lib.nn, name)(*map(made, args), **{k: made(v) for k, v in kwargs.items()})

    return Use(name, build)


ROWS, OTHER_ROWS, CLASSES = 3 * noise(3, 4), noise(4, 3).T, np.array([1, 0, 3])
STEPS, MEMORY, LONE = noise(3, 2, 4), noise(5, 2, 4), noise(3, 4)
CAUSAL = np.triu(np.ones((3, 3), bool), 1)

_PLAIN = "ReLU ReLU6 SiLU GELU Sigmoid Tanh SELU Mish Hardsigmoid Hardswish LogSigmoid Softsign"
_DEFAULTED = "LeakyReLU PReLU Hardtanh ELU CELU Softplus GLU Identity"
ACTIVATIONS = [
    *[layer(name).on(ROWS) for name in f"{_PLAIN} {_DEFAULTED}".split()],
    layer("GELU", "tanh").on(ROWS),
    layer("PReLU", 4, 0.1).on(ROWS),
    layer("Softplus", 2.0, 3.0).on(ROWS),
    layer("Softmax", 0).on(ROWS),
    layer("LogSoftmax", -1).on(ROWS),
    layer(
        "Sequential",
        layer("Linear", 4, 4),
        layer("LeakyReLU", 0.2, True),
        layer("Linear", 4, 4, False),
        layer("ELU", 0.5, inplace=True),
        layer("CELU", 0.7),
        layer("Hardtanh", -0.1, 0.3),
        layer("Linear", 4, 2),
        layer("ReLU", True),
    ).on(ROWS),
]
LOSSES = [
    layer("MSELoss").on(ROWS, OTHER_ROWS),
    layer("L1Loss", reduction="sum").on(ROWS, OTHER_ROWS),
    layer("SmoothL1Loss", reduction="none", beta=2.0).on(ROWS, OTHER_ROWS),
    layer("HuberLoss", "sum", 2.0).on(ROWS, OTHER_ROWS),
    layer("KLDivLoss", reduction="batchmean", log_target=True).on(ROWS, OTHER_ROWS),
    layer("BCELoss", chances(4)).on(chances(3, 4), chances(4, 3).T),
    layer("BCEWithLogitsLoss", chances(3, 1), pos_weight=chances(4)).on(ROWS, chances(3, 4)),
    layer("NLLLoss", chances(4), ignore_index=0).on(ROWS, CLASSES),
    layer("CrossEntropyLoss", chances(4), ignore_index=0, label_smoothing=0.1).on(ROWS, CLASSES),
    layer("CosineSimilarity", 0).on(ROWS, OTHER_ROWS),
    layer("PairwiseDistance", 3.0, keepdim=True).on(ROWS, OTHER_ROWS),
]
BASIC = [
    layer("Linear", 4, 2).on(STEPS),
    layer("Bilinear", 4, 5, 2).on(ROWS, noise(3, 5)),
    layer("Embedding", 4, 3, -1).on(CLASSES),
    layer("Embedding", 4, 3, max_norm=0.5, norm_type=1, scale_grad_by_freq=True).on(CLASSES // 2),
    layer("LayerNorm", 4).on(STEPS),
    layer("LayerNorm", [2, 4], 0.1, bias=False).on(STEPS),
    layer("LayerNorm", 4, elementwise_affine=False).on(STEPS),
    layer("Flatten").on(STEPS),
    layer("Unflatten", 1, (2, -1)).on(ROWS),
    layer("Dropout", 1.0).on(ROWS),
    *[layer(f"Dropout{rank}d", 1.0).on(noise(*[2] * (rank + 2))) for rank in (1, 2, 3)],
]
RECURRENT = [
    layer("RNNCell", 4, 3).on(ROWS),
    layer("RNNCell", 4, 3, False, "relu").on(noise(4), noise(3)),
    layer("LSTMCell", 4, 3).on(ROWS, (noise(3, 3), chances(3, 3))),
    layer("GRUCell", 4, 3).on(ROWS, noise(3, 3)),
    layer("RNN", 4, 3, 2, "relu", False, True).on(STEPS),
    layer("RNN", 4, 3, bidirectional=True).on(LONE, noise(2, 3)),
    layer("GRU", 4, 3, 2, bidirectional=True).on(STEPS, noise(4, 2, 3)),
    layer("GRU", 4, 3, 2, dropout=1.0, batch_first=True).on(LONE),
    layer("LSTM", 4, 3).on(STEPS),
    layer("LSTM", 4, 3, 2, batch_first=True, bidirectional=True, proj_size=2).on(
        STEPS, (noise(4, 3, 2), noise(4, 3, 3))
    ),
]
_ENCODER = layer("TransformerEncoderLayer", 4, 2, 6, 0.0)
_DECODER = layer("TransformerDecoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True)
ATTENTION = [
    layer("MultiheadAttention", 4, 2).on(STEPS, STEPS, STEPS),
    layer("MultiheadAttention", 4, 2).on(
        STEPS, MEMORY, -MEMORY, flags(2, 5), False, flags(4, 3, 5)
    ),
    layer("MultiheadAttention", 4, 2, batch_first=True).on(
        LONE, LONE, LONE, flags(3), attn_mask=flags(2, 3, 3), average_attn_weights=False
    ),
    layer("MultiheadAttention", 4, 2, 0.0, False, True, True, 3, 5, True).on(
        noise(2, 3, 4), noise(2, 5, 3), noise(2, 5, 5), noise(2, 5), attn_mask=noise(3, 5)
    ),
    _ENCODER.on(STEPS, CAUSAL, is_causal=True),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, layer("SiLU"), 0.1, True, True, False).on(STEPS),
    layer("TransformerEncoder", _ENCODER, 2, layer("LayerNorm", 4), False).on(
        STEPS, CAUSAL, flags(2, 3)
    ),
    _DECODER.on(STEPS, MEMORY, CAUSAL, flags(3, 5), flags(2, 3), flags(2, 5)),
    layer("TransformerDecoder", _DECODER, 2).on(STEPS, MEMORY, CAUSAL, tgt_is_causal=True),
    layer("Transformer", 4, 2, 1, 2, 6, 0.0).on(
        MEMORY, STEPS, flags(5, 5), CAUSAL, flags(3, 5), flags(2, 5), flags(2, 3), flags(2, 5)
    ),
]
LINE, IMAGE, VOLUME = noise(2, 4, 6), noise(2, 4, 6, 4), noise(2, 4, 4, 3, 4)
_PADS = "ZeroPad", "ReflectionPad", "ReplicationPad", "CircularPad"
SPATIAL = [
    use.on(input)
    for rank, input in enumerate((LINE, IMAGE, VOLUME), 1)
    for use in [
        layer(f"Conv{rank}d", 4, 2, 2, 2, 1, groups=2),
        layer(f"ConvTranspose{rank}d", 4, 2, 2, 2, 1, 1, bias=False),
        layer(f"MaxPool{rank}d", 3, 2, 1, ceil_mode=True),
        layer(f"AvgPool{rank}d", 2, padding=1, count_include_pad=False),
        layer(f"AdaptiveAvgPool{rank}d", 3),
        layer(f"AdaptiveMaxPool{rank}d", 2, return_indices=True),
        layer(f"BatchNorm{rank}d", 4, momentum=[0.3, None, 0.1][rank - 1]),
        layer(f"InstanceNorm{rank}d", 4, affine=rank > 1, track_running_stats=rank == 2),
        layer(f"ConstantPad{rank}d", 1, 0.5),
        *[layer(f"{name}{rank}d", (1, 2) * rank) for name in _PADS],
    ]
] + [
    layer("Conv2d", 4, 2, (3, 2), padding="same", dilation=2, padding_mode="reflect").on(IMAGE),
    layer("ConvTranspose2d", 4, 2, 3, 2).on(IMAGE, output_size=[14, 9]),
    layer("MaxPool2d", 2, return_indices=True).on(IMAGE),
    layer("BatchNorm1d", 4, affine=False, track_running_stats=False).on(ROWS),
    layer("GroupNorm", 2, 4).on(IMAGE),
    layer("RMSNorm", 4).on(IMAGE),
    layer("Unfold", 2, padding=1).on(IMAGE),
    layer("Fold", (3, 4), 2).on(LINE),
    layer("Upsample", scale_factor=2, mode="bilinear").on(IMAGE),
    layer("UpsamplingNearest2d", (7, 5)).on(IMAGE),
    layer("UpsamplingBilinear2d", scale_factor=2).on(IMAGE),
    layer("PixelShuffle", 2).on(IMAGE),
    layer("PixelUnshuffle", 2).on(IMAGE),
]
USES = ACTIVATIONS + LOSSES + BASIC + RECURRENT + ATTENTION + SPATIAL
