"""What a recomputation needs in order to repeat its forward: random numbers, autocast, streams.

Random numbers repeat without rewinding a generator, which other threads may be using: the forward
keeps a copy of the state before each draw, and the recomputation draws from those copies. Each
generator's are replayed apart, so that a use of one in only one run does not shift the others.
"""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from ..._backends.cuda import runtime, streams
from ..._core.modes import switched
from ..._core.origin import RECOMPUTATION
from ..._core.primitive import Compute, Primitive
from ..._core.record import recorded_phase
from ..._core.state import local
from ..._core.tensor import Tensor
from ..._ops.random.generator import Generator, active_generators, given_seeds

_Result = TypeVar("_Result")
_AUTOCAST = "autocast_cpu", "autocast_cuda", "autocast_cpu_dtype", "autocast_cuda_dtype"


class RegionInterceptor:
    """An interceptor that belongs to one run of one region. As a ``with`` block it is active."""

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        raise NotImplementedError

    def __enter__(self) -> None:
        local.state = local.state.replace(interceptors=(*local.state.interceptors, self))

    def __exit__(self, *exception: object) -> None:
        others = tuple(each for each in local.state.interceptors if each is not self)
        local.state = local.state.replace(interceptors=others)


class _Use(NamedTuple):
    generator: Generator
    seed: int | None
    state: Tensor
    draws: bool  # or only reads the state


class Draws:
    """Keeps the state before each use of a generator in its ``recording()`` block."""

    repeats = False

    def __init__(self) -> None:
        self.uses: list[_Use] = []
        self.is_complete = False  # backward may start inside the forward

    def __call__(self, generator: Generator, state: Tensor, draws: bool) -> Tensor:
        self.uses.append(_Use(generator, given_seeds.get(generator), state.clone(), draws))
        return state

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with switched(draw_hooks=(*local.state.draw_hooks, self)):
            yield
        self.is_complete = True


class _Repeat:
    repeats = True

    def __init__(self, draws: Draws) -> None:
        self._is_complete = draws.is_complete
        self._uses: dict[Generator, list[_Use]] = {}
        for use in draws.uses:
            self._uses.setdefault(use.generator, []).append(use)
        self._originals: dict[Generator, Generator] = {}
        self._left: dict[Generator, collections.deque[_Use]] = {}
        self._defaults, self._taken = active_generators(), set[Generator]()
        # The others, in the order of their first use: by device, and by device and seed.
        self._private = collections.defaultdict[Hashable, collections.deque[Generator]](
            collections.deque
        )
        for each, (first, *_) in self._uses.items():
            if each not in self._defaults:
                self._private[each.device].append(each)
                self._private[each.device, first.seed].append(each)

    def _original(self, generator: Generator) -> Generator:
        """The forward's generator for this one: a region may make its own anew in each run."""
        alike = self._private[generator.device, given_seeds.get(generator)]
        candidates = alike or self._private[generator.device]
        if generator not in self._uses and generator not in self._defaults and candidates:
            while len(candidates) > 1 and candidates[0] in self._taken:
                candidates.popleft()
            generator = candidates[0]
        self._taken.add(generator)
        return generator

    def __call__(self, generator: Generator, state: Tensor, draws: bool) -> Tensor:
        if generator not in self._originals:
            original = self._originals[generator] = self._original(generator)
            self._left[generator] = collections.deque(self._uses.get(original, ()))
        left = self._left[generator]
        while draws and left and not left[0].draws:  # reads that only the forward made
            left.popleft()
        if left:
            return (left.popleft() if left[0].draws == draws else left[0]).state.clone()
        recorded = self._uses.get(self._originals[generator], ())
        if draws and self._is_complete and any(use.draws for use in recorded):
            warnings.warn(
                "checkpoint: the recomputation draws from a generator more often than the forward"
                " did, so its random numbers, and the gradients, may not be the forward's. Give"
                " draws that only one run makes a Generator of their own.",
                stacklevel=2,
            )
        return state.clone()


class Conditions:
    """Made just before a region's forward."""

    def __init__(self, preserve_rng_state: bool) -> None:
        state = local.state
        self._autocast = {name: getattr(state, name) for name in _AUTOCAST}
        self._streams = streams.all_current()
        self._device = runtime.api.getDevice() if self._streams else None
        self._origin = local.here.origin
        self._draws = Draws() if preserve_rng_state else None

    def forward(self) -> contextlib.AbstractContextManager[Any]:
        """The block in which to run the forward."""
        return switched() if self._draws is None else self._draws.recording()

    def repeat(self, function: Callable[[], _Result], **changes: Any) -> _Result:
        """Call ``function`` as the forward was called, with grad enabled."""
        # Backward may run inside some region's forward, but this run is no part of that one.
        others = [
            each for each in local.state.interceptors if not isinstance(each, RegionInterceptor)
        ]
        state = local.state.replace(
            grad_enabled=True,
            inference=False,
            interceptors=tuple(others),
            recomputation=object(),
            draw_hooks=() if self._draws is None else (_Repeat(self._draws),),
            **self._autocast,
            **changes,
        )

        def run() -> _Result:
            name, rerun = "checkpoint recomputation", lambda: state.run(function)
            return recorded_phase(RECOMPUTATION, name, (), rerun, origin=self._origin)

        return run() if self._device is None else streams.run_with(self._streams, self._device, run)
