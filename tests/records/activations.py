import numpy as np
from scipy.special import expit, ndtr

from .schema import FLOATS, NUMBERS, WIDE, Bad, Op, Sample, T, unary_samples

BROAD = {"low": -8, "high": 8}
NEEDS_FLOATS = Bad(Sample(T(2)), NotImplementedError, "not implemented", "int64")


def _activation(name, reference, *settings, dtypes=FLOATS, errors=(NEEDS_FLOATS,)):
    samples = unary_samples(**BROAD) + [Sample(T(3, 8, **BROAD), **each) for each in settings]
    return Op(f"nn.functional.{name}", reference, samples, dtypes, errors)


def _gelu(x, approximate="none"):
    if approximate == "none":
        return x * ndtr(x)
    return x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def _elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def _hardsigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


def _softplus(x, beta=1, threshold=20):
    return np.where(beta * x > threshold, x, np.log(1 + np.exp(beta * x)) / beta)


def _prelu(x, weight):
    slopes = weight.item() if weight.size == 1 else weight.reshape(-1, *[1] * (x.ndim - 2))
    return np.where(x > 0, x, slopes * x)


def _glu(x, dim=-1):
    value, gate = np.split(x, 2, dim)
    return value * expit(gate)


RECORDS = [
    _activation("relu", lambda x: x * (x > 0), dtypes=NUMBERS, errors=()),
    _activation(
        "leaky_relu",
        lambda x, negative_slope=0.01: np.where(x > 0, x, negative_slope * x),
        {"negative_slope": -0.5},
    ),
    _activation("relu6", lambda x: np.clip(x, 0, 6), dtypes=(*WIDE, "uint8"), errors=()),
    _activation(
        "hardtanh",
        lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
        {"min_val": -2, "max_val": 3},
        dtypes=(*FLOATS, "int64"),
        errors=[
            Bad(Sample(T(2), 1, 0), ValueError, "cannot be greater than max_val"),
            Bad(Sample(T(2)), RuntimeError, "unsigned type", "uint8"),
        ],
    ),
    _activation("hardsigmoid", _hardsigmoid, dtypes=FLOATS[1:]),
    # PyTorch's gradient uses a sixth that is rounded to float32.
    Op(
        "nn.functional.hardsigmoid",
        _hardsigmoid,
        unary_samples(**BROAD),
        ("float64",),
        variant="double",
        slack=40,
    ),
    _activation("hardswish", lambda x: x * _hardsigmoid(x)),
    _activation("elu", _elu, {"alpha": 0.5}),
    _activation("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772), dtypes=WIDE),
    _activation(
        "celu",
        lambda x, alpha=1.0: alpha * _elu(x / alpha),
        {"alpha": 2.0},
        dtypes=WIDE,
        errors=[Bad(Sample(T(2), 0), RuntimeError, "alpha cannot be 0")],
    ),
    _activation("softplus", _softplus, {"beta": 2, "threshold": 3}),
    _activation("logsigmoid", lambda x: np.log(expit(x))),
    _activation("mish", lambda x: x * np.tanh(_softplus(x))),
    _activation("softsign", lambda x: x / (1 + abs(x)), errors=()),
    _activation("silu", lambda x: x * expit(x)),
    _activation(
        "gelu",
        _gelu,
        {"approximate": "tanh"},
        errors=[
            NEEDS_FLOATS,
            Bad(Sample(T(2), approximate="cubic"), RuntimeError, "either none or tanh"),
        ],
    ),
    Op(
        "nn.functional.prelu",
        _prelu,
        [
            Sample(T(2, 3, 4), T(3)),
            Sample(T(2, 3), T(3)),
            Sample(T(5), T(1)),
            Sample(T(), T()),
            Sample(T(0, 3), T(3)),
        ],
        errors=[Bad(Sample(T(2, 3), T(2)), RuntimeError, "Mismatch of parameter numbers")],
    ),
    Op(
        "nn.functional.glu",
        _glu,
        [Sample(T(3, 8)), Sample(T(4, 3), 0), Sample(T(0, 2))],
        errors=[
            Bad(Sample(T(2, 3)), RuntimeError, "Halving dimension must be even"),
            Bad(Sample(T()), RuntimeError, "does not support scalars"),
        ],
    ),
]
