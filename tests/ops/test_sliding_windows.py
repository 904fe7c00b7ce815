"""What the records of convolution, pooling and sampling cannot show."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu._backends.cpu import convolution as cpu_convolution
from autograd_gpu._backends.cuda import convolution as cuda_convolution
from autograd_gpu._backends.cuda import pooling as cuda_pooling
from autograd_gpu._backends.cuda import pooling_tiles
from autograd_gpu._backends.cuda import windows as cuda_windows
from autograd_gpu._ops.layers import pooling_primitives
from autograd_gpu.nn import functional as F
from records.pooling import adaptive_max_pool
from support.checks import only_our_kernels, raises, same, to_numpy


def outcome(device):
    """The result and the gradients of a small network that runs every window kernel."""
    torch.manual_seed(0)
    shapes = (5, 4, 6, 6), (6, 2, 3, 3), (6,)
    leaves = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    features = F.conv2d(*leaves, padding=1, groups=2)
    features = F.conv2d(features, leaves[1], stride=(2, 1), padding=2, groups=3)
    result = F.avg_pool2d(F.max_pool2d(features, 3, 1, 1), 2)
    return [result, *torch.autograd.grad(result, leaves, torch.randn(result.shape).to(device))]


@pytest.mark.parametrize("workspace", [1, 500, 3000])
def test_chunks_of_the_batch_add_up(device, monkeypatch, workspace):
    whole = outcome("cpu")
    monkeypatch.setattr(cpu_convolution, "_WORKSPACE", workspace)
    monkeypatch.setattr(cuda_convolution, "_WORKSPACE", workspace)
    for got, want in zip(outcome(device), whole, strict=True):
        same(got, want, 1e-4, 1e-4)


@pytest.mark.cuda
def test_the_kernels_for_huge_arrays_agree(monkeypatch):
    usual = outcome("cuda")
    monkeypatch.setattr(cuda_windows, "_SMALL", 100)
    for got, want in zip(outcome("cuda"), usual, strict=True):
        same(got, want, 0, 0)


@pytest.mark.simulator
@pytest.mark.parametrize("shape", [(64, 16, 128, 128), (1, 16, 1024, 1024)])
def test_the_workspace_is_bounded(shape):
    with cudasim.profile(execute=False):
        x = torch.empty(shape, device="cuda", requires_grad=True)
        weight = torch.empty(1, 16, 5, 5, device="cuda", requires_grad=True)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        F.conv2d(x, weight, padding=2).sum().backward()
    # All the columns at once would take 25 times the input.
    assert torch.cuda.max_memory_allocated() - before < 3.2 * x.nbytes


@pytest.mark.simulator
@pytest.mark.parametrize("outputs", [4, 32])
def test_the_input_gradient_of_a_pointwise_convolution_needs_no_columns(outputs):
    x, weight = torch.randn(3, 8, 12, 12).cuda().requires_grad_(), torch.randn(outputs, 8, 1, 1)
    result = F.conv2d(x, weight.cuda())
    grad = torch.randn_like(result)
    with cudasim.profile() as counts:
        (found,) = torch.autograd.grad(result, x, grad)
    ours = [array.nbytes for launch in counts.trace for array in launch.arrays]
    assert max(ours) < grad.nbytes / 2  # only the filters are moved, and cuBLAS does the rest
    same(found, torch.einsum("nkhw,kc->nchw", grad.cpu(), weight[..., 0, 0]), 1e-5, 1e-5)


def by_definition(x, weight, bias, stride, padding, dilation):
    """A 2D convolution as a sum over taps."""
    padded = F.pad(x, [padding] * 4)
    height, width = (
        size - (taps - 1) * dilation
        for size, taps in zip(padded.shape[2:], weight.shape[2:], strict=True)
    )
    total = bias[:, None, None]
    for i, j in np.ndindex(weight.shape[2:]):
        taps = padded[..., i * dilation :, j * dilation :][..., :height:stride, :width:stride]
        total = total + torch.einsum("nchw,oc->nohw", taps, weight[..., i, j])
    return total


@pytest.mark.parametrize("workspace", [2**25, 2000])
@pytest.mark.parametrize(
    ("size", "filters", "options"),
    [
        ((12, 16), (4, 3, 3, 3), (1, 1, 1)),
        ((12, 16), (7, 3, 3, 3), (1, 2, 2)),
        ((13, 11), (4, 3, 1, 1), (1, 0, 1)),
        ((13, 11), (4, 3, 1, 1), (1, 1, 1)),
        ((70, 2), (2, 3, 2, 7), (1, 3, 1)),
        ((27, 25), (2, 3, 3, 2), (2, 1, 1)),
    ],
)
def test_images_large_enough_for_a_product_each(
    device, monkeypatch, size, filters, options, workspace
):
    monkeypatch.setattr(cuda_convolution, "_WORKSPACE", workspace)
    values = [torch.randn(shape) for shape in ((2, 3, *size), filters, filters[:1])]
    agree(
        lambda *args: F.conv2d(*args, *options),
        lambda *args: by_definition(*args, *options),
        values,
        device,
    )


@pytest.mark.parametrize("options", [(1, 1, 1), (2, 5, 2)])
def test_a_filter_for_each_channel(device, options):
    def one_by_one(x, weight, bias):
        channels = zip(x.split(1, 1), weight.split(1), bias.split(1), strict=True)
        return torch.cat([by_definition(*each, *options) for each in channels], 1)

    values = [torch.randn(shape) for shape in ((3, 2, 21, 23), (2, 1, 4, 3), (2,))]
    agree(lambda *args: F.conv2d(*args, *options, groups=2), one_by_one, values, device)


def agree(function, reference, values, device):
    """Compare the result and the gradients with those of ``reference`` in float64 on the CPU."""
    leaves = [each.detach().to(device).requires_grad_() for each in values]
    exact = [each.double().requires_grad_() for each in values]
    result, wanted = function(*leaves), reference(*exact)
    grad = torch.randn(wanted.shape)
    same(result, wanted, 1e-4, 1e-4)
    grads = torch.autograd.grad(result, leaves, grad.to(device))
    for got, want in zip(grads, torch.autograd.grad(wanted, exact, grad.double()), strict=True):
        same(got, want, 1e-4, 1e-4)


@pytest.mark.parametrize(("pool", "fold"), [(F.max_pool2d, torch.amax), (F.avg_pool2d, torch.mean)])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((3, 37, 41), 3, 2),  # tiles that start inside planes, and at odd addresses
        ((150, 4, 6), 2, 2),  # many planes to a tile
        ((1, 3, 4001), 3, 3),  # rows too long to stage
        ((2, 34, 17), 17, 17),  # more taps than a byte counts
        ((5, 9, 9), 9, 9),  # whole planes
    ],
)
def test_pooling_many_tiles(device, pool, fold, shape, kernel, stride):
    agree(
        lambda x: pool(x, kernel, stride),
        lambda x: fold(x.unfold(1, kernel, stride).unfold(2, kernel, stride), (3, 4)),
        [torch.randn(shape)],
        device,
    )


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype", "window", "ceil_mode"),
    [
        ((5, 30, 40), torch.bfloat16, (3, 2, 1), False),
        ((5, 31, 36), torch.float32, (3, 2, 0), True),  # the last window overhangs
        ((9, 21, 26), torch.float32, ((2, 5), (3, 1), (1, 2)), False),  # runs of two
        ((70, 64), torch.float32, (3, 4, 1), False),  # pixels in no window
        ((3, 9, 10, 16), torch.float64, (2, 2, 0), True),
    ],
    ids=str,
)
def test_unrolled_pooling_agrees_with_the_cpu(shape, dtype, window, ceil_mode):
    rank = len(shape) - 1
    largest, mean = (getattr(F, f"{kind}_pool{rank}d") for kind in ("max", "avg"))
    x = torch.randint(-8, 8, shape).to(dtype)  # with ties
    for pool, options in ((largest, {}), (mean, {}), (mean, {"count_include_pad": False})):
        found = []
        for leaf in (x.cuda().requires_grad_(), x.clone().requires_grad_()):
            result = pool(leaf, *window, ceil_mode=ceil_mode, **options)
            found.append([result, *torch.autograd.grad(result, leaf, result.detach())])
        for got, want in zip(*found, strict=True):
            same(got, want, 4 * torch.finfo(dtype).eps, 4 * torch.finfo(dtype).eps)


def awkward_values(shape, dtype):
    """Few distinct numbers, so that there are ties, and whole windows of minus infinity."""
    numbers = [-np.inf, -1, -0.0, 0, 1, np.inf, np.nan]
    odds = [0.65, 0.08, 0.08, 0.08, 0.05, 0.02, 0.04]
    return torch.from_numpy(np.random.default_rng(0).choice(numbers, shape, p=odds)).to(dtype)


def max_pooled(x, window, grad, kind="max"):
    """The maxima, their places and a gradient. ``grad`` lays out the incoming one."""
    x = x.detach().requires_grad_()
    result, indices = getattr(F, f"{kind}_pool{x.ndim - 2}d")(x, *window, return_indices=True)
    numbers = (torch.arange(result.numel()) % 7).to(result).view(result.shape)
    return result, indices, *torch.autograd.grad(result, x, grad(numbers))


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def some_channels(x):
    return torch.cat([x[:, :1], x], 1)[:, 1:]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype", "window", "layout"),
    [
        # So many windows that a thread takes a strip of them.
        ((5, 41, 35, 37), torch.float32, (3, 1, 1), torch.clone),
        ((3, 60, 1501), torch.float32, (2, 1, 1), torch.clone),
        ((2, 16, 55, 55), torch.bfloat16, (3, 2), channels_last),
        ((2, 8, 9, 10, 11), torch.float32, (3, 2, 1, 1, True), channels_last),
        ((3, 13, 27, 27), torch.bfloat16, (3, 2), some_channels),
        ((2, 3, 4, 30, 40), torch.bfloat16, ((1, 3, 3), (1, 2, 2), (0, 1, 1)), some_channels),
        # Slices so large that blocks walk through bands of them, from one plane into the next.
        ((2, 3, 6, 102, 120), torch.float32, (3, 2, 1), some_channels),
        ((1, 3, 5, 131, 127), torch.bfloat16, ((2, 3, 2), (1, 2, 3), 1, 2, True), torch.clone),
        # A team of threads for each plane.
        ((3, 37, 9, 9), torch.bfloat16, (9,), torch.clone),
        ((2, 5, 1200), torch.float32, (1200,), some_channels),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_max_pooling_picks_as_the_cpu_does(shape, dtype, window, layout):
    x = awkward_values(shape, dtype)
    x[:, 0], x[:, 1] = -np.inf, x[:, 1].nan_to_num()
    found = max_pooled(layout(x.cuda()), window, layout)
    for got, want in zip(found, max_pooled(x, window, layout), strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(want))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((5, 30, 10, 9), (7, 13)),  # many planes to a tile
        ((1, 3, 120, 101), (50, 7)),  # planes too large to stage whole
        ((1, 3, 75, 61), (4, 3)),  # a team of threads for each window
    ],
    ids=str,
)
def test_uneven_adaptive_maxima_pick_as_the_cpu_does(shape, size):
    x = awkward_values(shape, torch.float32)
    x[:, 0], x[:, 1] = -np.inf, x[:, 1].nan_to_num()
    found = max_pooled(x.cuda(), [size], torch.clone, "adaptive_max")
    for got, want in zip(found, max_pooled(x, [size], torch.clone, "adaptive_max"), strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(want))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "size", "dtype"),
    [
        ((25_001,), (2,), torch.float64),  # several blocks for each window
        ((211, 203), (2, 1), torch.bfloat16),
        ((23, 1201), (2, 37), torch.float32),  # a block has only some columns
        ((301, 3), (2, 2), torch.float16),  # and here several rows of windows
        ((19, 21, 45), (2, 2, 2), torch.float32),
    ],
    ids=str,
)
def test_large_adaptive_windows_that_start_anywhere(shape, size, dtype):
    values = awkward_values((1, 4, *shape), dtype)
    values[:, 0], values[:, 1] = -np.inf, torch.randint(-99, 99, shape)
    values[:, 2] = values[:, 2].nan_to_num(0, 0, -1).clamp(max=0)  # zeros of either sign win
    x = torch.cat([values.new_ones(3), values.flatten()]).cuda()[3:].view(values.shape)
    found, wanted = (max_pooled(each, [size], torch.clone, "adaptive_max") for each in (x, values))
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(want))
    same(found[0][:, :3].signbit(), wanted[0][:, :3].signbit())
    mean = getattr(F, f"adaptive_avg_pool{len(size)}d")
    got, want = (to_numpy(mean(each, size).double()) for each in (x, values))
    np.testing.assert_allclose(got, want, 4 * torch.finfo(dtype).eps, 1e-6)


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 3, 301), (7,)), ((1, 3, 130, 3), (2, 2)), ((1, 3, 5, 67), (3, 2))]
)
def test_long_adaptive_windows_pick_the_first_tie_or_the_last_nan(monkeypatch, shape, size):
    x = awkward_values(shape, torch.float32)
    x[:, 0], x[:, 1] = -np.inf, x[:, 1].nan_to_num()
    monkeypatch.setattr(pooling_primitives, "_ADAPTIVE_WORKSPACE", 2 * x[0, 0].numel())
    found = max_pooled(x, [size], torch.clone, "adaptive_max")
    wanted = adaptive_max_pool(len(size), x.numpy(), size, return_indices=True)
    for got, want in zip(found[:2], wanted, strict=True):
        np.testing.assert_array_equal(to_numpy(got), want)


@pytest.mark.cuda
def test_means_of_large_volumes():
    agree(
        lambda x: F.avg_pool3d(x, 2),
        lambda x: x[:, :4, :130].reshape(3, 2, 2, 65, 2, 66, 2).mean((2, 4, 6)),
        [torch.randn(3, 5, 131, 132)],
        "cuda",
    )


@pytest.mark.cuda
def test_strips_of_means_count_their_own_pixels():
    x = torch.randint(-8, 8, (1, 8, 41, 50)).float()
    pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)
    same(pool(channels_last(x.cuda())), pool(x), 1e-6, 1e-6)


def test_unfold_copies_even_single_pixels(device):
    x = torch.zeros(1, 2, 3, 3, device=device)
    F.unfold(x, 1).add_(1)
    F.fold(x.view(1, 2, 9), 3, 1).add_(1)
    same(x, np.zeros(x.shape))


def test_convolution_saves_only_its_arguments():
    x, weight = (torch.ones(1, 1, 3, 3, requires_grad=True) for _ in range(2))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        F.conv2d(x, weight, padding=1)
    assert [each.data_ptr() for each in saved] == [x.data_ptr(), weight.data_ptr()]


def test_autocast_lowers_convolutions(device):
    layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.ConvTranspose2d(2, 1, 2)
    model = nn.Sequential(*layers).to(device)
    with torch.autocast(device, torch.bfloat16):
        result = model(torch.randn(2, 1, 5, 5).to(device))
    result.sum().backward()
    assert result.dtype is torch.bfloat16
    assert {each.grad.dtype for each in model.parameters()} == {torch.float32}


def test_a_window_of_only_padding_has_no_maximum():
    with raises("a window holds no element of the input"):
        F.max_pool1d(torch.ones(1, 2), 2, padding=1, dilation=3)


def test_infinity_reaches_only_the_windows_that_hold_it(device):
    x = torch.tensor([[1, 2, np.inf, 4, 5]], device=device)
    same(F.adaptive_avg_pool1d(x, 3), [[1.5, np.inf, 4.5]])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 50, 10, 10), (7, 7)),
        ((1, 2, 120, 101), (7, 130)),  # in bands of rows, from one plane into the next
        ((1, 2, 3, 12_001), (2, 7000)),  # not even a row fits
        ((1, 3, 75, 61), (4, 3)),  # a team of threads for each window
        ((1, 1, 401, 399), (1, 2)),  # several blocks for each
    ],
    ids=str,
)
def test_uneven_adaptive_windows_in_tiles_and_in_large_planes(shape, size):
    x, grad, results = torch.randn(shape), torch.randn(*shape[:2], *size), []
    for own in (x.cuda().requires_grad_(), x.requires_grad_()):
        pooled = F.adaptive_avg_pool2d(own, size)
        results.append([pooled, *torch.autograd.grad(pooled, own, grad.to(own.device))])
    for got, want in zip(*results, strict=True):
        same(got, want, 1e-6, 1e-6)


def test_a_long_uneven_window_keeps_its_digits(device):
    same(F.adaptive_avg_pool1d(torch.full((1, 200_001), 1.1, device=device), 2), [[1.1] * 2], 1e-5)


def test_points_outside_any_image_read_zero(device):
    image = torch.full((1, 1, 2, 2), np.inf, device=device)
    grid = torch.tensor([[[[5, 0], [0, -1e30], [np.inf, 0], [0, np.nan]]]], device=device)
    same(F.grid_sample(image, grid, align_corners=False), np.zeros((1, 1, 1, 4)))


def test_the_default_alignment_warns():
    with pytest.warns(UserWarning, match="align_corners=False") as caught:
        grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, 1, 2))
    assert caught[0].filename == __file__
    assert to_numpy(grid).ravel().tolist() == [-0.5, 0, 0.5, 0]


@pytest.mark.simulator
def test_resampling_stays_on_the_gpu():
    x = torch.randn(1, 1, 3, 5).cuda().requires_grad_()
    theta = torch.eye(2, 3)[None].cuda()
    with only_our_kernels(), cudasim.profile() as counts:
        resized = F.interpolate(F.pad(x, (1, 1, 0, 1), "reflect"), (5, 3), mode="bilinear")
        grid = F.affine_grid(theta, (1, 1, 3, 3), align_corners=False)
        F.adaptive_avg_pool2d(F.grid_sample(resized, grid, align_corners=False), 2).sum().backward()
    assert counts.host_syncs == 0


@pytest.mark.simulator
@pytest.mark.parametrize("shape", [(2, 16, 41, 50), (1, 12, 9, 70)], ids=str)
def test_channels_last_images_are_pooled_in_place(shape):
    x = torch.randn(shape)
    last = x.cuda().contiguous(memory_format=torch.channels_last)
    for pool in nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2), nn.MaxPool2d(2, 1, 1, 2):
        with cudasim.profile() as counts:
            result = pool(last)
        assert counts.launches == 1
        same(result, pool(x), 1e-6, 1e-6)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("shape", "dtype", "window"),
    [
        ((2, 16, 7, 25, 47), torch.float32, (3, 2, 1, 1, True)),  # the last walk is short
        ((1, 8, 5, 50, 61), torch.float16, ((2, 3, 2), (1, 2, 3), 1, 2)),
        ((1, 6, 4, 45, 71), torch.float64, (2,)),
    ],
    ids=str,
)
def test_channels_last_volumes_are_pooled_in_place(monkeypatch, shape, dtype, window):
    monkeypatch.setattr(pooling_tiles, "ENOUGH_BLOCKS", 1)  # as if these few filled the GPU
    monkeypatch.setattr(cuda_pooling, "plan_walk", pooling_tiles.plan_walk.__wrapped__)
    x = awkward_values(shape, dtype)
    x[:, 0], x[:, 1] = -np.inf, torch.randint(-8, 8, shape[2:])
    last = channels_last(x.cuda())
    with cudasim.profile() as counts:
        found = *F.max_pool3d(last, *window, return_indices=True), F.avg_pool3d(last, *window[:3])
    assert counts.launches == 3
    wanted = *F.max_pool3d(x, *window, return_indices=True), F.avg_pool3d(x, *window[:3])
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(to_numpy(got), to_numpy(want), 1e-6)
