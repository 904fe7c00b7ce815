"""Attention, embedding and dropout, as far as they have a fixed answer."""

import numpy as np

from .schema import WIDE, Bad, Op, Sample, T

IDS = np.array([[3, 0, 3], [1, 3, 4]])
QKV = T(2, 3, 4), T(2, 5, 4), T(2, 5, 2)
VISIBLE = np.tri(3, 5, -1, bool)  # the first query sees nothing


def _attention(q, k, v, attn_mask=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (each.repeat(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if is_causal else scores
    mask = np.asarray(attn_mask)
    weights = np.exp(scores) * (mask if mask.dtype == bool else np.exp(mask))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def _dropout(name, *shape):
    return Op(
        f"nn.functional.{name}",
        lambda x, p, training=True: x * (1 - p * training),
        [Sample(T(*shape), 1), Sample(T(*shape), 0), Sample(T(*shape), 0.5, training=False)],
        WIDE,
        [Bad(Sample(T(*shape), 1.5), ValueError, "has to be between 0 and 1")],
        view=True,
    )


RECORDS = [
    Op(
        "nn.functional.scaled_dot_product_attention",
        _attention,
        [
            Sample(*QKV, is_causal=True),
            Sample(*QKV, scale=0.25),
            # PyTorch takes both kinds of mask only in four dimensions, with heads of one size.
            Sample(
                T(1, 2, 3, 2), T(1, 2, 5, 2), T(1, 2, 5, 2), ~np.eye(3, 5, 0, bool), is_causal=True
            ),
            Sample(*QKV, VISIBLE),
            Sample(*QKV, T(3, 5)),
            Sample(T(4, 3, 4), *QKV[1:], enable_gqa=True),
            Sample(T(2, 0, 4), *QKV[1:]),
            Sample(T(3, 4), T(5, 4), T(5, 2), scale=-0.5),
            Sample(T(2, 1, 1, 3, 4), T(2, 1, 5, 4), T(2, 5, 2), T(2, 1, 1, 1, 5)),
            Sample(T(1, 6, 3, 2), T(1, 2, 5, 2), T(1, 3, 5, 2), enable_gqa=True),
        ],
        errors=[
            Bad(Sample(T(2, 3, 3), *QKV[1:]), RuntimeError, "expected query (..., L, E)"),
            Bad(Sample(*QKV, np.zeros((3, 5))), RuntimeError, "Expected attn_mask dtype"),
            Bad(Sample(*QKV, T(4, 2, 3, 5)), RuntimeError, "does not broadcast"),
            Bad(Sample(*QKV, dropout_p=2), RuntimeError, "between 0 and 1"),
            Bad(Sample(T(3, 3, 4), *QKV[1:], enable_gqa=True), RuntimeError, "must divide"),
        ],
        slack=2,
    ),
    Op(
        "nn.functional.embedding",
        lambda ids, weight, padding_idx=None: weight[ids],
        [
            Sample(IDS, T(5, 8)),
            Sample(IDS.astype(np.int32), T(5, 3), padding_idx=-3),
            Sample(np.array(1), T(5, 3)),
            Sample(IDS[:0], T(5, 3)),
        ],
        errors=[
            Bad(Sample(IDS, T(4, 3)), IndexError, "index out of range"),
            Bad(Sample(-IDS, T(5, 3)), IndexError, "index out of range"),
            Bad(Sample(IDS, T(5)), RuntimeError, "must be 2-D"),
            Bad(Sample(IDS, T(5, 3), 5), AssertionError, "within num_embeddings"),
            Bad(Sample(T(2), T(5, 3)), RuntimeError, "int32 or int64"),
        ],
    ),
    _dropout("dropout", 3, 8),
    _dropout("dropout1d", 2, 3, 2),
    _dropout("dropout2d", 2, 3, 2, 2),
    _dropout("dropout3d", 2, 3, 2, 1, 2),
]
