"""Finding the first NaN, and drawing the graph."""

import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.nn import functional as F
from autograd_gpu.profiler import NonFiniteError, detect_nonfinite, make_dot, record_origins
from support.checks import raises
from support.profiling import Net


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


LINE = f"{__file__}:{Root.forward.__code__.co_firstlineno + 1}"


def first_in(run, **options):
    with pytest.raises(NonFiniteError) as caught, detect_nonfinite(**options):
        run()
    return caught.value


def test_the_first_nan_of_a_forward(device):
    model = nn.Sequential(nn.Tanh(), Root(), nn.Tanh())
    error = first_in(lambda: model(-torch.ones(2, device=device)))
    assert str(error) == f"sqrt gave the first NaN, in module 1, at {LINE}"
    assert (error.op, error.node, error.module, error.source) == ("sqrt", None, "1", LINE)


def test_backward_blames_the_forwards_module_and_line(device):
    model, x = nn.Sequential(nn.Tanh(), Root()), torch.zeros(2, device=device, requires_grad=True)
    error = first_in(lambda: model(x).sum().backward())
    assert (error.value, error.node, error.phase) == ("infinity", "SqrtBackward0", "backward")
    assert (error.module, error.source) == ("1", LINE)
    error = first_in(lambda: model(x * 0).sum().backward(), allow_inf=True)
    assert (error.value, error.node, error.module) == ("NaN", "MulBackward0", None)


def test_writes_in_place_and_optimizers():
    assert str(first_in(lambda: torch.tensor([-1.0]).log_())).startswith("log_ gave the first NaN")
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.full((2,), 1e30)
    error = first_in(torch.optim.SGD([weight], 1e30).step)
    assert (error.op, error.phase, error.value) == ("sgd_", "optimizer", "infinity")


def test_a_nan_from_outside_is_said_to_be_so():
    data = torch.tensor([1.0, math.nan])
    assert "sin was given the first NaN" in str(first_in(lambda: data[1:].sin()))


def test_a_nan_that_comes_of_an_infinite_weight_points_to_its_layer():
    model = nn.Sequential(nn.Linear(1, 1), nn.Identity(), nn.Softmax(0))
    model[0].weight.data.fill_(math.inf)
    error = first_in(lambda: model(torch.ones(2, 1)))
    assert (error.op, error.module) == ("softmax", "2")
    assert "addmm was given the first infinity, in module 0" in error.__notes__[0]


def test_a_function_that_computes_outside_the_library():
    class Broken(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: bad)

    bad = torch.tensor([math.inf])
    assert first_in(lambda: Broken.apply(torch.ones(1))).op == "Broken"


def test_masks_and_unwritten_memory_are_no_alarm(device):
    class Masked(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.masked_fill(x > 0, -math.inf))

    x = torch.ones(1, 1, 2, 8, device=device, requires_grad=True)
    with detect_nonfinite():
        mask = torch.tensor([[0, -math.inf], [-math.inf, -math.inf]], device=device)
        F.scaled_dot_product_attention(x, x, x, mask).sum().backward()
        (x[0, 0, :, :2] + mask)[0].softmax(0)[0].backward()
        Masked.apply(x)
        buffer = torch.empty(4, device=device)
        buffer[:2] = 1
        buffer.clone()


def test_an_error_that_a_nan_causes_gets_a_note():
    with pytest.raises(ValueError, match="NaN to integer") as caught, detect_nonfinite():
        int(torch.tensor(-1.0).log().item())
    assert caught.value.__notes__[0].startswith("Before this, log gave the first NaN")


def test_the_graph_has_each_node_once_inside_its_module():
    model = Net()
    with record_origins():
        loss = model(torch.ones(2, 4))
    text = make_dot(loss, model.named_parameters())
    assert re.findall(r'cluster_\d+ \{ label="(.*)"', text) == [
        "Net",
        *(f"blocks.{at}{layer}" for at in (0, 1) for layer in ("", ".act", ".attn")),
    ]
    assert re.search(
        r'label="blocks.1.act";\s+n\d+ \[label="TanhBackward0\\nprofiling.py:\d+"', text
    )
    assert text.count("TanhBackward0") == 2 and text.count("->") == 14
    assert r'"blocks.0.attn.weight\n[4, 4] float32 cpu"' in text
    loss.backward()


def test_a_deep_graph_and_bad_outputs():
    y = torch.ones(1, requires_grad=True)
    for _ in range(3000):
        y = y + y
    assert make_dot([y]).count("->") == 6001
    with raises("does not require grad"):
        make_dot(torch.ones(1))
    with raises("not a Tensor", TypeError):
        make_dot([1.0])


def test_names_stay_plain_text_in_the_drawing():
    name = '<b>"x"]; a->b &amp; \\N {|}\\'
    model = nn.Sequential()
    model.add_module(name, nn.Tanh())
    x = torch.ones(1, requires_grad=True)
    with record_origins():
        text = make_dot(model(x), {name: x})
    assert text.count(r'"<b>\"x\"]; a->b &amp;amp; \\N {|}\\') == 2
    if shutil.which("dot"):
        drawn = subprocess.run(
            ["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True
        )
        assert [each.text for each in ElementTree.fromstring(drawn.stdout).iter()].count(name) == 2
