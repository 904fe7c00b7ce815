"""Memory shared with CuPy, NumPy and DLPack consumers: no copy, no wait, no lost gradient."""

import gc
import types
import warnings

import cupy
import ml_dtypes
import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.autograd import forward_ad
from autograd_gpu.utils.dlpack import from_dlpack, to_dlpack
from support.checks import raises, same

VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "gaps": lambda a: a[1:, ::2],
    "0-d": lambda a: a[1, 2, ...],
    "empty": lambda a: a[:0],
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def only_interface(array):
    interface = array.__cuda_array_interface__
    return types.SimpleNamespace(__cuda_array_interface__=interface, owner=array)


@pytest.mark.cuda
class TestCupy:
    @each_view
    @pytest.mark.parametrize(
        "take",
        [
            torch.from_cupy,
            torch.as_tensor,
            torch.from_dlpack,
            lambda array: torch.as_tensor(only_interface(array)),
        ],
    )
    def test_a_tensor_shares_an_array(self, view, take):
        whole, expected = cupy.asarray(VALUES), VALUES.copy()
        tensor = take(view(whole))
        same(tensor, view(VALUES))
        same(tensor.unsqueeze(0)[0], view(VALUES))  # views are located through the storage
        tensor.fill_(-1)
        view(expected)[...] = -1
        same(whole.get(), expected)

    @each_view
    @pytest.mark.parametrize(
        "give",
        [
            torch.Tensor.cupy,
            cupy.asarray,
            cupy.from_dlpack,
            lambda tensor: cupy.asarray(only_interface(tensor)),
        ],
    )
    def test_an_array_shares_a_tensor(self, view, give):
        tensor = view(torch.tensor(VALUES, device="cuda"))
        array = give(tensor)
        same(torch.from_cupy(array), view(VALUES))
        assert array.data.ptr == tensor.data_ptr() or not array.size

    @pytest.mark.simulator
    def test_sharing_launches_allocates_and_waits_for_nothing(self):
        array = cupy.asarray(VALUES).T
        used = cupy.get_default_memory_pool().used_bytes()
        with cudasim.profile() as counts:
            tensor = torch.as_tensor(array)
            kept = [tensor.cupy(), cupy.from_dlpack(tensor)]
        assert (counts.launches, counts.host_syncs) == (0, 0)
        assert cupy.get_default_memory_pool().used_bytes() <= used
        assert {each.data.ptr for each in kept} == {array.data.ptr}

    def test_memory_lives_as_long_as_its_last_user(self):
        gc.collect()
        pool = cupy.get_default_memory_pool()
        before = pool.used_bytes()
        tensor = torch.from_dlpack(torch.from_cupy(cupy.asarray(VALUES)[1:]).cupy())
        assert pool.used_bytes() > before
        same(tensor, VALUES[1:])
        del tensor
        assert pool.used_bytes() == before

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    def test_reshaping_an_array_in_place_leaves_the_tensor_alone(self):
        array = cupy.asarray(VALUES)
        tensor = torch.from_cupy(array)
        array.shape = tensor.cupy().shape = (12,)
        same(tensor, VALUES)

    def test_tensor_copies(self):
        array = cupy.asarray(VALUES)
        copy = torch.tensor(array, requires_grad=True)
        assert copy.is_cuda
        assert copy.is_leaf
        assert copy.data_ptr() != array.data.ptr
        same(torch.tensor(array, dtype=torch.float64, device="cpu"), VALUES)

    def test_as_tensor_copies_what_it_cannot_share(self):
        same(torch.as_tensor(cupy.asarray(VALUES)[::-1]), VALUES[::-1])
        unsigned = cupy.asarray(np.arange(3, dtype=np.uint32))
        same(torch.as_tensor(unsigned, dtype=torch.int64), [0, 1, 2])

    def test_bad_arrays(self):
        with raises("expected cupy.ndarray (got ndarray)", TypeError):
            torch.from_cupy(VALUES)
        with raises("negative", ValueError):
            torch.from_cupy(cupy.asarray(VALUES)[::-1])
        with raises("uint32", TypeError):
            torch.from_cupy(cupy.empty(3, np.uint32))
        with raises("Use Tensor.cuda()", TypeError):
            torch.ones(2).cupy()
        assert not hasattr(torch.ones(2), "__cuda_array_interface__")

    def test_sharing_a_read_only_array_warns_and_copying_it_does_not(self):
        array = cupy.asarray(VALUES)
        (frozen := only_interface(array)).__cuda_array_interface__["data"] = array.data.ptr, True
        with pytest.warns(UserWarning, match="read-only") as caught:
            same(torch.as_tensor(frozen), VALUES)
        assert caught[0].filename == __file__
        with warnings.catch_warnings(action="error"):
            torch.tensor(frozen).add_(1), torch.as_tensor(frozen, torch.float64).add_(1)
        same(array.get(), VALUES)

    def test_a_gradient_is_never_left_behind(self):
        x = torch.ones(2, device="cuda", requires_grad=True)
        assert not hasattr(x, "__cuda_array_interface__")
        with raises("tensor.detach().cupy()"):
            x.cupy()
        with torch.no_grad():
            assert x.cupy().data.ptr == x.data_ptr()
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach(), torch.ones_like(x))
            assert not hasattr(dual, "__cuda_array_interface__")
            with raises("tangent"):
                dual.cupy()

    def test_an_array_returned_as_a_gradient_is_not_overwritten(self):
        array = cupy.asarray(VALUES)
        x = torch.zeros(3, 4, device="cuda", requires_grad=True)
        for _ in range(2):
            x.backward(torch.from_cupy(array))
        same(array.get(), VALUES)

    @pytest.mark.two_gpus
    @pytest.mark.parametrize(
        "take", [torch.from_cupy, torch.from_dlpack, lambda a: torch.as_tensor(only_interface(a))]
    )
    def test_an_array_stays_on_its_device(self, take):
        with cupy.cuda.Device(1):
            array = cupy.asarray(VALUES)
        tensor = take(array)
        assert tensor.device == torch.device("cuda:1")
        assert tensor.data_ptr() == array.data.ptr
        assert tensor.cupy().device.id == 1
        assert tensor.__dlpack_device__() == (2, 1)

    def test_streams_are_ordered_both_ways(self):
        """The simulator runs queued work as late as it may, so a missing wait gives wrong data."""
        producer, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with producer:
            ours = torch.full((4,), 2.0, device="cuda")
            assert ours.__cuda_array_interface__["stream"] == producer.ptr
            capsule = ours.__dlpack__(stream=consumer.ptr)
        with consumer:
            same(torch.from_dlpack(capsule), [2] * 4)

        class Producer:
            def __dlpack_device__(self):
                return 2, 0

            def __dlpack__(self, stream):
                with producer:
                    return torch.full((4,), 3.0, device="cuda").__dlpack__(stream=stream)

        with consumer:
            same(torch.from_dlpack(Producer()), [3] * 4)


class TestDLPack:
    @each_view
    def test_numpy_both_ways(self, view):
        array = view(VALUES.copy())
        tensor = torch.from_dlpack(array)
        back = np.from_dlpack(tensor)
        tensor += 1
        same(array, view(VALUES) + 1)
        same(back, view(VALUES) + 1)

    @pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "complex64"])
    @pytest.mark.parametrize("export", [to_dlpack, lambda tensor: tensor])
    def test_round_trip(self, device, dtype, export):
        tensor = torch.tensor(VALUES).to(getattr(torch, dtype)).to(device).T
        twin = from_dlpack(export(tensor))
        assert (twin.dtype, twin.device) == (tensor.dtype, tensor.device)
        assert (twin.data_ptr(), twin.stride()) == (tensor.data_ptr(), tensor.stride())

    @pytest.mark.cuda
    def test_bfloat16_with_cupy(self):
        tensor = torch.empty(2, dtype=torch.bfloat16, device="cuda")
        for array in (tensor.cupy(), cupy.asarray(tensor), cupy.from_dlpack(tensor)):
            assert array.dtype == ml_dtypes.bfloat16
            assert torch.from_cupy(array).dtype is torch.bfloat16

    def test_a_capsule_is_writable_and_used_once(self, device):
        tensor = torch.zeros(2, device=device)
        capsule = to_dlpack(tensor)
        from_dlpack(capsule).add_(1)
        same(tensor, [1, 1])
        for bad in (capsule, [1.0]):
            with raises("invalid capsule"):
                from_dlpack(bad)

    def test_copy(self, device):
        tensor = torch.ones(2, device=device)
        for copy in (from_dlpack(tensor, copy=True), from_dlpack(tensor.__dlpack__(copy=True))):
            assert copy.data_ptr() != tensor.data_ptr()
            same(copy, tensor)

    @pytest.mark.cuda
    def test_another_device(self):
        tensor = torch.ones(2, device="cuda")
        same(np.from_dlpack(tensor, device="cpu"), [1, 1])
        assert from_dlpack(np.ones(2), device="cuda").is_cuda
        with raises("copy=False", ValueError):
            from_dlpack(tensor, device="cpu", copy=False)

    def test_refusals(self, device):
        x = torch.ones(2, device=device, requires_grad=True)
        for export in (to_dlpack, from_dlpack, torch.Tensor.__dlpack__):
            with raises("require gradient", BufferError):
                export(x)
        with forward_ad.dual_level(), raises("tangent", BufferError):
            to_dlpack(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
        with raises("stream should be None", BufferError):
            torch.ones(2).__dlpack__(stream=5)
        with raises("DLPack device", BufferError):
            x.detach().__dlpack__(dl_device=(10, 0))


@pytest.mark.cuda
def test_saving_a_cupy_array_says_what_to_do(tmp_path):
    array = torch.ones(2, device="cuda").cupy()
    with raises("It is a CuPy array: make it a tensor", TypeError):
        torch.save({"field": array}, tmp_path / "state.pt")
