"""Files that other programs wrote, and files that are damaged."""

import io
import json
import pickle
import re
import types
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import autograd_gpu as torch
from support.checks import raises, same
from support.saved_state import assert_common_ties, assert_identical, common_state

HERE = Path(__file__).parent
KEPT = ["version_1.safetensors", "pytorch_archive.pt", "pytorch_stream.pt"]


def load(data, **options):
    return torch.load(io.BytesIO(data), **options)


def container(header, body=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def archive(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as zipped:
        for name, data in members.items():
            zipped.writestr(name, data)
    return file.getvalue()


def ours(root, tensors=(), version="1"):
    state = json.dumps({"root": root, "tensors": tensors})
    metadata = {"autograd_gpu.version": version, "autograd_gpu.state": state}
    return container({"__metadata__": metadata, "x": entry("F32", [2], 0, 8)}, bytes(8))


def record(**changes):
    return {
        "entry": "x",
        "dtype": "float32",
        "shape": [2],
        "strides": [1],
        "offset": 0,
        "device": "cpu",
        "requires_grad": False,
        "parameter": False,
        **changes,
    }


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_a_file_from_the_safetensors_library(metadata, device):
    arrays = {"scalar": np.array(2.5), "empty": np.zeros((0, 2), "i1"), "flags": np.eye(2) > 0}
    loaded = load(safetensors.numpy.save(arrays, metadata), map_location=device)
    expected = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    assert_identical(sorted(loaded.items()), sorted(expected.items()))


def test_unaligned_data_is_aligned_in_memory(device):
    header = {
        "a": entry("U8", [1], 0, 1),
        "b": entry("BF16", [], 1, 3),
        "c": entry("C64", [1], 3, 11),
    }
    body = b"\x07" + np.array(1.5, ml_dtypes.bfloat16).tobytes() + np.complex64(1j).tobytes()
    loaded = load(container(header, body), map_location=device)
    assert [each.tolist() for each in loaded.values()] == [[7], 1.5, [1j]]
    assert loaded["b"].dtype is torch.bfloat16
    assert all(each.data_ptr() % 16 == 0 for each in loaded.values())


@pytest.mark.parametrize("name", KEPT[1:])
def test_files_from_pytorch(name):
    state = torch.load(HERE / name)
    assert_identical(state, common_state(torch))
    assert_common_ties(state)


@pytest.mark.cuda
def test_a_file_from_pytorch_goes_to_the_gpu():
    state = torch.load(HERE / "pytorch_archive.pt", map_location="cuda")
    assert state["model"]["head"].is_cuda
    same(state["model"]["head"], [[1.5, -2]])
    assert_common_ties(state)


@pytest.mark.parametrize("weights_only", [None, True, False])
def test_code_in_a_file_is_not_run(weights_only, tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    with raises(".open. Only tensors and plain containers", pickle.UnpicklingError):
        load(archive({"model/data.pkl": pickle.dumps(Opener(), 2)}), weights_only=weights_only)
    assert not list(tmp_path.iterdir())


def test_a_file_cannot_set_attributes():
    change_dtype = b"\x80\x02ctorch\nfloat32\nN}X\x08\x00\x00\x00itemsizeK\x01s\x86b."
    with raises("instruction BUILD", pickle.UnpicklingError):
        load(archive({"model/data.pkl": change_dtype}))
    assert torch.float32.itemsize == 4


# A tuple that holds the one before it twice, sixty times over, as the key of a dict.
HUGE_KEY = b"\x80\x02})" + b"q\x00h\x00\x86" * 60 + b"Ns."
BAD_FILES = {
    "it is empty": b"",
    "not a safetensors or PyTorch file; it begins b'<!DOCTYPE": b"<!DOCTYPE html><html></html>",
    "not a safetensors or PyTorch file;": pickle.dumps({"some": list(range(9))}),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "header claims 1099511627776 bytes": (2**40).to_bytes(8, "little") + b"{}",
    "header is damaged": container({"x": 3}),
    "promises 4000000000000 more bytes": container({"x": entry("F32", [10**12], 0, 4 * 10**12)}),
    "does not fit its shape": container({"x": entry("F32", [10**12], 0, 4)}, bytes(4)),
    "impossible sizes [-1, -1]": container({"x": entry("U8", [-1, -1], 0, 1)}, bytes(1)),
    "overlap": container(dict.fromkeys("xy", entry("U8", [1], 0, 1)), bytes(1)),
    "dtype F8_E5M2": container({"x": entry("F8_E5M2", [1], 0, 1)}, bytes(1)),
    "dtype uint32": container({"x": entry("U32", [1], 0, 4)}, bytes(4)),
    "format version 2, and this autograd_gpu reads up to version 1": ours(None, version="2"),
    "unknown type 'novel'": ours({"type": "novel"}),
    "unsupported dtype '|O'": ours({"type": "numpy_scalar", "dtype": "|O", "hex": "00" * 8}),
    "does not fit in its 8 bytes": ours(None, [record(offset=1)]),
    "layout [1099511627776] does not suit": ours(None, [record(layout=[2**40])]),
    "description of the state is damaged": ours({"type": "tensor", "index": 5}),
    "not one written by torch.save": archive({"notes.txt": b"text"}),
    "compressed": archive({"model/data.pkl": bytes(10**6)}, zipfile.ZIP_DEFLATED),
    "promises 1099511627776 more": archive({"m/data.pkl": b"\x8e" + (2**40).to_bytes(8, "little")}),
    "a key is too large": archive({"model/data.pkl": HUGE_KEY}),
}


@pytest.mark.parametrize("phrase", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(phrase, tmp_path):
    (tmp_path / "bad.pt").write_bytes(BAD_FILES[phrase])
    with raises(phrase) as caught:
        torch.load(tmp_path / "bad.pt")
    assert "bad.pt" in str(caught.value)


@pytest.mark.parametrize("name", KEPT)
def test_a_file_that_is_cut_short(name):
    data = (HERE / name).read_bytes()
    for length in [*range(16, len(data), len(data) // 25), len(data) - 1]:
        with pytest.raises(RuntimeError, match=r"truncated|damaged"):
            load(data[:length])


def test_a_buffer_that_was_not_rewound():
    file = io.BytesIO()
    torch.save(1, file)
    with raises("Call seek(0)"):
        torch.load(file)


@pytest.mark.parametrize("name", KEPT)
@pytest.mark.parametrize("methods", [["readinto"], ["read", "readinto", "seek", "tell"]])
def test_a_file_object_with_few_methods(name, methods):
    with (HERE / name).open("rb") as file:
        bare = types.SimpleNamespace(**{method: getattr(file, method) for method in methods})
        assert_identical(torch.load(bare), torch.load(HERE / name))


def rewinds(data):
    """Each makes a compressed file start again from its beginning."""

    class Counting(io.BytesIO):
        count = 0

        def seek(self, *where):
            before = self.tell()
            after = super().seek(*where)
            self.count += after < before
            return after

    torch.load(file := Counting(data))
    return file.count


def test_a_file_is_read_in_its_own_order():
    def mixed(count):
        groups = [[torch.ones(2), torch.tensor(1), b"a", np.ones(2)] for _ in range(count)]
        torch.save(groups, file := io.BytesIO())
        return file.getvalue()

    def backwards(count):
        header = {str(n): entry("U8", [1], n, n + 1) for n in reversed(range(count))}
        return container(header, bytes(count))

    assert rewinds(mixed(20)) == rewinds(mixed(2))
    assert rewinds(backwards(20)) == rewinds(backwards(2))
    assert list(load(backwards(3))) == ["2", "1", "0"]
    assert rewinds((HERE / "pytorch_stream.pt").read_bytes()) <= rewinds(mixed(2)) + 1


def test_an_archive_may_lack_all_its_checksums_but_not_some():
    def zeroed(count):
        data = bytearray((HERE / "pytorch_archive.pt").read_bytes())
        for record in list(re.finditer(b"PK\x01\x02", bytes(data)))[:count]:
            data[record.start() + 16 : record.start() + 20] = bytes(4)
        return data

    assert_identical(load(zeroed(None)), torch.load(HERE / "pytorch_archive.pt"))
    with raises("Bad CRC-32"):
        load(zeroed(1))
