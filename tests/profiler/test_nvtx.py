"""The real NVTX calls, as a profiler would receive them."""

import collections
import subprocess
from pathlib import Path

import pytest

from support.machine import run_script

SCRIPT = """
    import threading
    import autograd_gpu as torch

    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: 1 / 0)

    x = torch.ones(4, device="cuda:0", requires_grad=True)
    far = f"cuda:{torch.cuda.device_count() - 1}"
    x.cos()
    with torch.profiler.emit_nvtx():
        with torch.profiler.record_function("step"):
            x.sin().to(far).tanh().cpu().exp().sum().backward()
        for attempt in (lambda: Fails.apply(x).sum().backward(), lambda: x * x[:3]):
            try:
                attempt()
            except (ZeroDivisionError, RuntimeError):
                pass
    with torch.profiler.emit_nvtx(enabled=False):
        x.cos()
    names = {thread.name: thread.ident for thread in threading.enumerate()}
    print(names["MainThread"], names["autograd-cuda:0"], names[f"autograd-{far}"])
"""


@pytest.mark.cuda
def test_ranges_are_balanced_on_each_thread_and_pair_forward_with_backward(tmp_path):
    library, log = tmp_path / "recorder.so", tmp_path / "log"
    source = Path(__file__).with_name("nvtx_recorder.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    env = {"NVTX_INJECTION64_PATH": str(library), "NVTX_LOG": str(log)}
    main, near, far = run_script(tmp_path, SCRIPT, gpu=True, env=env).split()

    stacks, ranges = collections.defaultdict(list), {}
    for action, thread, domain, *details in (
        line.split("\t") for line in log.read_text().splitlines()
    ):
        if domain != "autograd_gpu" or action == "register":  # CUDA's libraries have their own
            continue
        if action == "push":
            ranges.setdefault(details[0], (thread, int(details[1]), list(stacks[thread])))
            stacks[thread].append(details[0])
        else:
            stacks[thread].pop()
    assert stacks == {main: [], near: [], far: []}
    assert "cos" not in ranges
    for op, node, thread in [
        ("sin", "SinBackward0", near),
        ("tanh", "TanhBackward0", far),
        ("exp", "ExpBackward0", main),
        ("Fails", "FailsBackward", near),
    ]:
        assert (ranges[op][0], ranges[node][0]) == (main, thread)
        assert ranges[op][1] == ranges[node][1] >= 0
    assert ranges["sin"][2] == ["step"]
    assert ranges["sin_backward_input"][2] == ["SinBackward0"]
