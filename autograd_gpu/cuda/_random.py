"""The default random generators of the GPUs."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.devices import Device, DeviceLike
from .._core.tensor import Tensor
from .._ops.random.generator import Generator, default_generator, seed_gpus
from ._devices import device_count, index_of


def _generator(device: DeviceLike | None) -> Generator:
    return default_generator(Device("cuda", index_of(device)))


def manual_seed(seed: int) -> None:
    """Seed the current GPU. Without one this does nothing."""
    if device_count():
        _generator(None).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seed every GPU."""
    seed_gpus(seed)


def initial_seed() -> int:
    """The seed of the current GPU."""
    return _generator(None).initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The state of a GPU's default generator."""
    return _generator(device).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Restore a GPU's default generator."""
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """``get_rng_state`` of every GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """``set_rng_state`` for every GPU."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
