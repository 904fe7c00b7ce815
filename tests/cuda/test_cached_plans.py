"""What is kept ready for one call must not serve another that differs from it."""

import cupy
import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._backends.cuda import blas, blas_bias
from autograd_gpu._backends.cuda.launcher import Kernel
from autograd_gpu.nn import functional as F
from support.checks import same

pytestmark = pytest.mark.cuda


def counting(*shape, device="cuda"):
    return (torch.arange(int(np.prod(shape)), device=device) % 7).float().view(shape)


def test_casts_of_one_shape_from_any_layout_and_alignment():
    room = counting(2 * 64 * 64)
    dense, shifted = room[: 64 * 64].view(64, 64), room[1 : 64 * 64 + 1].view(64, 64)
    for source in (dense, shifted, dense.T, room[::2].view(64, 64), dense[:1].expand(64, 64)):
        for dtype in (torch.bfloat16, torch.float16):
            result, expected = source.to(dtype), source.cpu().to(dtype)
            assert result.stride() == expected.stride()
            same(result.float(), expected.float())


def test_pieces_of_one_shape_from_any_place_and_alignment():
    room = counting(300)
    for first, second in ((0, 64), (128, 192), (1, 64), (64, 2), (0, 64)):
        pieces = [room[start : start + 32].view(4, 8) for start in (first, second)]
        same(torch.cat(pieces, 1), torch.cat([each.cpu() for each in pieces], 1))


@pytest.mark.two_gpus
def test_the_same_cast_and_product_on_each_device():
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        x = counting(4, 4, device=device).double()
        same(F.linear(x @ x, x, x[0]), F.linear(x.cpu() @ x.cpu(), x.cpu(), x[0].cpu()))
        same(torch.cat([x, x]), x.cpu().repeat(2, 1))


def test_a_product_follows_its_scales_and_its_bias():
    x, host = counting(4, 4), counting(4, 4, device="cpu")
    for row, alpha, beta in ((0, 1, 1), (1, 1, 1), (1, 2, 1), (1, 2, 3), (1, 1, 0)):
        expected = torch.addmm(host[row], host, host, alpha=alpha, beta=beta)
        same(torch.addmm(x[row], x, x, alpha=alpha, beta=beta), expected)


def test_a_product_follows_the_precision(monkeypatch):
    plain, fused = [], []
    gemm, matmul = blas.cublas.gemm_ex, blas_bias.lt.matmul
    monkeypatch.setattr(blas.cublas, "gemm_ex", lambda *args: plain.append(args[-2]) or gemm(*args))
    monkeypatch.setattr(
        blas_bias.lt, "matmul", lambda *args: fused.append(args[1]) or matmul(*args)
    )
    x = counting(4, 4)
    for precision in ("highest", "high", "highest"):
        monkeypatch.setattr("autograd_gpu._backends.precision.of_float32", precision)
        F.linear(x @ x, x, x[0])
    for first, second, third in (plain, fused):
        assert first == third != second


def test_template_arguments_that_are_equal_in_python():
    kernel = Kernel("", "name")
    spelled = [kernel[each].expression for each in (1, True, np.dtype("f4"), "f4", (True, 1))]
    assert spelled == ["name<1>", "name<true>", "name<float>", "name<f4>", "name<true, 1>"]


def test_each_node_keeps_the_stream_of_its_own_forward():
    x, seen = counting(4, 4).requires_grad_(), []
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            results.append(x.T)
        results[-1].grad_fn.register_prehook(lambda _: seen.append(cupy.cuda.get_current_stream()))
    for result in results:
        result.backward(torch.ones_like(x))
    assert seen == [stream._stream for stream in streams]


def test_a_replay_copies_its_results_to_wherever_they_are_allocated():
    compiled = torch.compile(lambda x: (x + 1, x + 2, x + 3), fullgraph=True)
    kept = []
    for turn in range(12):
        results = compiled(torch.full((8,), float(turn), device="cuda"))
        if turn % 3 == 0:
            kept.append((turn, results))
    for turn, results in kept:
        same(torch.stack(results)[:, 0], [turn + 1.0, turn + 2.0, turn + 3.0])
