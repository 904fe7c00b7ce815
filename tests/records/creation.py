import numpy as np

from .schema import DEVICE, DTYPE, EVERY, FLOATS, NUMBERS, Attr, Op, Sample, T
from .shapes import CUBE, EMPTY, FEW, MATRIX, SCALAR, bad, copy, samples

HERE = {"dtype": DTYPE, "device": DEVICE}


def factory(name, reference, calls, errors=(), dtypes=FEW):
    def untyped(*args, dtype, device):
        return reference(*args)

    return Op(name, untyped, [Sample(*call, **HERE) for call in calls], dtypes, errors)


def cast(name, to):
    # Halves between 0 and 2: every dtype holds them, or truncates them alike.
    values = T(2, 3, low=0, shaped=lambda x: np.round(2 * x) / 2)
    return Op(
        f"Tensor.{name}",
        lambda x: x.astype(to),
        [Sample(values)],
        ("float64", "int64"),
        view=True,
        casts=True,
    )


ANY = [(CUBE,), (SCALAR,), (EMPTY,)]
SHAPES = [((2, 3),), ((),), ((0, 2),)]
TRIANGLES = [(3, 4), (4, 3, -1), (2, 2, 5), (0, 3)]

RECORDS = [
    factory(
        "tensor",
        np.array,
        [([[1, 0], [0, 1]],), (1,), ([],), (range(2),)],
        [bad("equal length", [[1], [1, 2]], kind=ValueError)],
        EVERY,
    ),
    factory("zeros", np.zeros, SHAPES, [bad("negative", (2, -1))], EVERY),
    factory("ones", np.ones, SHAPES),
    factory(
        "full",
        np.full,
        [((2, 3), 7), ((), True)],
        [bad("without overflow", (2,), 300, dtype=Attr("int8"))],
        NUMBERS,
    ),
    factory("eye", np.eye, [(3,), (2, 4), (4, 2), (0,)], [bad("greater or equal to 0", -1)], EVERY),
    factory(
        "arange",
        np.arange,
        [(5,), (2, 9, 3), (5, 0, -2), (0,)],
        [bad("nonzero", 0, 1, 0), bad("step sign", 3, 1)],
        NUMBERS,
    ),
    Op(
        "arange",
        lambda *args, **_: np.arange(*args),
        samples((0, 1, 0.3, HERE), (-1.5, 2, HERE)),
        FLOATS,
        variant="fractions",
    ),
    factory(
        "linspace",
        np.linspace,
        [(0, 8, 5), (6, -3, 4), (2, 5, 1), (0, 1, 0)],
        [bad("non-negative", 0, 1, -1)],
        (*FLOATS, "int64", "complex64"),
    ),
    factory(
        "logspace",
        lambda a, b, n, base=10: np.logspace(a, b, n, base=base),
        [(-1, 2, 7), (0, 3, 4, 2)],
        dtypes=FLOATS,
    ),
    factory(
        "tril_indices",
        lambda r, c, k=0: np.argwhere(np.tril(np.ones((r, c)), k)).T,
        TRIANGLES,
        [bad("non-negative", -1, 2)],
        ("int64", "int32"),
    ),
    factory(
        "triu_indices",
        lambda r, c, k=0: np.argwhere(np.triu(np.ones((r, c)), k)).T,
        TRIANGLES,
        dtypes=("int64",),
    ),
    copy("zeros_like", np.zeros_like, ANY),
    copy("ones_like", np.ones_like, ANY),
    copy("full_like", np.full_like, [(MATRIX, 3), (SCALAR, 1)]),
    copy(
        "Tensor.new_zeros", lambda _, size: np.zeros(size), [(MATRIX, (2,)), (MATRIX, {"size": ()})]
    ),
    copy("Tensor.new_ones", lambda _, size: np.ones(size), [(MATRIX, (2, 0))]),
    copy("Tensor.new_full", lambda _, size, value: np.full(size, value), [(SCALAR, (2,), 4)]),
    copy("Tensor.new_tensor", lambda _, data: np.array(data), [(SCALAR, [1, 2])]),
    copy("clone", np.copy, ANY, dtypes=EVERY),
    Op("Tensor.contiguous", np.copy, samples(*ANY), FEW, view=True),
    Op(
        "Tensor.copy_",
        lambda x, src: np.broadcast_to(src, x.shape),
        samples((MATRIX, T(4)), (SCALAR, SCALAR)),
        FEW,
        [bad("must match the size", MATRIX, T(3))],
        call=lambda _, x, src: x.clone().copy_(src),
    ),
    Op(
        "Tensor.fill_",
        np.full_like,
        samples((MATRIX, 2), (MATRIX, SCALAR)),
        FEW,
        [bad("0-dimension", MATRIX, T(1))],
        call=lambda _, x, value: x.clone().fill_(value),
    ),
    Op(
        "Tensor.to",
        lambda x, dtype: x.astype(dtype),
        samples((MATRIX, Attr("float32")), (MATRIX, Attr("bool")), (MATRIX, Attr("complex128"))),
        NUMBERS,
        view=True,
        casts=True,
    ),
    cast("half", "float16"),
    cast("bfloat16", "float32"),
    cast("float", "float32"),
    cast("double", "float64"),
    cast("bool", "bool"),
    cast("byte", "uint8"),
    cast("char", "int8"),
    cast("short", "int16"),
    cast("int", "int32"),
    cast("long", "int64"),
]
