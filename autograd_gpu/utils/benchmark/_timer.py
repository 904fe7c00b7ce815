"""Runs a statement in blocks, until there are enough times to trust."""

import ast
import dataclasses
import gc
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any

from ..._backends.cuda import runtime
from ..._core.devices import Device, DeviceLike
from ._clocks import ColdCacheClock, EventClock, HostClock, Runs
from ._measurement import Measurement, TaskSpec

Callback = Callable[[int, float], object]
_BLOCK_SECONDS = 5e-3  # reading a clock and waiting for a GPU are negligible beside this
_FEWEST_BLOCKS = 4  # to speak of quartiles


class _AnnotatedGlobals(ast.NodeVisitor):
    """Python refuses ``x: int = 1`` for a global ``x``, but accepts ``(x): int = 1``."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        node.simple = 0

    def visit_ClassDef(self, _node: ast.ClassDef) -> None:
        """Its annotations may declare fields, so they stay."""


def _loop_over(stmt: str, names: dict[str, Any]) -> Runs:
    """The statement becomes the loop's body, so that a run costs no call."""
    module: Any = ast.parse("def runs(_timer_runs):\n for _timer_run in _timer_runs: pass")
    function = module.body[0]
    function.body[0].body[:0] = ast.parse(stmt, "<stmt>").body
    # Otherwise `x += 1` would make a local of the x that the setup made.
    if shared := sorted(names.keys() & compile(stmt, "<stmt>", "exec").co_names):
        function.body.insert(0, ast.Global(shared))
        _AnnotatedGlobals().visit(function)
    defined: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(module), "<stmt>", "exec"), names, defined)
    return lambda number: defined["runs"](range(number))


class Timer:
    """Times a statement, after warming it up.

    Args:
        stmt: the code to time. ``torch`` means this package, unless ``globals`` says otherwise.
        setup: code to run once before each measurement, untimed.
        timer: a clock to use instead, such as ``time.process_time``. Nothing then waits for a GPU.
        globals: the names that ``stmt`` and ``setup`` use.
        label: the table in a `Compare`.
        sub_label: the row.
        description: the column.
        env: what else tells equal tasks apart, such as a branch.
        device: a GPU, to time with CUDA events on its current stream, or ``"cpu"``. By default the
            current GPU if the process has used CUDA by the end of the warm-up. The GPU is current
            in ``setup`` and ``stmt``.
        warmup: untimed runs before each measurement.
        flush_l2: empty the GPU's L2 cache before each run, and time the GPU's work alone.
        nbytes: the bytes that one run must move, to report GB/s.
        flops: the floating-point operations of one run, to report TFLOP/s.

    >>> timer = torch.utils.benchmark.Timer("x @ x", "x = torch.ones(8, 8)", device="cpu")
    >>> timer.timeit(10).number_per_run
    10
    """

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        *,
        timer: Callable[[], float] | None = None,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        device: DeviceLike | None = None,
        warmup: int = 5,
        flush_l2: bool = False,
        nbytes: int | None = None,
        flops: int | None = None,
    ) -> None:
        if not (isinstance(stmt, str) and isinstance(setup, str)):
            raise ValueError(
                "stmt and setup must be strings. To time a function, pass stmt='f()' and "
                "globals={'f': f}."
            )
        for name, value in (("warmup", warmup), ("nbytes", nbytes), ("flops", flops)):
            if value is not None and value < 0:
                raise ValueError(f"{name} must not be negative, but is {value}")
        if flush_l2 and device is None:
            device = "cuda"
        self._device = None if device is None else Device(device)
        on_gpu = self._device is not None and self._device.type == "cuda"
        if flush_l2 and not on_gpu:
            raise ValueError(f"flush_l2 needs a GPU, but the device is {device}")
        if on_gpu and timer is not None:
            raise ValueError("a GPU is timed by its events: give timer or a GPU, not both")
        stmt, setup = (textwrap.dedent(code).strip("\n").rstrip() for code in (stmt, setup))
        compile(stmt, "<stmt>", "exec")
        self._setup = compile(setup, "<setup>", "exec")
        self._timer, self._warmup = timer, warmup
        self._globals = {"torch": sys.modules[__name__.partition(".")[0]], **(globals or {})}
        self._spec = TaskSpec(
            stmt,
            setup,
            label=label,
            sub_label=sub_label,
            description=description,
            env=env,
            flush_l2=flush_l2,
            nbytes=nbytes,
            flops=flops,
        )

    def timeit(self, number: int = 1_000_000) -> Measurement:
        """Time one block of ``number`` runs."""
        if number < 1:
            raise ValueError(f"number must be at least 1, but is {number}")
        return self._measure(number, lambda measurement, elapsed: True, None)

    def blocked_autorange(
        self, callback: Callback | None = None, min_run_time: float = 0.2
    ) -> Measurement:
        """Time blocks of some milliseconds each, for at least ``min_run_time`` seconds.

        ``callback(number, seconds)`` is called after each block.
        """
        return self._measure(None, lambda measurement, elapsed: elapsed >= min_run_time, callback)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Callback | None = None,
    ) -> Measurement:
        """Time blocks until the interquartile range is under ``threshold`` times the median.

        That takes between ``min_run_time`` and about ``max_run_time`` seconds.
        """

        def is_enough(measurement: Measurement, elapsed: float) -> bool:
            may_stop = elapsed >= min_run_time and len(measurement.raw_times) >= _FEWEST_BLOCKS
            return elapsed >= max_run_time or (may_stop and measurement.meets_confidence(threshold))

        return self._measure(None, is_enough, callback)

    def _clock(self) -> HostClock | EventClock:
        device = self._device
        if device is None and self._timer is None and runtime.is_initialized():
            device = Device("cuda")
        if device is None or device.type != "cuda":
            return HostClock(self._timer or time.perf_counter)
        kind = ColdCacheClock if self._spec.flush_l2 else EventClock
        return kind(runtime.check_device(device.index))

    def _warmed_up(self) -> Runs:
        names = dict(self._globals)
        exec(self._setup, names)
        runs = _loop_over(self._spec.stmt, names)
        runs(self._warmup)
        return runs

    def _measure(
        self,
        number: int | None,
        is_enough: Callable[[Measurement, float], bool],
        callback: Callback | None,
    ) -> Measurement:
        if self._device is None or self._device.type != "cuda":
            runs = self._warmed_up()
        else:
            runs = runtime.run_on(runtime.check_device(self._device.index), self._warmed_up)
        clock = self._clock()
        # How long to go on is the host's to say: events leave out the flushes and the waits.
        now = self._timer or time.perf_counter

        def block(count: int) -> tuple[float, float]:
            collecting = gc.isenabled()
            gc.disable()
            try:
                start = now()
                seconds = clock.time(runs, count)
                return seconds, max(seconds, now() - start)
            finally:
                if collecting:
                    gc.enable()

        if number is None:
            number = 1
            while block(number)[1] < _BLOCK_SECONDS and number < 2**24:
                number *= 4
        spec = dataclasses.replace(self._spec, device=clock.name)
        times: list[float] = []
        elapsed = 0.0
        while not times or not is_enough(Measurement(number, times, spec), elapsed):
            seconds, spent = block(number)
            times.append(seconds)
            elapsed += spent
            if callback is not None:
                callback(number, seconds)
        return Measurement(number, times, spec)
