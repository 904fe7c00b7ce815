"""What ``save`` writes, ``load`` gives back."""

import collections
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import autograd_gpu as torch
from autograd_gpu import nn
from support.checks import raises, same
from support.saved_state import assert_common_ties, assert_identical, version_1_state


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return file.getvalue()


def reloaded(state, *args):
    return torch.load(io.BytesIO(saved(state)), *args)


@pytest.mark.parametrize("kept", [True, False], ids=["kept file", "new file"])
def test_version_1(kept):
    path = Path(__file__).with_name("version_1.safetensors")
    state = torch.load(path, weights_only=True) if kept else reloaded(version_1_state())
    assert_identical(state, version_1_state())
    assert_common_ties(state)
    first, second = state["overlapping"]
    first[3] = 9
    assert second.tolist() == [2, 9, 4, 5]


def test_equal_state_gives_equal_bytes():
    first, second = version_1_state(), version_1_state()
    assert saved(first) == saved(second)


def test_the_safetensors_library_reads_our_files():
    model = nn.Linear(3, 2)
    state = {**model.state_dict(), "more": [torch.arange(6).view(2, 3).T, torch.tensor([1j])]}
    arrays = safetensors.numpy.load(saved(state))
    assert arrays.keys() == {"weight", "bias", "more.0", "more.1"}
    same(arrays["weight"], model.weight)
    same(arrays["more.0"], state["more"][0])
    same(arrays["more.1"], [[0, 1]])
    assert safetensors.deserialize(saved(version_1_state()))


def test_names_that_collide_or_are_not_text():
    keys = ["a.b", "a.b#1", "__metadata__", "", "\ud800", 1, "1", 1.5]
    state = {key: torch.tensor(index) for index, key in enumerate(keys)} | {
        "a": {"b": torch.ones(1)}
    }
    assert_identical(reloaded(state), state)
    assert len(safetensors.numpy.load(saved(state))) == len(state)


def test_shared_memory_is_written_once_and_stays_shared(device):
    values = torch.arange(4096.0, device=device)
    state = [values.view(torch.uint8)[1:], values.data, nn.Parameter(values.view(64, 64).T)]
    assert len(saved(state)) < 1.1 * values.nbytes
    for kept in (state, state[::2]):  # the second has no tensor that is the whole memory in order
        loaded = reloaded(kept)
        assert_identical(loaded, kept)
        loaded[0].zero_()
        assert not loaded[-1].any()


def test_a_slice_does_not_bring_the_rest_of_its_storage():
    values = torch.arange(100_000.0)
    state = [values[:2], values[-2:], values[500].expand(3)]
    assert len(saved(state)) < 2000
    assert_identical(reloaded(state), state)


def test_a_result_comes_back_as_a_leaf_that_can_be_trained(device):
    loaded = reloaded(torch.ones(2, 3, device=device, requires_grad=True).T * 2)
    assert loaded.is_leaf
    assert loaded.stride() == (1, 3)
    loaded.square().sum().backward()
    torch.optim.SGD([loaded], lr=0.25).step()
    same(loaded, np.ones((3, 2)))


@pytest.mark.two_gpus
@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, ["cpu", "cuda:1"]),
        ("cpu", ["cpu", "cpu"]),
        (torch.device("cuda"), ["cuda:0", "cuda:0"]),
        ({"cuda:1": "cuda:0"}, ["cpu", "cuda:0"]),
        (lambda storage, location: storage, ["cpu", "cpu"]),
        (
            lambda storage, location: storage.cuda(0) if location == "cpu" else None,
            ["cuda:0", "cuda:1"],
        ),
    ],
)
def test_map_location(map_location, expected):
    on_gpu = torch.arange(3.0, device="cuda:1")
    loaded = reloaded([torch.ones(2), on_gpu, on_gpu[1:], on_gpu[:0]], map_location)
    assert [str(each.device) for each in loaded] == [*expected, expected[1], expected[1]]
    loaded[2].zero_()
    same(loaded[1], [0, 0, 0])


def test_a_missing_gpu_suggests_map_location():
    data = saved(torch.ones(2))
    length = int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8 : 8 + length])).replace("cpu", "cuda:99").encode()
    data = len(header).to_bytes(8, "little") + header + data[8 + length :]
    with raises("cuda:99, that this machine does not have. Pass map_location"):
        torch.load(io.BytesIO(data))
    same(torch.load(io.BytesIO(data), {"cuda:99": "cpu"}), [1, 1])
    with raises("map_location must return None, or its first argument"):
        torch.load(io.BytesIO(data), lambda storage, location: "cpu")


def test_file_objects(tmp_path):
    class Trickle(io.RawIOBase):
        """Like a pipe: it cannot seek, and takes a little at a time."""

        def __init__(self, data=b""):
            self.data = io.BytesIO(data)

        def write(self, chunk):
            return self.data.write(chunk[:7])

        def readinto(self, room):
            return self.data.readinto(memoryview(room)[:7])

    states = [{"x": torch.arange(9)}, [torch.ones(2), 3]]
    with gzip.open(tmp_path / "two.gz", "wb") as file:
        for state in states:
            torch.save(state, file)
    with gzip.open(tmp_path / "two.gz") as file:
        assert_identical([torch.load(file), torch.load(file)], states)
    torch.save(states, pipe := Trickle())
    assert_identical(torch.load(Trickle(pipe.data.getvalue())), states)
    with raises("expected a path or a binary file", TypeError):
        torch.save(states, io.StringIO())


@pytest.mark.parametrize(
    ("value", "phrase"),
    [
        (nn.ReLU(), "run.0, of type ReLU. Save its state_dict()"),
        (len, "run.0, of type builtin_function_or_method"),
        (collections.namedtuple("Point", "x")(1), "of type Point"),
        (np.array([None]), "NumPy's dtype object"),
    ],
)
def test_what_cannot_be_stored_is_named(value, phrase):
    with raises(phrase, TypeError):
        saved({"run": [value]})


def test_a_container_that_holds_itself():
    loop = []
    loop.append(loop)
    with raises("contains itself", ValueError):
        saved(loop)


def test_a_resumed_run_continues_bit_for_bit(device, tmp_path):
    def build():
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.3), nn.Linear(4, 4)).to(device)
        model[2].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters(), amsgrad=True)
        return model, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 8)

    def train_an_epoch(model, optimizer, scheduler):
        for [batch] in torch.utils.data.DataLoader(dataset, 3, shuffle=True):
            optimizer.zero_grad()
            (
                model(batch.to(device)).square().mean() * random.random() * np.random.rand()
            ).backward()
            optimizer.step()
            scheduler.step()
        return [part.state_dict() for part in (model, optimizer, scheduler)]

    dataset = torch.utils.data.TensorDataset(torch.randn(6, 4))
    generators = [
        (torch.get_rng_state, torch.set_rng_state),
        (torch.cuda.get_rng_state, torch.cuda.set_rng_state),
        (random.getstate, random.setstate),
        (np.random.get_state, np.random.set_state),
    ]
    original = build()
    torch.save((train_an_epoch(*original), [get() for get, _ in generators]), tmp_path / "run.pt")
    expected, resumed = train_an_epoch(*original), build()
    states, random_states = torch.load(tmp_path / "run.pt", "cpu")
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    for (_, restore), state in zip(generators, random_states, strict=True):
        restore(state)
    assert_identical(train_an_epoch(*resumed), expected)
