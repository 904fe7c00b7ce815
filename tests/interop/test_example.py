import runpy

import pytest

from support.machine import ROOT


@pytest.mark.cuda
def test_the_simulation_recovers_the_diffusivity(capsys):
    runpy.run_path(str(ROOT / "examples" / "cupy_simulation.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("recovered 0.8000, true 0.8000\n")
