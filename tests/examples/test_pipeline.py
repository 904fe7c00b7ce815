import copy
import re

import pipeline
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from gpt import Block, Config

CONFIG = Config(vocabulary=7, context=4, layers=2, heads=1, width=8)
PLACES = [("cpu", "cpu"), pytest.param(("cuda:0", "cuda:1"), marks=pytest.mark.two_gpus)]


@pytest.mark.parametrize("devices", PLACES, ids=lambda pair: pair[1])
def test_gradients_are_the_plain_models_and_each_region_is_recomputed_once(devices):
    halves, windows = pipeline.halves(CONFIG), torch.randint(7, (5, 5))
    plain = torch.nn.Sequential(
        *[getattr(layer, "inner", layer) for half in copy.deepcopy(halves) for layer in half]
    )
    expected = F.cross_entropy(plain(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
    expected.backward()
    stages = [pipeline.Stage(*pair) for pair in zip(halves, devices, strict=True)]
    blocks = [each for half in halves for each in half.modules() if isinstance(each, Block)]
    runs = []
    for block in blocks:
        block.register_forward_pre_hook(lambda block, _: runs.append(block))

    loss = pipeline.pipelined_backward(stages, windows, microbatches=3)

    torch.testing.assert_close(loss.cpu(), expected.detach())
    torch.testing.assert_close(
        [each.grad.cpu() for half in halves for each in half.parameters()],
        [each.grad for each in plain.parameters()],
    )
    assert [runs.count(block) for block in blocks] == [2 * 3, 2 * 3]
    assert not any(stage.flights for stage in stages)


def test_input_gradients_leave_the_weights_for_later():
    stage = pipeline.Stage(pipeline.halves(CONFIG)[1], "cpu")
    result = stage.forward(0, torch.randn(2, 4, 8), None)
    assert stage.backward_input(0, torch.randn_like(result)).shape == (2, 4, 8)
    assert [linear.weight.grad for linear in stage.linears] == [None] * 5
    stage.backward_weights(0)
    assert all(each.grad is not None for each in stage.module.parameters())


@pytest.mark.parametrize(("stages", "microbatches"), [(2, 3), (2, 4), (2, 16), (4, 8)])
def test_no_stage_idles_between_its_first_job_and_its_last(stages, microbatches):
    for stage, jobs in enumerate(zip(*pipeline.schedule(stages, microbatches), strict=True)):
        busy = jobs[stage : stage + 3 * microbatches]
        assert set(busy) == {(kind, number) for kind in "FBW" for number in range(microbatches)}


def test_it_trains(capsys):
    pipeline.main(["--devices", "cpu", "cpu", "--steps=8"])
    first, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < 0.5 * first
