"""Optimizers, clipping and unscaling, on the parameters of GPT-2's blocks."""

from typing import Any

from .. import Maker, Work, case
from ..cases import Tensor

_SIZES: dict[str, Any] = {"small": {"rows": 24, "layers": 1}, "full": {"rows": 768, "layers": 12}}
_ONE_LAYER: dict[str, Any] = _SIZES | {"full": {"rows": 768, "layers": 1}, "dtypes": ["float32"]}


def _parameters(make: Maker, rows: int, layers: int) -> list[Tensor]:
    matrices = [(rows, 2304), (rows, 768), (rows, 768)] + [(rows, 3072)] * (layers > 1)
    shapes = [*matrices, (2304,), (3072,), *[(768,)] * 6] * layers
    params = [make.normal(*shape, requires_grad=True) for shape in shapes]
    for param in params:
        param.grad = make.normal(*param.shape)
    return params


def _step(make: Maker, name: str, rows: int, layers: int, **options: Any) -> Work:
    params = _parameters(make, rows, layers)
    optimizer = getattr(make.torch.optim, name)(params, lr=1e-3, **options)
    optimizer.step()
    written = params + [each for state in optimizer.state.values() for each in state.values()]

    def run() -> list[Tensor]:
        optimizer.step()
        return written

    return Work(run, written + [param.grad for param in params])


@case(**_SIZES, max_launches=3)
def adamw(make: Maker, rows: int, layers: int) -> Work:
    return _step(make, "AdamW", rows, layers)


@case(**_ONE_LAYER, max_launches=1)
def sgd_with_momentum(make: Maker, rows: int, layers: int) -> Work:
    return _step(make, "SGD", rows, layers, momentum=0.9)


@case(**_ONE_LAYER, max_launches=2)
def rmsprop(make: Maker, rows: int, layers: int) -> Work:
    return _step(make, "RMSprop", rows, layers)


@case(**_ONE_LAYER, max_launches=2)
def adagrad(make: Maker, rows: int, layers: int) -> Work:
    return _step(make, "Adagrad", rows, layers)


@case(**_ONE_LAYER, max_launches=2)
def adadelta(make: Maker, rows: int, layers: int) -> Work:
    return _step(make, "Adadelta", rows, layers)


@case(**_SIZES, max_launches=2)
def gradient_norm(make: Maker, rows: int, layers: int) -> Work:
    grads = [param.grad for param in _parameters(make, rows, layers)]
    return Work(lambda: make.torch.nn.utils.get_total_norm(grads), grads)


@case(**_SIZES, max_launches=1)
def clipping(make: Maker, rows: int, layers: int) -> Work:
    params, norm = _parameters(make, rows, layers), make.torch.full((), 1.01, device=make.device)
    grads = [param.grad for param in params]

    def run() -> list[Tensor]:
        make.torch.nn.utils.clip_grads_with_norm_(params, 1.0, norm)
        return grads

    return Work(run, grads)


@case(**_SIZES, dtypes=["float32"], max_launches=3)
def unscaling(make: Maker, rows: int, layers: int) -> Work:
    params = _parameters(make, rows, layers)
    grads, optimizer = [param.grad for param in params], make.torch.optim.SGD(params)
    scaler = make.torch.amp.GradScaler(make.device, init_scale=1.0)
    scaler.scale(params[-1])

    def run() -> list[Tensor]:
        scaler.unscale_(optimizer)
        scaler.update(1.0)
        return grads

    return Work(run, grads)
