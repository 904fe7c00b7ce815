"""Random subscripts, for comparing indexing with another library's."""

import numpy as np


def random_key(rng, shape):
    """A valid key for ``shape``: a tuple of ints, slices, None, bools, an ellipsis and arrays."""
    count, key, dim = int(rng.integers(1, 4)), [], 0
    has_mask = has_ellipsis = False
    while dim < len(shape) and rng.random() > 0.1:
        size, kind = (
            shape[dim],
            rng.choice(
                ["int", "slice", "none", "rest", "array", "list", "mask", "true"],
                p=np.array([3, 4, 2, 2, 4, 1, 3, 1]) / 20,
            ),
        )
        if kind in ("none", "true"):
            key.append(None if kind == "none" else True)
            continue
        used = 1
        if kind == "rest" and not has_ellipsis:
            used, has_ellipsis = int(rng.integers(len(shape) - dim + 1)), True
            key.append(...)
        elif kind == "mask" and not has_mask:
            used, has_mask = int(rng.integers(1, len(shape) - dim + 1)), True
            key.append(_mask(rng, shape[dim : dim + used], count))
        elif kind == "int" and size:
            key.append(int(rng.integers(-size, size)))
        elif kind == "list" and size:
            key.append(rng.integers(-size, size, count).tolist())
        elif kind == "array" and size:
            sizes = [(count,), (1,), (2, 1), (2, count), (0, 1, 1)][
                rng.choice(5, p=[0.4, 0.15, 0.2, 0.2, 0.05])
            ]
            key.append(rng.integers(-size, size, sizes))
        else:
            start, stop = (None if rng.random() < 0.6 else int(rng.integers(-5, 6)) for _ in "ab")
            key.append(slice(start, stop, int(rng.integers(1, 3))))
        dim += used
    return (
        (*key, *[slice(None)] * (len(shape) - dim) * has_ellipsis)
        if _fits(key, count)
        else random_key(rng, shape)
    )


def _mask(rng, shape, count):
    return (rng.permutation(int(np.prod(shape))) < count).reshape(shape)


def _fits(key, count):
    masks = [item for item in key if isinstance(item, np.ndarray) and item.dtype == bool]
    return all(mask.sum() in (1, count) for mask in masks)


def random_cases(seed, count):
    """Shapes, each with a key."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = tuple(rng.choice(5, rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist())
        yield shape, random_key(rng, shape)


def with_tensors(lib, key, device="cpu"):
    return tuple(
        lib.from_numpy(each).to(device) if isinstance(each, np.ndarray) else each for each in key
    )
