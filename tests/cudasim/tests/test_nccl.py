"""The stand-in for NCCL looks like the binding in CuPy's wheel, which cannot load without NCCL."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import inspect
import re
from pathlib import Path

import cupy_backends
from cupy.cuda import nccl


def test_it_has_cupys_signatures():
    (binary,) = Path(*cupy_backends.__path__, "cuda/libs").glob("nccl.*.so")
    text = binary.read_bytes().decode("latin-1")
    members = {name: getattr(nccl.NcclCommunicator, name) for name in dir(nccl.NcclCommunicator)}
    ours = {f"NcclCommunicator.{name}": each for name, each in members.items() if name[0] != "_"}
    ours |= {"NcclCommunicator": nccl.NcclCommunicator, "get_unique_id": nccl.get_unique_id}
    assert len(ours) == 12
    for name, function in ours.items():
        declared = re.search(rf"\0{re.escape(name)}\(([^)]*)\)", text)[1]  # by Cython
        expected = [each.split()[-1] for each in declared.split(",") if each]
        parameters = inspect.signature(function).parameters.values()
        spelled = [str(each.replace(annotation=each.empty)) for each in parameters]
        assert spelled == expected, name
    assert not [name for name in dir(nccl) if name.startswith("NCCL_") and f"{name}\0" not in text]
