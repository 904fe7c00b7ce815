"""Checkpoints that PyTorch writes continue here."""

import pytest
import safetensors.torch
import torch as reference

import autograd_gpu as ours
from support.checks import same
from support.saved_state import assert_common_ties, assert_identical, common_state


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_kind_of_value(zipped, protocol, tmp_path):
    state, expected = common_state(reference), common_state(ours)
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    reference.save(state, tmp_path / "state.pt", **options)
    loaded = ours.load(tmp_path / "state.pt")
    assert_identical(loaded, expected)
    assert_common_ties(loaded)


def test_a_run_moves_from_pytorch_and_its_weights_go_back(tmp_path):
    def build(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.LayerNorm(4)).double()
        optimizer = lib.optim.AdamW(model.parameters(), 0.1)
        return model, optimizer, lib.optim.lr_scheduler.MultiStepLR(optimizer, [4])

    def train(lib, model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(lib.arange(6.0).view(2, 3).double()).sin().sum().backward()
            optimizer.step()
            scheduler.step()

    theirs, mine = build(reference), build(ours)
    train(reference, *theirs)
    reference.save([part.state_dict() for part in theirs], tmp_path / "run.pt")
    for part, state in zip(mine, ours.load(tmp_path / "run.pt"), strict=True):
        part.load_state_dict(state)
    train(reference, *theirs)
    train(ours, *mine)
    ours.save(mine[0].state_dict(), tmp_path / "model.safetensors")
    returned = safetensors.torch.load_file(tmp_path / "model.safetensors")
    for name, expected in theirs[0].state_dict().items():
        same(returned[name], expected)


@pytest.mark.parametrize("zipped", [True, False])
def test_buffers_and_bytearrays(zipped, tmp_path):
    state = [reference.nn.Buffer(reference.arange(3.0))], bytearray(b"\xff"), bytearray()
    reference.save(state, tmp_path / "state.pt", _use_new_zipfile_serialization=zipped)
    (buffer,), *rest = ours.load(tmp_path / "state.pt")
    same(buffer, [0, 1, 2])
    assert rest == [b"\xff", b""]


def test_a_kind_of_tensor_that_we_lack_is_named(tmp_path):
    reference.save(reference.ones(2).to(reference.float8_e4m3fn), tmp_path / "state.pt")
    with pytest.raises(RuntimeError, match="a tensor with an 8-bit float"):
        ours.load(tmp_path / "state.pt")
