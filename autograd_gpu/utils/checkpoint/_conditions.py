"""What a recomputation needs in order to repeat its forward: random numbers, autocast and device.

Random numbers repeat without rewinding a generator, which other threads may be using: the forward
keeps a copy of the state before each draw, and the recomputation draws from those copies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..._backends.cuda import runtime
from ..._core.modes import Mode, switched
from ..._core.primitive import Compute, Primitive
from ..._core.state import ThreadState, local
from ..._core.tensor import Tensor
from ..._ops.random.generator import active_generators

_Result = TypeVar("_Result")


class RegionInterceptor:
    """An interceptor that belongs to one run of one region. As a ``with`` block it is active."""

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        raise NotImplementedError

    def _place(self, state: ThreadState) -> int:
        return len(state.interceptors)

    def __enter__(self) -> None:
        stack, place = local.state.interceptors, self._place(local.state)
        local.state = local.state.replace(interceptors=(*stack[:place], self, *stack[place:]))

    def __exit__(self, *exception: object) -> None:
        others = tuple(each for each in local.state.interceptors if each is not self)
        local.state = local.state.replace(interceptors=others)


class _RecordDraws(RegionInterceptor):
    def __init__(self, states: list[Tensor]) -> None:
        self._states = states

    def _place(self, state: ThreadState) -> int:
        """Behind an outer region's recomputation, so as to see the states that it puts in."""
        places = (i for i, each in enumerate(state.interceptors) if isinstance(each, _RepeatDraws))
        return next(places, len(state.interceptors))

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        if primitive.name == "draw":
            self._states.append(args[0].clone())
        return compute(*args)


class _RepeatDraws(RegionInterceptor):
    def __init__(self, states: list[Tensor]) -> None:
        self._states = iter(states)

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        if primitive.name == "draw":
            state = next(self._states, args[0])
            fitting = state if state.device is args[0].device else args[0]
            return compute(fitting.clone(), *args[1:])
        if primitive.name == "copy_" and any(
            args[0] is each._state for each in active_generators()
        ):
            return args[0]  # the region seeds a generator; once was enough
        return compute(*args)


class Conditions:
    """Made just before a region's forward."""

    def __init__(self, preserve_rng_state: bool) -> None:
        state = local.state
        self._autocast = {"autocast_cpu": state.autocast_cpu, "autocast_cuda": state.autocast_cuda}
        self._device = runtime.api.getDevice() if runtime.is_initialized() else None
        self._states: list[Tensor] | None = [] if preserve_rng_state else None

    def forward(self) -> RegionInterceptor | Mode:
        """The block in which to run the forward."""
        return switched() if self._states is None else _RecordDraws(self._states)

    def repeat(self, function: Callable[[], _Result], **changes: Any) -> _Result:
        """Call ``function`` as the forward was called, with grad enabled."""
        # Backward may run inside some region's forward, but this run is no part of that one.
        stack = [
            each for each in local.state.interceptors if not isinstance(each, RegionInterceptor)
        ]
        stack += [] if self._states is None else [_RepeatDraws(self._states)]
        state = local.state.replace(
            grad_enabled=True,
            inference=False,
            interceptors=tuple(stack),
            **self._autocast,
            **changes,
        )
        if self._device is None:
            return state.run(function)
        return runtime.run_on(self._device, lambda: state.run(function))
