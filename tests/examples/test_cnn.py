import re

from support.machine import ROOT, run_python


def test_it_learns_to_read_digits():
    done = run_python(ROOT / "examples" / "cnn.py", "--device", "cpu")
    assert done.returncode == 0, done.stderr
    percentages = re.findall(r"held-out accuracy ([\d.]+)%", done.stdout)
    assert len(percentages) == 6
    assert float(percentages[-1]) > 93
