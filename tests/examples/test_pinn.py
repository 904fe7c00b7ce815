import sys

import pinn

import autograd_gpu as torch
from support.checks import same


def test_the_solution_satisfies_the_equation():
    points = torch.rand(5, 2, dtype=torch.float64, requires_grad=True)
    same(pinn.laplacian(pinn.solution(points), points), pinn.source(points))


def test_the_network_finds_the_solution(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pinn.py", "--steps", "80", "--device", "cpu"])
    pinn.main()
    assert float(capsys.readouterr().out.split()[-1]) < 0.02
