import numpy as np

from .schema import Bad, Op, Sample, T


def affine(x, weight, bias):
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def by_channel(x, weight, bias):
    return np.moveaxis(affine(np.moveaxis(x, 1, -1), weight, bias), -1, 1)


def standardized(x, axes, eps):
    if not x.size:
        return x
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return affine(standardized(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def rms_norm(x, shape, weight=None, eps=0):
    squares = (x * x).mean(tuple(range(-len(shape), 0)), keepdims=True)
    return affine(x / np.sqrt(squares + eps), weight, None)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    parts = [standardized(part, tuple(range(1, x.ndim)), eps) for part in np.split(x, groups, 1)]
    return by_channel(np.concatenate(parts, 1), weight, bias)


def by_statistics(axes_of):
    def reference(x, mean, var, weight=None, bias=None, own=False, momentum=0.1, eps=1e-5):
        if own:
            return by_channel(standardized(x, axes_of(x), eps), weight, bias)
        rstd = 1 / np.sqrt(var + eps)
        return by_channel(by_channel(x, rstd, -mean * rstd), weight, bias)

    return reference


def with_batch(x):
    return (0, *range(2, x.ndim))


def without_batch(x):
    return tuple(range(2, x.ndim))


def on_copied_statistics(name, returns_them=False):
    def call(lib, x, mean, var, *args, **kwargs):
        running = [None if each is None else each.clone() for each in (mean, var)]
        result = getattr(lib.nn.functional, name)(x, *running, *args, **kwargs)
        return running if returns_them else result

    return call


def running_statistics(name, axes_of):
    def reference(x, mean, var, weight, bias, own, momentum=0.1):
        if not own:
            return mean, var
        pairs = (mean, x.mean(axes_of(x))), (var, x.var(axes_of(x), ddof=1))
        return [(1 - momentum) * old + momentum * new.reshape(-1, 3).mean(0) for old, new in pairs]

    samples = [
        Sample(T(*shape, grad=False), MEAN, VAR, None, None, *options)
        for shape, options in [
            ((2, 3, 2, 4), [True]),
            ((1, 3, 5), [True, 0.7]),
            ((2, 3, 2), [False]),
        ]
    ]
    call = on_copied_statistics(name, returns_them=True)
    return Op(f"nn.functional.{name}", reference, samples, variant="running", call=call)


MEAN, VAR = T(3, grad=False), T(3, low=0.5, grad=False)

RECORDS = [
    Op(
        "nn.functional.layer_norm",
        layer_norm,
        [
            Sample(T(3, 8), (8,), T(8), T(8)),
            Sample(T(2, 2, 3, 5), (3, 5), T(3, 5), eps=0.5),
            Sample(T(5), [5], None, T(5)),
            Sample(T(70, 3), (3,), T(3)),
            Sample(T(2, 1), (1,), eps=1.0),
            Sample(T(0, 4), (4,), T(4), T(4)),
            Sample(T(2, 0), (0,), T(0), T(0)),
        ],
        errors=[
            Bad(Sample(T(2, 3), (2,)), RuntimeError, "Given normalized_shape=[2]"),
            Bad(Sample(T(2, 3), ()), RuntimeError, "normalized_shape"),
            Bad(Sample(T(2, 3), (3,), T(1, 3)), RuntimeError, "Expected weight to be of same"),
            Bad(Sample(T(2, 3), (3,), None, T(2)), RuntimeError, "Expected bias to be of same"),
            Bad(Sample(T(2, 3), (3,), np.ones(3)), RuntimeError, "same dtype"),
            Bad(Sample(T(2, 3), (3,)), NotImplementedError, "not implemented", "int64"),
        ],
    ),
    Op(
        "nn.functional.rms_norm",
        rms_norm,
        [Sample(T(3, 8), (8,), T(8)), Sample(T(2, 3, 5), (3, 5), eps=0.5), Sample(T(0, 4), (4,))],
        errors=[Bad(Sample(T(2, 3), (2,)), RuntimeError, "Given normalized_shape=[2]")],
    ),
    Op(
        "nn.functional.batch_norm",
        by_statistics(with_batch),
        [
            Sample(T(2, 3, 2, 4), MEAN, VAR, T(3), T(3), True),
            Sample(T(2, 3, 5), MEAN, VAR, T(3), T(3)),
            Sample(T(35, 3), None, None, None, T(3), True, eps=0.5),
            Sample(T(1, 3, 2, 1, 2), MEAN, VAR, T(3), None, True, momentum=0.7),
            Sample(T(1, 3), MEAN, VAR, eps=0.1),
            Sample(T(0, 3, 2), MEAN, VAR, T(3), T(3), True),
        ],
        errors=[
            Bad(Sample(T(1, 3), MEAN, VAR, training=True), ValueError, "more than 1 value"),
            Bad(Sample(T(2, 3), None, None), RuntimeError, "must be defined in evaluation mode"),
            Bad(Sample(T(2, 3), MEAN, None, training=True), ValueError, "both be None"),
            Bad(Sample(T(2, 4), MEAN, VAR), RuntimeError, "should contain 4 elements"),
            Bad(Sample(T(2, 3), MEAN, VAR, np.ones(3)), RuntimeError, "same dtype"),
            Bad(Sample(T(2, 3), MEAN, VAR, eps=-1.0), ValueError, "eps must be"),
        ],
        call=on_copied_statistics("batch_norm"),
    ),
    Op(
        "nn.functional.instance_norm",
        by_statistics(without_batch),
        [
            Sample(T(2, 3, 2, 4), MEAN, VAR, T(3), T(3), True, 0.3),
            Sample(T(2, 3, 5), None, None, None, None, True, eps=0.5),
            Sample(T(2, 3, 5), MEAN, VAR, T(3), T(3), False),
        ],
        errors=[Bad(Sample(T(2, 3, 1), None, None), ValueError, "more than 1 spatial element")],
        call=on_copied_statistics("instance_norm"),
    ),
    running_statistics("batch_norm", with_batch),
    running_statistics("instance_norm", without_batch),
    Op(
        "nn.functional.group_norm",
        group_norm,
        [
            Sample(T(2, 4, 2, 2), 2, T(4), T(4)),
            Sample(T(2, 6), 1, None, T(6), 0.5),
            Sample(T(0, 4, 3), 4, T(4)),
        ],
        errors=[
            Bad(Sample(T(2, 4, 3), 3), RuntimeError, "divisible"),
            Bad(Sample(T(4), 2), RuntimeError, "at least 2 dimensions"),
        ],
    ),
]
