"""The state of random number generation: a seed and an offset, in the memory of each device."""

from __future__ import annotations

import os
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..._backends.cpu import random as on_cpu
from ..._backends.cuda import random as on_cuda
from ..._backends.types import Shape
from ..._core import devices
from ..._core.crossing import lend_here
from ..._core.devices import CPU, Device, DeviceLike
from ..._core.dtypes import DType, int64, uint8
from ..._core.modes import switched
from ..._core.state import local
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor
from ..tensors.copies import copy_
from ..tensors.creation import constant, tensor

__all__ = ["Generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

_Result = TypeVar("_Result")
_draw = primitive(cuda=on_cuda.draw, writes=("state",))(on_cpu.draw)
_restore_on_gpu = gpu_primitive("set_rng_state", writes=("state",))(on_cuda.restore)
# Every generator, and the last seed that it was given: known without waiting for a GPU.
given_seeds: weakref.WeakKeyDictionary[Generator, int | None] = weakref.WeakKeyDictionary()


def _in_turn(state: Tensor) -> Tensor:
    """For a use of it other than a draw, which sees to that itself."""
    if state._device is not CPU:
        on_cuda.take_turn(state._array)
    return state


class Generator:
    """A stream of random numbers on one device. A seed gives the same numbers on every device."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = devices.resolve(device)
        self._lock = threading.RLock()
        given_seeds[self] = None
        with switched(inference=False, interceptors=()):
            self._state = _in_turn(self._words(67280421310721))

    def _words(self, seed: int) -> Tensor:
        return constant(np.array([seed, 0], np.uint64).view(np.int64), self.device)

    def manual_seed(self, seed: int) -> Generator:
        """Restart from ``seed``."""
        seed = int(seed)
        if not -(2**63) <= seed < 2**64:
            raise RuntimeError(f"manual_seed: Overflow: the seed {seed} does not fit in 64 bits")
        given_seeds[self] = seed
        self._restore(self._words(seed % 2**64))
        return self

    def seed(self) -> int:
        """Restart from an unpredictable seed, and return it."""
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which this stream started."""
        return int(self._read().tolist()[0]) % 2**64

    def get_state(self) -> Tensor:
        """The state, as bytes on the CPU."""
        return self._read().to(CPU, copy=True).view(uint8)

    def set_state(self, new_state: Tensor) -> Generator:
        """Continue from a state that ``get_state`` returned."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not uint8:
            raise TypeError("RNG state must be a uint8 tensor from get_state()")
        if new_state.shape != (self._state.nbytes,):
            raise RuntimeError(
                f"RNG state must have {self._state.nbytes} bytes, got shape {list(new_state.shape)}"
            )
        self._restore(new_state.clone().view(int64))
        return self

    def clone_state(self) -> Generator:
        """A new generator that continues from the same state."""
        twin = Generator(self.device)
        lend_here(self._state)
        twin._restore(_in_turn(self._state))
        return twin

    def _read(self) -> Tensor:
        return through_hooks(self, _in_turn(self._state), draws=False)

    def _snapshot(self) -> Tensor:
        """A copy of the state on its own device, made without waiting for a GPU."""
        return _in_turn(self._state).clone()

    def _restore(self, state: Tensor) -> None:
        if not any(hook.repeats for hook in local.state.draw_hooks):  # once was enough
            with self._lock:
                lend_here(self._state)
                if self.device is CPU:
                    copy_(self._state, state)
                else:
                    _restore_on_gpu(self._state, state.to(self.device, non_blocking=True))

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (self.device,), self.get_state().tolist()

    def __setstate__(self, state: list[int]) -> None:
        self.set_state(tensor(state, dtype=uint8))


class _Defaults:
    """The default generator of each device, made when it is first needed."""

    def __init__(self) -> None:
        self.seed = secrets.randbits(63)
        self.cuda_seed = self.seed
        self.generators: dict[Device, Generator] = {}
        self.lock = threading.RLock()

    def forget_gpus(self) -> None:
        """The child of a fork cannot use its parent's GPUs, not even to seed or to free."""
        self.lock, self._inherited = threading.RLock(), self.generators
        self.generators = {key: each for key, each in self._inherited.items() if key is CPU}


def _renew_locks() -> None:
    """The child of a fork lacks the threads that were drawing."""
    for generator in given_seeds:
        generator._lock = threading.RLock()


_defaults = _Defaults()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_defaults.forget_gpus)
    os.register_at_fork(after_in_child=_renew_locks)


def default_generator(device: Device) -> Generator:
    with _defaults.lock:
        if device not in _defaults.generators:
            with switched(interceptors=(), draw_hooks=()):  # part of no computation
                start = _defaults.seed if device is CPU else _defaults.cuda_seed
                _defaults.generators[device] = Generator(device).manual_seed(start)
        return _defaults.generators[device]


def active_generators() -> list[Generator]:
    with _defaults.lock:
        return list(_defaults.generators.values())


def draw(
    name: str,
    distribution: str,
    shape: Shape,
    dtype: DType,
    device: Device,
    generator: Generator | None,
    p: float = 0.0,
) -> Tensor:
    """Draw for the op ``name``. ``_backends.cpu.random.draw`` lists the distributions."""
    return with_state(name, device, generator, lambda at: _draw(at, shape, dtype, distribution, p))


def draw_seed(state: Tensor) -> Tensor:
    """For a kernel that makes its own random numbers, and again in backward."""
    return _draw(state, (1,), int64, "integer", 2**63 - 1)


def with_state(
    name: str, device: Device, generator: Generator | None, use: Callable[[Tensor], _Result]
) -> _Result:
    """Call a primitive that draws for itself, with the state of ``generator`` or of the default."""
    if generator is None:
        generator = default_generator(device)
    elif generator.device is device:
        lend_here(generator._state)
    else:
        raise RuntimeError(
            f"{name}: Expected a generator on {device} but found one on {generator.device}"
        )
    with generator._lock:
        return use(through_hooks(generator, generator._state, draws=True))


def through_hooks(generator: Generator, state: Tensor, draws: bool) -> Tensor:
    for hook in local.state.draw_hooks:
        state = hook(generator, _in_turn(state), draws)
    return state


def seed_gpus(seed: int) -> None:
    with _defaults.lock:
        _defaults.cuda_seed = seed
    # Without that lock, which a hook within a draw takes while it holds the generator's.
    for generator in active_generators():
        if generator.device is not CPU:
            generator.manual_seed(seed)


def manual_seed(seed: int) -> Generator:
    """Seed the default generators of all devices, and return the CPU's."""
    generator = default_generator(CPU).manual_seed(seed)
    seed_gpus(seed)
    return generator


def seed() -> int:
    """Seed all devices unpredictably, and return the seed."""
    return manual_seed(secrets.randbits(63)).initial_seed()


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return default_generator(CPU).initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return default_generator(CPU).get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore the CPU's default generator."""
    default_generator(CPU).set_state(new_state)
