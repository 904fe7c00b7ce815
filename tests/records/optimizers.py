"""The optimizers' updates. Each record takes one step for each row of its gradients."""

import numpy as np

from records.schema import Op, Sample, T


def stepping(name):
    def call(lib, start, grads, **options):
        param = start.clone()
        optimizer = getattr(lib.optim, name)([param], lr=0.25, **options)
        for grad in grads:
            param.grad = grad.clone()
            optimizer.step()
        return param

    return call


def sgd(param, grads, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    velocity = None
    for grad in grads:
        grad = grad + weight_decay * param
        velocity = grad if velocity is None else momentum * velocity + (1 - dampening) * grad
        param = param - 0.25 * (grad + momentum * velocity if nesterov else velocity)
    return param


def adam(
    param,
    grads,
    betas,
    eps,
    weight_decay=0,
    amsgrad=False,
    maximize=False,
    decoupled_weight_decay=False,
):
    mean = square = largest = 0
    for step, grad in enumerate(-grads if maximize else grads, 1):
        if decoupled_weight_decay:
            param = param * (1 - 0.25 * weight_decay)
        else:
            grad = grad + weight_decay * param
        mean = betas[0] * mean + (1 - betas[0]) * grad
        square = betas[1] * square + (1 - betas[1]) * grad**2
        largest = np.maximum(largest, square)
        spread = np.sqrt((largest if amsgrad else square) / (1 - betas[1] ** step))
        param = param - 0.25 * mean / (1 - betas[0] ** step) / (spread + eps)
    return param


def rmsprop(param, grads, alpha, eps, momentum=0, centered=False):
    mean = square = velocity = 0
    for grad in grads:
        mean = alpha * mean + (1 - alpha) * grad
        square = alpha * square + (1 - alpha) * grad**2
        velocity = momentum * velocity + grad / (np.sqrt(square - centered * mean**2) + eps)
        param = param - 0.25 * velocity
    return param


def adagrad(param, grads, eps, lr_decay=0, initial_accumulator_value=0):
    totals = initial_accumulator_value + np.cumsum(grads**2, 0)
    for step, (grad, total) in enumerate(zip(grads, totals, strict=True)):
        param = param - 0.25 / (1 + step * lr_decay) * grad / (np.sqrt(total) + eps)
    return param


def adadelta(param, grads, eps, rho=0.9, weight_decay=0):
    of_grads = of_steps = 0
    for grad in grads:
        grad = grad + weight_decay * param
        of_grads = rho * of_grads + (1 - rho) * grad**2
        step = grad * np.sqrt((of_steps + eps) / (of_grads + eps))
        of_steps = rho * of_steps + (1 - rho) * step**2
        param = param - 0.25 * step
    return param


def record(name, reference, always, *variants):
    cases = [((3, 4), options) for options in variants] + [((), {}), ((0, 2), {})]
    samples = [
        Sample(T(*shape, grad=False), T(3, *shape, grad=False), **always, **options)
        for shape, options in cases
    ]
    return Op(f"optim.{name}", reference, samples, call=stepping(name), slack=2)


RECORDS = [
    record(
        "SGD",
        sgd,
        {},
        {"momentum": 0.5, "dampening": 0.25, "weight_decay": 0.1},
        {"momentum": 0.5, "nesterov": True},
    ),
    record(
        "Adam",
        adam,
        {"betas": (0.75, 0.5), "eps": 0.1},
        {"weight_decay": 0.1, "amsgrad": True},
        {"weight_decay": 0.5, "decoupled_weight_decay": True, "maximize": True},
    ),
    record("RMSprop", rmsprop, {"alpha": 0.75, "eps": 0.1}, {"momentum": 0.5, "centered": True}),
    record("Adadelta", adadelta, {"eps": 0.1}, {"rho": 0.5, "weight_decay": 0.1}),
    record("Adagrad", adagrad, {"eps": 0.1}, {"lr_decay": 0.5, "initial_accumulator_value": 1.0}),
]
