"""The workloads in JAX, with the same weights and data, each step one call of ``jax.jit``."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .workloads import Step, sample_data

Shape = tuple[int, ...]


def _linear_shapes(*sizes: int) -> list[Shape]:
    return [shape for before, after in pairwise(sizes) for shape in ((after, before), (after,))]


def _linear(x: Any, weights: Any) -> Any:
    return x @ next(weights).T + next(weights)


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def _normalize(x: Any, axes: int | Shape) -> Any:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def _training(shapes: Sequence[Shape], objective: Callable[..., Any], *data: Any) -> Step:
    """PyTorch's AdamW. ``objective`` takes an iterator over the weights, and ``data``."""
    rng = np.random.default_rng(0)
    weights = [jnp.asarray(rng.normal(0, 0.05, shape), jnp.float32) for shape in shapes]
    means, squares = ([jnp.zeros_like(each) for each in weights] for _ in range(2))
    state, data = (weights, means, squares, jnp.zeros(())), tuple(map(jnp.asarray, data))

    def update(state: Any, *data: Any) -> Any:
        weights, means, squares, count = state
        loss, grads = jax.value_and_grad(lambda each: objective(iter(each), *data))(weights)
        count += 1
        means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
        squares = jax.tree.map(lambda square, grad: 0.999 * square + 1e-3 * grad**2, squares, grads)

        def moved(weight: Any, mean: Any, square: Any) -> Any:
            scale = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
            return weight * (1 - 1e-4 * 1e-2) - 1e-4 / (1 - 0.9**count) * mean / scale

        return (jax.tree.map(moved, weights, means, squares), means, squares, count), loss

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> Any:
        nonlocal state
        state, loss = compiled(state, *data)
        return loss

    return step


def chain() -> Step:
    def objective(x: Any, weight: Any) -> Any:
        for _ in range(250):
            x = jnp.sin(jnp.tanh(x * weight + 0.1))
        return x.sum()

    start, weight = jnp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (2, 16)), jnp.float32)
    compiled = jax.jit(jax.value_and_grad(objective, argnums=(0, 1)))
    return lambda: compiled(start, weight)[0]


def mlp() -> Step:
    def objective(weights: Any, x: Any, labels: Any) -> Any:
        for _ in range(2):
            x = jax.nn.relu(_linear(x, weights))
        return _cross_entropy(_linear(x, weights), labels)

    data = sample_data(64, 784), sample_data(64, classes=10)
    return _training(_linear_shapes(784, 256, 128, 10), objective, *data)


def cnn() -> Step:
    """Channels last, which XLA prefers on the CPU. It keeps no running statistics."""

    def objective(weights: Any, x: Any, labels: Any) -> Any:
        window, layouts = (1, 2, 2, 1), ("NHWC", "OIHW", "NHWC")
        for _ in range(3):
            x = jax.lax.conv_general_dilated(x, next(weights), (1, 1), "SAME", None, None, layouts)
            x = jax.nn.relu(_normalize(x, (0, 1, 2)) * next(weights) + next(weights))
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        return _cross_entropy(_linear(x.transpose(0, 3, 1, 2).reshape(32, -1), weights), labels)

    stages = pairwise((3, 16, 32, 64))
    shapes = [each for was, now in stages for each in ((now, was, 3, 3), (now,), (now,))]
    data = sample_data(32, 3, 32, 32).transpose(0, 2, 3, 1), sample_data(32, classes=10)
    return _training([*shapes, *_linear_shapes(1024, 10)], objective, *data)


def gpt() -> Step:
    def objective(weights: Any, windows: Any) -> Any:
        def norm(x: Any) -> Any:
            return _normalize(x, -1) * next(weights) + next(weights)

        tokens = next(weights)
        x = tokens[windows[:, :-1]] + next(weights)
        for _ in range(4):
            query, key, value = jnp.unstack(
                _linear(norm(x), weights).reshape(12, 64, 3, 4, 32), axis=2
            )
            mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
            x += _linear(mixed.reshape(x.shape), weights)
            x += _linear(jax.nn.gelu(_linear(norm(x), weights), approximate=False), weights)
        return _cross_entropy(norm(x) @ tokens.T, windows[:, 1:])

    norm: list[Shape] = [(128,), (128,)]
    attention = [*norm, *_linear_shapes(128, 384), *_linear_shapes(128, 128)]
    block = [*attention, *norm, *_linear_shapes(128, 512, 128)]
    shapes = [(96, 128), (64, 128), *block * 4, *norm]
    return _training(shapes, objective, sample_data(12, 65, classes=96))


def pinn() -> Step:
    def objective(weights: Any, points: Any) -> Any:
        layers = list(weights)

        def total(x: Any) -> Any:
            weights = iter(layers)
            for _ in range(3):
                x = jnp.tanh(_linear(x, weights))
            return _linear(x, weights).sum()

        slopes, pull_back = jax.vjp(jax.grad(total), points)
        xx, yy = (pull_back(jnp.zeros_like(slopes).at[:, i].set(1))[0][:, i] for i in (0, 1))
        return jnp.square(xx + yy - jnp.sin(points[:, 0])).mean()

    return _training(_linear_shapes(2, 64, 64, 64, 1), objective, sample_data(1024, 2))


def lstm() -> Step:
    def objective(weights: Any, inputs: Any) -> Any:
        layer, sigmoid = list(weights), jax.nn.sigmoid
        hidden = cell = jnp.zeros((16, 128))
        for x in inputs:
            gates = _linear(jnp.concatenate([x, hidden], 1), iter(layer))
            admit, keep, candidate, emit = jnp.split(gates, 4, 1)
            cell = sigmoid(keep) * cell + sigmoid(admit) * jnp.tanh(candidate)
            hidden = sigmoid(emit) * jnp.tanh(cell)
        return jnp.square(hidden).mean()

    return _training(_linear_shapes(256, 512), objective, sample_data(32, 16, 128))


WORKLOADS = {each.__name__: each for each in (chain, mlp, gpt, cnn, pinn, lstm)}
