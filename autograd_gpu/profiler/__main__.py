"""Profile a script without changing it: print where its time went, or emit NVTX ranges."""

from __future__ import annotations

import argparse
import contextlib
import runpy
import sys
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from .._backends.cuda import capture, runtime
from .._backends.ranks import announced
from .._core.origin import COMPILED, OPTIMIZER
from .._core.record import USER_RANGE, Callback, Range
from ._callbacks import CallbackHandle, on_all_threads
from ._nvtx import nvtx_callback
from ._profile import profile

_USUAL_STEPS = 50  # for a table; a whole training run would take gigabytes


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, 0 or more, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m autograd_gpu.profiler", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--nvtx", action="store_true", help="only emit NVTX ranges; run this under nsys")
    add("--skip", type=_count, default=0, metavar="N", help="start after N optimizer steps")
    add(
        "--steps",
        type=_count,
        metavar="N",
        help=f"then record N; 0 is all (default: {_USUAL_STEPS}, or all with --nvtx)",
    )
    add("--shapes", action="store_true", help="tell ops apart by their inputs' shapes")
    add("--source", action="store_true", help="tell ops apart by the line that called them")
    add("--memory", action="store_true", help="measure memory too")
    add("--kernels", action="store_true", help="time compiled plans kernel by kernel")
    add("--eager", action="store_true", help="run compiled functions op by op, to see their layers")
    add("--trace", type=Path, metavar="FILE", help="write a trace for Perfetto")
    add("--rows", type=_count, default=20, metavar="N", help="of each table (default: 20)")
    add("-m", dest="is_module", action="store_true", help="the script is the name of a module")
    add("script")
    add("args", nargs=argparse.REMAINDER, help="for the script")
    return parser


class _Window:
    """Calls ``begin`` after ``skip`` optimizer steps, and ``end`` after ``steps`` more.

    ``seen`` counts the steps, but unless ``keeps_count`` only while it matters to those two.
    """

    def __init__(
        self,
        skip: int,
        steps: int,
        begin: Callable[[], None],
        end: Callable[[], None],
        keeps_count: bool,
    ) -> None:
        self.skip, self.seen, self._keeps_count = skip, 0, keeps_count
        self._last = skip + steps if steps else None
        self._begin, self._end, self._is_open = begin, end, False
        self._handle = on_all_threads(
            Callback(end=self._count, scopes=(USER_RANGE,), is_passive=True)
        )
        self._open_if_due()

    def _open_if_due(self) -> None:
        if self.seen == self.skip:
            self._is_open = True
            self._begin()
            if self._last is None and not self._keeps_count:
                self._handle.remove()  # NVTX costs less on its own

    def _count(self, span: Range) -> None:
        is_step = span.phase is OPTIMIZER and span.name.startswith("Optimizer.step")
        if (is_step or getattr(span._subject, "steps_optimizer", False)) and not capture.under_way:
            self.seen += 1
            self._open_if_due()
            if self.seen == self._last:
                self.close()

    def close(self) -> None:
        self._handle.remove()
        if self._is_open:
            self._is_open = False
            self._end()


def _run_script(options: argparse.Namespace) -> None:
    sys.argv = [options.script, *options.args]
    if options.is_module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        return
    sys.path[:1] = [str(Path(options.script).resolve().parent)]
    if options.script.endswith(".pyc") or zipfile.is_zipfile(options.script):
        runpy.run_path(options.script, run_name="__main__")
    else:
        # runpy would make __file__ the same as argv[0], where Python makes only the first absolute.
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        path = str(Path(options.script).absolute())
        vars(module).update(__file__=path, __cached__=None)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _under_nvtx(options: argparse.Namespace) -> None:
    callback = nvtx_callback(options.shapes, options.source)
    if callback is None:
        print(
            "warning: no tool is listening to NVTX; run this under `nsys profile`", file=sys.stderr
        )
        _run_script(options)
        return
    handles: list[CallbackHandle] = []
    # For `nsys --capture-range=cudaProfilerApi`. At the very start CUDA is the script's to set up.
    signals_cuda = options.skip > 0

    def begin() -> None:
        if signals_cuda and runtime.is_initialized():
            runtime.api.profilerStart()
        handles.append(on_all_threads(callback))

    def end() -> None:
        handles.pop().remove()
        if signals_cuda and runtime.is_initialized():
            runtime.api.profilerStop()

    window = _Window(options.skip, options.steps or 0, begin, end, keeps_count=False)
    try:
        _run_script(options)
    finally:
        window.close()


def _under_profile(options: argparse.Namespace) -> None:
    result = profile(
        record_shapes=options.shapes,
        with_stack=options.source,
        profile_memory=options.memory,
        with_kernels=options.kernels,
        with_flops=True,
    )
    steps = _USUAL_STEPS if options.steps is None else options.steps
    window = _Window(options.skip, steps, result.start, result.stop, keeps_count=True)
    stdout = sys.stdout  # which the script may replace, close or detach
    try:
        _run_script(options)
    finally:
        window.close()
        with contextlib.redirect_stdout(_outlet(stdout)):
            _report(result, window, options)


def _outlet(original: TextIO) -> TextIO:
    with contextlib.suppress(AttributeError, ValueError):
        sys.stdout.flush()  # the script's own output comes first
    for stream in (original, sys.stdout):
        with contextlib.suppress(AttributeError, ValueError):  # detached, and wrapped anew
            return stream if not stream.closed and hasattr(stream, "encoding") else sys.stderr
    return sys.stderr


def _what_ran(window: _Window, script: str) -> str:
    first, last = window.skip + 1, window.seen
    if first > last:
        return f"what came after optimizer step {last}, the last one" if last else script
    return f"optimizer step {last}" if first == last else f"optimizer steps {first} to {last}"


def _report(result: profile, window: _Window, options: argparse.Namespace) -> None:
    if window.seen < window.skip:
        print(f"\nNothing was profiled: --skip is {window.skip}, but only {window.seen} steps ran.")
        return
    tables = [result.key_averages(options.shapes, int(options.source)).table(None, options.rows)]
    if len(modules := result.key_averages(group_by_module=True)) > 1:
        kind = "device" if any(row.device_time_total for row in modules) else "cpu"
        tables.append(modules.table(f"{kind}_time_total", options.rows))
    text = "\n\n".join([f"Profile of {_what_ran(window, options.script)}", *tables])
    encoding = sys.stdout.encoding or "ascii"
    print(f"\n{text.encode(encoding, 'backslashreplace').decode(encoding)}")
    if not options.kernels and any(event.phase is COMPILED for event in result.events()):
        print("\nTo see inside compiled functions, add --kernels; to see their layers, --eager.")
    if options.trace is not None:
        result.export_chrome_trace(options.trace)
        print(f"\nOpen {options.trace} at https://ui.perfetto.dev")


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if sys.argv[-len(options.args) - 1] == "--":  # which argparse drops, though it is the script's
        options.args.insert(0, "--")
    if not (options.is_module or Path(options.script).is_file()):
        parser.error(f"there is no script {options.script}")
    if options.nvtx and (options.trace or options.memory or options.kernels):
        parser.error("with --nvtx it is nsys that records: drop --trace, --memory and --kernels")
    if options.trace is not None:
        options.trace = options.trace.absolute()  # the script may change the directory
        if (announced("WORLD_SIZE") or 1) > 1:  # all ranks are given the same command
            options.trace = options.trace.parent / f"rank{announced('RANK')}.{options.trace.name}"
        try:
            options.trace.parent.mkdir(parents=True, exist_ok=True)
            options.trace.open("a").close()
        except OSError as error:
            parser.error(f"cannot write {options.trace}: {error.strerror}")
    if options.eager:
        on_all_threads(Callback(scopes=(), is_passive=True, needs_eager=True))
    (_under_nvtx if options.nvtx else _under_profile)(options)


if __name__ == "__main__":
    main()
