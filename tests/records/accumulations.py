import numpy as np
import scipy.integrate

from .reductions import BAD_DIM, with_zeros
from .schema import COMPLEX, EVERY, FLOATS, NUMBERS, REALS, Bad, Op, Sample, T

ALONG = [Sample(T(2, 3, 4), 1), Sample(T(), 0), Sample(T(3, 0), 1), Sample(T(0, 3), -1)]


def running(function):
    return lambda a, dim: function(a, dim) if a.ndim else a


def running_extreme(find):
    def positions(line):
        return [end - find(line[end::-1]) for end in range(len(line))]

    def reference(a, dim):
        if not (a.ndim and a.size):
            return a, np.zeros(a.shape, int)
        indices = np.apply_along_axis(positions, dim, a)
        return np.take_along_axis(a, indices, dim), indices

    return reference


def diff(a, n=1, dim=-1, **ends):
    return np.diff(a, n, dim, **ends)


def integral_record(name):
    def reference(y, x=None, dx=1, dim=-1):
        x = x if x is None or x.ndim == 1 else np.broadcast_to(x, y.shape)
        return getattr(scipy.integrate, name)(y, x, dx=dx, axis=dim)

    samples = [
        Sample(T(2, 4), T(2, 4)),
        Sample(T(2, 4, 3), T(4), dim=1),
        Sample(T(2, 4, 3), T(4, 1), dim=1),
        Sample(T(4, 2), dx=0.5, dim=0),
        Sample(T(3, 1)),
    ]
    errors = [
        Bad(Sample(T(2, 3), T(2)), RuntimeError, "one `x` value for each sample point"),
        Bad(Sample(T(3), T(3), dx=1.0), TypeError, "either x or dx"),
        Bad(Sample(T(3)), RuntimeError, "bool is not supported", "bool"),
    ]
    return Op(name, reference, samples, (*FLOATS, "int64", *COMPLEX), errors, slack=3)


RECORDS = [
    Op("cumsum", running(np.cumsum), [*ALONG, Sample(T(2, 40), 1)], EVERY, [BAD_DIM]),
    Op(
        "cumprod",
        running(np.cumprod),
        [Sample(T(4, 4, shaped=with_zeros), 1), *ALONG],
        EVERY,
        [BAD_DIM],
    ),
    Op("cummax", running_extreme(np.argmax), ALONG, REALS, [BAD_DIM]),
    Op("cummin", running_extreme(np.argmin), ALONG, REALS, [BAD_DIM]),
    Op(
        "diff",
        diff,
        [
            Sample(T(3, 4)),
            Sample(T(3, 2), 2, 0, prepend=T(1, 2), append=T(2, 2)),
            Sample(T(3), 0),
            Sample(T(2, 3), 5),
        ],
        (*NUMBERS, "bool", *COMPLEX),
        [
            Bad(Sample(T()), RuntimeError, "at least one-dimensional"),
            Bad(Sample(T(3), -1), RuntimeError, "order must be non-negative"),
        ],
    ),
    integral_record("trapezoid"),
    integral_record("cumulative_trapezoid"),
]
