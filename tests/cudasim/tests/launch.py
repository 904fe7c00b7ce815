"""Compiles and runs small kernels, and marks what a test needs of the simulated machine."""

import os
from typing import Any

import cupy as cp
import pytest

CudaError = (cp.cuda.runtime.CUDARuntimeError, cp.cuda.driver.CUDADriverError)
CAPABILITY = int(cp.cuda.Device().compute_capability)

needs_two_devices = pytest.mark.skipif(
    cp.cuda.runtime.getDeviceCount() < 2, reason="needs two devices"
)
needs_queues = pytest.mark.skipif(
    bool(int(os.environ.get("CUDA_LAUNCH_BLOCKING") or 0)), reason="needs work to be queued"
)


def needs(capability: int) -> pytest.MarkDecorator:
    return pytest.mark.skipif(capability > CAPABILITY, reason=f"needs sm_{capability}")


def kernel(parameters: str, body: str, prelude: str = "") -> Any:
    return cp.RawKernel(f'{prelude}\nextern "C" __global__ void k({parameters}) {{ {body} }}', "k")


def run(function: Any, grid: int, block: int, *args: Any, **options: Any) -> None:
    function((grid,), (block,), args, **options)
    cp.cuda.Device().synchronize()
