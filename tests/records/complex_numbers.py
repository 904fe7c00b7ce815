import numpy as np

from .schema import COMPLEX, WIDE, Bad, Op, Sample, T, binary_samples, unary_samples

PAIRS = binary_samples(numbers=False)
BAD_PARTS = [
    Bad(Sample(T(2), T(2)), RuntimeError, "Float or Double tensors", "int64"),
    Bad(Sample(T(2), np.zeros(2)), RuntimeError, "same dtype"),
]

RECORDS = [
    Op("complex", lambda a, b: a + 1j * b, PAIRS, WIDE, BAD_PARTS),
    Op(
        "polar",
        lambda a, b: a * np.exp(1j * b),
        binary_samples({"low": 0.5}, numbers=False),
        WIDE,
        BAD_PARTS,
    ),
    Op("real", np.real, unary_samples(), ("float32", *COMPLEX), view=True),
    Op(
        "imag",
        np.imag,
        unary_samples(),
        COMPLEX,
        [Bad(Sample(T(2)), RuntimeError, "non-complex dtypes")],
        view=True,
    ),
    Op(
        "view_as_real",
        lambda a: np.stack([a.real, a.imag], -1),
        unary_samples(),
        COMPLEX,
        [Bad(Sample(T(2)), RuntimeError, "only supported for complex")],
        view=True,
    ),
    Op(
        "view_as_complex",
        lambda a: a[..., 0] + 1j * a[..., 1],
        [Sample(T(3, 2)), Sample(T(2))],
        WIDE,
        [Bad(Sample(T(2, 3)), RuntimeError, "last dimension of size 2")],
        call=lambda lib, a: lib.view_as_complex(a.contiguous()),
        view=True,
    ),
    Op("conj", np.conj, unary_samples(), ("float32", *COMPLEX), view=True),
    Op("resolve_conj", np.copy, [Sample(T(3))], COMPLEX, view=True),
    Op("abs", np.abs, unary_samples(), COMPLEX, call=lambda lib, a: lib.abs(a), variant="complex"),
    Op("angle", np.angle, unary_samples(), WIDE + COMPLEX),
    Op("sgn", np.sign, unary_samples(), WIDE + COMPLEX),
]
