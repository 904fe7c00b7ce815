"""What a recomputation needs in order to repeat its forward: random numbers, autocast, streams.

Random numbers repeat without rewinding a generator, which other threads may be using: the forward
keeps a copy of the state before each draw, and the recomputation draws from those copies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..._backends.cuda import runtime, streams
from ..._core.modes import Mode, switched
from ..._core.origin import RECOMPUTATION
from ..._core.primitive import Compute, Primitive
from ..._core.record import recorded_phase
from ..._core.state import local
from ..._core.tensor import Tensor

_Result = TypeVar("_Result")


class RegionInterceptor:
    """An interceptor that belongs to one run of one region. As a ``with`` block it is active."""

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        raise NotImplementedError

    def __enter__(self) -> None:
        local.state = local.state.replace(interceptors=(*local.state.interceptors, self))

    def __exit__(self, *exception: object) -> None:
        others = tuple(each for each in local.state.interceptors if each is not self)
        local.state = local.state.replace(interceptors=others)


class Draws:
    """Keeps the state before each draw that is made in its ``recording()`` block."""

    repeats = False

    def __init__(self) -> None:
        self.states: list[Tensor] = []

    def __call__(self, state: Tensor) -> Tensor:
        self.states.append(state.clone())
        return state

    def recording(self) -> Mode:
        return switched(draw_hooks=(*local.state.draw_hooks, self))


class _Repeat:
    repeats = True

    def __init__(self, draws: Draws) -> None:
        self._states = iter(draws.states)

    def __call__(self, state: Tensor) -> Tensor:
        recorded = next(self._states, state)
        return (recorded if recorded.device is state.device else state).clone()


class Conditions:
    """Made just before a region's forward."""

    def __init__(self, preserve_rng_state: bool) -> None:
        state = local.state
        self._autocast = {"autocast_cpu": state.autocast_cpu, "autocast_cuda": state.autocast_cuda}
        self._streams = streams.all_current()
        self._device = runtime.api.getDevice() if self._streams else None
        self._origin = local.here.origin
        self._draws = Draws() if preserve_rng_state else None

    def forward(self) -> Mode:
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
