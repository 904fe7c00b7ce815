"""Softmax, cross-entropy, layer norm and embedding, at each length that takes another way."""

import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends import determinism
from autograd_gpu._backends.cuda import dense_cross_entropy, lines, parameter_totals, rows, softmax
from autograd_gpu._backends.cuda.chip import Chip, chip
from autograd_gpu.nn import functional as F
from support.checks import raises, same, to_numpy

TOLERANCES = {torch.float64: 1e-13, torch.float32: 3e-6, torch.bfloat16: 8e-3, torch.float16: 1e-3}


def plan_for(monkeypatch, gpu):
    plans = rows.summarize_and_map, rows.only_map
    monkeypatch.setattr(rows, "chip", lambda device: gpu)
    for each in plans:
        each.cache_clear()
    yield
    for each in plans:
        each.cache_clear()


@pytest.fixture
def small_chip(monkeypatch):
    """A GPU with little shared memory, for which rows of a few ten thousand are long."""
    yield from plan_for(monkeypatch, Chip(4, min(chip(0).shared_bytes, 100_000)))


@pytest.fixture
def small_clusters(monkeypatch):
    if chip(0).cluster_blocks == 1:
        pytest.skip("the GPU has no clusters")
    yield from plan_for(monkeypatch, chip(0)._replace(shared_bytes=60_000))


def drawn(device, *shape, dtype=torch.float32, shift=0):
    values = (torch.randn(*shape, dtype=torch.float64) + shift).to(dtype)
    return values.to(device).requires_grad_(), to_numpy(values).astype(float)


def assert_close(actual, expected, dtype=torch.float32):
    for got, want in zip(actual, expected, strict=True):
        same(got, want, 0, TOLERANCES[dtype] * np.abs(want).max())


# Part of a warp, a warp, several teams to a block, shared memory, two passes; most are ragged.
SHAPES = [(70, 8), (9, 10), (5, 131), (7, 1283), (3, 20_001), (2, 50_257)]
CASES = [(shape, torch.float32) for shape in SHAPES]
CASES += [((345, 49), torch.bfloat16), ((1700, 10), torch.float32)]  # enough rows for tiles
CASES += [((9, 1283), torch.bfloat16), ((2, 40_003), torch.bfloat16), ((2, 20_001), torch.float64)]


def check_softmax(device, shape, dim, dtype, log):
    (x, values), (grad, g) = (
        drawn(device, *shape, dtype=dtype, shift=9),
        drawn(device, *shape, dtype=dtype),
    )
    result = x.log_softmax(dim) if log else x.softmax(dim)
    expected = scipy.special.log_softmax(values, dim)
    weights = np.exp(to_numpy(result).astype(float)) if log else to_numpy(result)
    scaled = g if log else g * weights
    slopes = scaled - weights * scaled.sum(dim, keepdims=True)
    actual = result, *torch.autograd.grad(result, x, grad)
    assert_close(actual, [expected if log else np.exp(expected), slopes], dtype)


@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_softmax_of_rows(device, small_chip, shape, dtype):
    check_softmax(device, shape, 1, dtype, log=False)


def check_normalize(x, values, dim):
    grad, g = drawn("cuda", *x.shape, dtype=x.dtype)
    result, norm = F.normalize(x, dim=dim), np.linalg.norm(values, axis=dim, keepdims=True)
    unit = values / norm
    slopes = (g - unit * (g * unit).sum(dim, keepdims=True)) / norm
    assert_close([result, *torch.autograd.grad(result, x, grad)], [unit, slopes], x.dtype)
    assert result.stride() == (x * 1).stride()


@pytest.mark.cuda
@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_normalizing_rows(small_chip, shape, dtype):
    check_normalize(*drawn("cuda", *shape, dtype=dtype), 1)


@pytest.mark.cuda
def test_normalizing_rows_that_a_cluster_shares(small_clusters):
    check_normalize(*drawn("cuda", 2, 50_257), 1)


@pytest.mark.cuda
def test_normalizing_any_dimension_of_a_permuted_tensor():
    x, values = drawn("cuda", 3, 5, 9)
    for dim in range(3):
        check_normalize(x.permute(2, 0, 1)[1:], values.transpose(2, 0, 1)[1:], dim)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 37, 4, 6), torch.bfloat16),
        ((2, 5, 7), torch.float64),
        ((1, 3, 131, 131), torch.float32),  # odd planes in packs
        ((2, 5000, 8), torch.float32),  # only a forward would stay on chip
        ((1, 9000, 8), torch.float32),
    ],
    ids=str,
)
def test_normalizing_channels(shape, dtype):
    x, values = drawn("cuda", *shape, dtype=dtype)
    check_normalize(x, values, 1)
    misaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(shape)
    check_normalize(misaligned, values, 1)


@pytest.mark.cuda
def test_normalize_takes_a_saved_input_back_in_another_layout():
    x, values = drawn("cuda", 3, 5, 9)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t.mT.contiguous().mT):
        for dim in (1, 2):
            check_normalize(x, values, dim)


@pytest.mark.cuda
def test_softmax_of_rows_that_a_cluster_shares(small_clusters):
    check_softmax("cuda", (2, 50_257), 1, torch.float32, log=False)
    x = torch.full((2, 50_257), -np.inf, device="cuda")
    x[0, 30_000], x[1, 0], x[1, -1] = -1e30, 5, 5
    assert to_numpy(x.softmax(1)[x > -np.inf]).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("shape", [(3, 5, 8), (2, 300, 12), (2, 70, 3), (1, 9000, 2)], ids=str)
def test_log_softmax_of_columns(device, shape):
    check_softmax(device, shape, 1, torch.float32, log=True)


@pytest.mark.cuda
@pytest.mark.parametrize("length", [7, 14, 30])
def test_short_columns_stay_on_a_chip_with_little_shared_memory(monkeypatch, length):
    monkeypatch.setattr(lines, "chip", lambda device: Chip(4, min(chip(0).shared_bytes, 64_000)))
    monkeypatch.setattr(lines, "_keeping", lines._keeping.__wrapped__)
    monkeypatch.setattr(softmax, "_along_long_lines", lambda *_: pytest.fail("read twice"))
    check_softmax("cuda", (3, length, 16), 1, torch.bfloat16, log=True)


def test_long_columns_may_be_masked_or_hold_infinity(device):
    x = torch.full((1, 9000, 3), -np.inf, device=device)
    x[0, 8000, 0], x[0, 0, 1], x[0, -1, 1], x[0, 5, 2], x[0, 6, 2] = -1e30, 5, 5, np.inf, 0
    result = x.log_softmax(1)
    same(result[..., :2][x[..., :2] > -np.inf], [-np.log(2), 0, -np.log(2)], 1e-6)
    assert result[..., 2].isnan().all()


def test_a_mask_may_cover_whole_segments_of_a_row(device, small_chip):
    x = torch.full((2, 50_257), -np.inf, device=device)
    x[0, 30_000], x[1, 0], x[1, -1] = -1e30, 5, 5
    assert to_numpy(x.softmax(1)[x > -np.inf]).tolist() == [1, 0.5, 0.5]
    losses = F.cross_entropy(x, torch.tensor([30_000, 0], device=device), reduction="none")
    same(losses, [0, np.log(2)], 1e-6)


@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_cross_entropy_of_rows(device, shape, dtype):
    """Wide logits lie far from zero, which must cost no precision."""
    shift, count = 3000 if dtype.itemsize > 2 else 0, shape[0]
    x, values = drawn(device, *shape, dtype=dtype, shift=shift)
    labels = np.append(np.random.default_rng(0).integers(0, shape[1], count - 1), shape[1] - 1)
    for reduction, smoothing, ignored in ("mean", 0, -100), ("none", 0.25, int(labels[0])):
        counted = (labels != ignored)[:, None]
        wanted = (labels[:, None] == np.arange(shape[1])) * (1 - smoothing) + smoothing / shape[1]
        log_chances = scipy.special.log_softmax(values, 1)
        losses = -(log_chances * wanted * counted).sum(1)
        options = {"reduction": reduction, "label_smoothing": smoothing, "ignore_index": ignored}
        loss = F.cross_entropy(x, torch.tensor(labels, device=device), **options)
        grad, g = drawn(device, *loss.shape, 1, dtype=dtype)
        slopes = (np.exp(log_chances) - wanted) * counted * g
        expected = (losses, slopes) if loss.ndim else (losses.mean(), slopes / count)
        assert_close([loss, *torch.autograd.grad(loss, x, grad[..., 0])], expected, dtype)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[(shape, torch.float32) for shape in [(5, 131), (2, 20_004), (2, 70, 12), (3, 5, 7)]],
        ((3, 264), torch.bfloat16),
        ((1700, 10), torch.float32),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_labels", [False, True])
def test_cross_entropy_with_a_share_for_each_class(device, shape, dtype, has_labels):
    check_shares(device, shape, dtype, has_labels)


def check_shares(device, shape, dtype, has_labels):
    """The logits lie far from zero, which must cost no precision."""
    (x, values), rng = drawn(device, *shape, dtype=dtype, shift=3000), np.random.default_rng(0)
    weight = rng.random(shape[1], np.float32).astype(float)
    given, counted = rng.random(shape, np.float32) / shape[1], 1
    wanted = np.moveaxis(given, 1, -1)
    if has_labels:
        given = rng.integers(0, shape[1], wanted.shape[:-1])
        given.flat[0] = -100
        wanted, counted = given[..., None] == np.arange(shape[1]), given[..., None] != -100
    shares = (wanted * 0.75 + 0.25 / shape[1]) * weight * counted
    logs = scipy.special.log_softmax(np.moveaxis(values, 1, -1), -1)
    with torch.autocast(device, torch.bfloat16):
        target, weights = torch.tensor(given).to(device), torch.tensor(weight).float().to(device)
        loss = F.cross_entropy(x, target, weights, reduction="none", label_smoothing=0.25)
    grad, g = drawn(device, *loss.shape, 1)
    slopes = (np.exp(logs) * shares.sum(-1, keepdims=True) - shares) * g
    assert_close([loss], [-(shares * logs).sum(-1)])
    assert_close(torch.autograd.grad(loss, x, grad[..., 0]), [np.moveaxis(slopes, -1, 1)], dtype)


@pytest.fixture
def odd_packs(monkeypatch):
    """Asserts that odd planes are taken in packs, as if a few filled the GPU."""
    planned = []

    def noting(planner):
        return lambda *args: planned.append(planner(*args)) or planned[-1]

    monkeypatch.setattr(lines, "chip", lambda device: chip(device)._replace(processors=1))
    monkeypatch.setattr(lines, "_keeping", lines._keeping.__wrapped__)
    for module in (lines, dense_cross_entropy):
        monkeypatch.setattr(module, "lines_of", noting(lines.lines_of))
    yield
    assert planned and all(each.is_odd for each in planned)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 5, 475), torch.float32),  # with its last warp full
        ((2, 35, 477), torch.float32),  # and here nearly idle
        ((3, 9, 723), torch.bfloat16),
        ((2, 3, 181), torch.float64),
    ],
    ids=str,
)
def test_softmax_down_odd_planes(odd_packs, shape, dtype):
    check_softmax("cuda", shape, 1, dtype, log=True)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype", "has_labels"),
    [((3, 35, 477), torch.bfloat16, True), ((3, 5, 363), torch.float32, False)],
    ids=str,
)
def test_cross_entropy_down_odd_planes(odd_packs, shape, dtype, has_labels):
    check_shares("cuda", shape, dtype, has_labels)


def test_classes_that_a_label_leaves_out_may_be_masked(device):
    x = torch.tensor([[[0, -np.inf], [-np.inf, 5], [0, -np.inf]]], device=device)
    labels, weight = torch.tensor([[2, 1]], device=device), torch.full((3,), 2.0, device=device)
    same(F.cross_entropy(x, labels, reduction="none"), [[np.log(2), 0]], 1e-6)
    same(F.cross_entropy(x[0].T, labels[0], weight, reduction="none"), [np.log(4), 0], 1e-6)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
def test_a_masked_class_counts_only_if_it_has_a_share(device, mask):
    x = torch.tensor([[mask] * 199 + [7]] * 2, device=device)
    labels = torch.tensor([199, 0], device=device)
    same(F.cross_entropy(x, labels, reduction="none"), [0, -mask], 1e-6)
    same(F.cross_entropy(x[:1, -2:], labels[:1] - 198, label_smoothing=0.5), -mask / 4, 1e-6)


@pytest.mark.parametrize("smoothing", [0, 0.25])
def test_class_weights_may_be_learned(smoothing):
    x, weight = torch.randn(2, 3, 2).double(), torch.rand(3).double() + 1
    for target in (torch.tensor([[0, -100], [2, 1]]), torch.rand(2, 3, 2).double()):
        assert torch.autograd.gradcheck(
            lambda x, weight, y=target: F.cross_entropy(x, y, weight, label_smoothing=smoothing),
            (x.requires_grad_(), weight.requires_grad_()),
        )


@pytest.mark.cuda
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_likelihood_of_many_labels_in_any_layout(reduction):
    logs, labels, weight = torch.randn(3, 31, 29, 5), torch.randint(5, (3, 29, 31)), torch.rand(10)
    results = []
    for device in ("cuda", "cpu"):
        x = logs.to(device, copy=True).requires_grad_()
        given = x.movedim(-1, 1), labels.to(device).mT, weight.to(device)[::2]
        loss = F.nll_loss(*given, ignore_index=2, reduction=reduction)
        results.append([to_numpy(loss), to_numpy(*torch.autograd.grad(loss, x, loss))])
    assert_close(*results)


def test_the_likelihood_with_every_label_ignored(device):
    x = torch.full((2, 3), -np.inf, device=device, requires_grad=True)
    loss = F.nll_loss(x, torch.tensor([-100, -100], device=device))
    assert loss.isnan() and not torch.autograd.grad(loss, x)[0].any()


def test_cross_entropy_with_every_row_ignored(device):
    x = torch.full((3, 4), np.nan, device=device, requires_grad=True)
    labels = torch.full((3,), -100, device=device)
    loss = F.cross_entropy(x, labels)
    assert loss.isnan().item() and F.cross_entropy(x, labels, reduction="sum").item() == 0
    same(torch.autograd.grad(loss, x)[0], np.zeros((3, 4)))


@pytest.mark.parametrize("label", [-1, 50_257])
def test_a_bad_label_is_found_in_a_long_row(device, label):
    with raises(f"Target {label} is out of bounds", IndexError):
        logits = torch.zeros(1, 50_257, device=device)
        F.cross_entropy(logits, torch.tensor([label], device=device)).item()


def layer_norm_by_hand(x, weight, bias, grad):
    x = x - x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    unit, g = x * rstd, grad * weight
    along = g.mean(1, keepdims=True) + unit * (g * unit).mean(1, keepdims=True)
    return unit * weight + bias, rstd * (g - along), (grad * unit).sum(0), grad.sum(0)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[
            (shape, torch.float32)
            for shape in [(300, 384), (2, 8200), (18, 10_244), (35, 16_388), (2, 41_003)]
        ],
        ((2, 9000), torch.float64),
        ((70, 150), torch.float32),  # rows that are aligned to half a vector
        ((4000, 21), torch.float32),  # several tiles to a block
    ],
    ids=str,
)
def test_layer_norm_of_rows(device, small_chip, shape, dtype):
    pairs = [
        drawn(device, *own, dtype=dtype, shift=3) for own in (shape, shape[1:], shape[1:], shape)
    ]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    result = F.layer_norm(inputs[0], shape[1:], *inputs[1:])
    actual = result, *torch.autograd.grad(result, inputs, grad)
    assert_close(actual, layer_norm_by_hand(*arrays), dtype)


@pytest.mark.parametrize("wanted", range(3))
def test_layer_norm_gives_any_one_gradient(device, wanted):
    pairs = [drawn(device, *own) for own in ((70, 384), (384,), (384,), (70, 384))]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    inputs = [each.requires_grad_(number == wanted) for number, each in enumerate(inputs)]
    F.layer_norm(inputs[0], [384], *inputs[1:]).backward(grad)
    assert_close([inputs[wanted].grad], [layer_norm_by_hand(*arrays)[wanted + 1]])


ALONG_ROWS = {
    "softmax": lambda x, weight: x.softmax(-1),
    "layer_norm": lambda x, weight: F.layer_norm(x, weight.shape, weight),
    "cross_entropy": lambda x, weight: F.cross_entropy(
        x[0], torch.arange(x.shape[1], device=x.device), reduction="none"
    ),
    "dense_cross_entropy": lambda x, weight: F.cross_entropy(x.mT, x.mT.detach(), reduction="none"),
}


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "dtype", "columns", "first", "length"),
    [
        ("layer_norm", torch.float32, 384, 384, 768),  # whole packs
        ("softmax", torch.float32, 1283, 0, 1287),  # as ragged as the result
        ("softmax", torch.bfloat16, 1283, 3, 1289),
        ("softmax", torch.bfloat16, 20_000, 1, 20_001),
        ("layer_norm", torch.float32, 1283, 3, 1289),
        ("cross_entropy", torch.float32, 1283, 1, 1286),
        ("dense_cross_entropy", torch.float32, 1283, 0, 1287),
    ],
)
def test_rows_that_lie_apart_are_read_in_place(name, dtype, columns, first, length):
    def apart():
        whole = torch.full((2, 4, length), np.nan, dtype=dtype)
        whole[:, :-1, first : first + columns] = torch.randn(2, 3, columns)
        return whole.cuda()[:, :-1, first : first + columns]

    def run(x, weight, grad):
        inputs = x.requires_grad_(), weight.requires_grad_()
        result = ALONG_ROWS[name](*inputs)
        grad = grad if result.ndim == 3 else torch.ones_like(result)
        return result, *torch.autograd.grad(result, inputs[: 1 + (name == "layer_norm")], grad)

    given = apart(), torch.randn(columns).to("cuda", dtype), apart()
    expected = run(*[each.cpu().double() for each in given])
    with cudasim.profile() as counts:
        actual = run(*given)
    assert counts.trace[name == "cross_entropy"].name == f"{name}_forward"  # after its labels
    assert name not in ("softmax", "layer_norm") or all(name in at.name for at in counts.trace)
    assert_close(actual, [to_numpy(each) for each in expected], dtype)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "shape", "is_grad_transposed", "least_shared_kb"),
    [
        ("layer_norm", (3, 96, 60), False, 121),  # not on sm_75 or sm_86
        ("layer_norm", (2, 136, 33), False, 87),  # a block has whole odd planes; not on sm_75
        ("layer_norm", (5, 21, 163), True, 0),  # odd planes in tiles
        ("softmax", (3, 77, 76), True, 97),  # not on sm_75
        ("softmax", (5, 21, 163), True, 0),
    ],
)
def test_transposed_rows_are_read_in_place(name, shape, is_grad_transposed, least_shared_kb):
    """Rows are copied on a GPU that has no room for what two blocks keep."""

    def run(x, weight, grad):
        inputs = x.mT.requires_grad_(), weight.requires_grad_()
        result = ALONG_ROWS[name](*inputs)
        grad = grad.mT if is_grad_transposed else grad.view(result.shape)
        return result, *torch.autograd.grad(result, inputs[: 1 + (name == "layer_norm")], grad)

    given = [torch.randn(own).cuda() for own in (shape, shape[1], shape)]
    expected = run(*[each.cpu().double() for each in given])
    with cudasim.profile() as counts:
        actual = run(*given)
    has_room = chip(0).shared_bytes >= least_shared_kb << 10
    launched = {launch.name for launch in counts.trace} - {"parameter_totals"}
    assert all(name in each for each in launched) == has_room
    assert_close(actual, [to_numpy(each) for each in expected])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype", "offset"),
    [
        ((5, 21, 163), torch.float32, 3),  # the array starts and ends within a pack
        ((23, 21, 35), torch.float32, 0),  # several planes to a tile
        ((3, 19, 296), torch.bfloat16, 1),  # only the start is odd
        ((1, 3, 5501), torch.float16, 0),
        ((2, 150, 57), torch.float64, 1),
        ((2, 768, 49), torch.float32, 0),  # a cluster keeps the planes
        ((3, 136, 35), torch.bfloat16, 0),
    ],
    ids=str,
)
def test_log_softmax_of_the_channels_of_odd_planes(shape, dtype, offset):
    values = torch.randn(shape).to(dtype)
    values[0, 0, 0], values[0, -1, 2], values[-1, 1:, -1] = np.nan, np.inf, -np.inf
    x = torch.empty(values.numel() + offset, dtype=dtype, device="cuda")[offset:].view(shape)
    got, want = (to_numpy(each.mT.log_softmax(-1)) for each in (x.copy_(values), values))
    np.testing.assert_allclose(got, want, TOLERANCES[dtype], TOLERANCES[dtype])


@pytest.mark.cuda
def test_cross_entropy_of_transposed_odd_rows():
    def run(x, labels):
        losses = F.cross_entropy(x.requires_grad_().T, labels, reduction="none")
        return losses, *torch.autograd.grad(losses.sum(), x)

    x, labels = torch.randn(21, 801), torch.randint(21, (801,))
    assert_close(run(x.cuda(), labels.cuda()), [to_numpy(each) for each in run(x, labels)])


@pytest.fixture
def turing(monkeypatch):
    yield from plan_for(monkeypatch, Chip(40, 63 << 10))


@pytest.mark.simulator
@pytest.mark.parametrize("columns", [5177, 8192])
def test_the_sums_of_a_float64_layer_norm_fit_a_small_shared_memory(turing, columns):
    with cudasim.profile(execute=False) as counts:
        x = torch.empty(2000, columns, dtype=torch.float64, device="cuda", requires_grad=True)
        result = F.layer_norm(x, [columns], x[0].detach().requires_grad_())
        result.backward(result.detach())
    del x, result
    torch.cuda.empty_cache()
    assert 0 < counts.kernels["layer_norm_backward"].shared_bytes <= 64 << 10


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 768, 49), torch.float32), ((3, 136, 35), torch.bfloat16)], ids=str
)
def test_layer_norm_of_the_channels_of_odd_planes(shape, dtype):
    (x, values), columns = drawn("cuda", *shape, dtype=dtype, shift=3), shape[1]
    x.detach()[:, 0] = values[:, 0] = 256
    pairs = [drawn("cuda", *own) for own in ([columns], [columns], x.mT.shape)]
    (*parameters, grad), (*arrays, g) = zip(*pairs, strict=True)
    with torch.autocast("cuda"):
        result = F.layer_norm(x.mT, [columns], *parameters)
    slopes, *totals = torch.autograd.grad(result, [x, *parameters], grad)
    pixels = values.swapaxes(1, 2).reshape(-1, columns)
    expected = layer_norm_by_hand(pixels, *arrays, g.reshape(-1, columns))
    assert_close([result.flatten(0, 1), *totals], [expected[0], *expected[2:]])
    assert_close([slopes.mT.flatten(0, 1)], expected[1:2], dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(9, 768), (2, 8196), (3, 20_480), (191, 88), (3, 9000)], ids=str)
def test_layer_norm_of_half_rows_under_autocast(shape):
    pairs = [drawn("cuda", *shape, dtype=torch.bfloat16)]
    pairs += [drawn("cuda", *own) for own in (shape[1:], shape[1:], shape)]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    with torch.autocast("cuda"):
        result = F.layer_norm(inputs[0], shape[1:], *inputs[1:])
    slopes, *totals = torch.autograd.grad(result, inputs, grad)
    expected = layer_norm_by_hand(*arrays)
    assert_close([result, *totals], [expected[0], *expected[2:]])
    assert_close([slopes], expected[1:2], torch.bfloat16)


def test_an_outlier_at_the_start_of_a_row_costs_no_precision(device):
    x, values = drawn(device, 2, 384)
    x.detach()[:, 0] = values[:, 0] = 3000
    assert_close([F.layer_norm(x, [384])], layer_norm_by_hand(values, 1, 0, values)[:1])


WIDENED = {
    "softmax": lambda x, weight: x.softmax(1),
    "layer_norm": lambda x, weight: F.layer_norm(x, weight.shape, weight),
    "cross_entropy": lambda x, weight: F.cross_entropy(x, x.new_ones(5, dtype=torch.int64)),
}


@pytest.mark.simulator
@pytest.mark.parametrize("name", WIDENED)
@pytest.mark.parametrize("columns", [264, 512])
def test_autocast_widens_without_a_copy(name, columns):
    x, weight = drawn("cuda", 5, columns, dtype=torch.bfloat16)[0], drawn("cuda", columns)[0]
    expected = WIDENED[name](x.float(), weight)
    grad = torch.randn(expected.shape).cuda()
    with cudasim.profile() as counts:
        with torch.autocast("cuda"):
            result = WIDENED[name](x, weight)
        (slopes,) = torch.autograd.grad(result, x, grad)
    assert (result.dtype, slopes.dtype) == (torch.float32, torch.bfloat16)
    assert sum(not each.name.startswith(name) for each in counts.trace) == (name == "cross_entropy")
    assert_close([result], [to_numpy(expected)])
    assert_close([slopes], [to_numpy(*torch.autograd.grad(expected, x, grad))], torch.bfloat16)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_keeps_nothing_large_but_its_input(device, smoothing):
    x, saved = drawn(device, 5, 264, dtype=torch.bfloat16)[0], []
    labels = torch.ones(5, dtype=torch.int64, device=device)
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda each: saved.append(each) or each, lambda each: each
    )
    with hooks, torch.autocast(device, torch.bfloat16):
        F.cross_entropy(x, labels, label_smoothing=smoothing)
    assert [each.data_ptr() for each in saved if each.numel() > 5] == [x.data_ptr()]
    with torch.autocast(device, torch.bfloat16):
        F.cross_entropy(x, labels, label_smoothing=smoothing).backward()
    assert x.grad.dtype is torch.bfloat16


def test_no_form_of_cross_entropy_keeps_a_second_tensor_like_its_input(device):
    x, chances, saved = drawn(device, 2, 9, 4)[0], torch.rand(2, 9, 4).to(device), []
    labels, weight = torch.ones(2, 4, dtype=torch.int64).to(device), torch.rand(9).to(device)
    shifted = drawn(device, 2, 5, 9)[0][:, :-1].mT
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each), lambda each: 0):
        F.cross_entropy(x, chances, weight, label_smoothing=0.1)
        F.cross_entropy(x, labels, weight, label_smoothing=0.1)
        F.cross_entropy(x, labels)
        F.cross_entropy(shifted, labels)
    large = {each.data_ptr() for each in saved if each.numel() > 9}
    assert large == {each.data_ptr() for each in (x, chances, shifted)}


@pytest.mark.cuda
@pytest.mark.parametrize(("tokens", "columns"), [(1500, 8), (40, 131), (0, 8)])
def test_the_deterministic_embedding_gradient_adds_in_order(monkeypatch, tokens, columns):
    monkeypatch.setattr(determinism, "_required", True)
    table, (grad, g) = drawn("cuda", 9, columns)[0], drawn("cuda", tokens, columns)
    ids = np.random.default_rng(0).choice([0, 2, 3, 4, 8], tokens)
    F.embedding(torch.tensor(ids).cuda(), table, padding_idx=3).backward(grad)
    expected = np.zeros((9, columns), np.float32)
    np.add.at(expected, ids[ids != 3], g[ids != 3].astype(np.float32))
    same(table.grad, expected, 0, 0)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "view"), [((256, 201), torch.t), ((8, 4099), lambda x: x[:, 1:-2])]
)
def test_odd_layouts_of_half_probabilities(shape, view):
    """These instances are short of registers, and no test may spill any."""
    x = view(torch.rand(shape, device="cuda").bfloat16())
    wide = x.cpu().double()
    same(F.cross_entropy(x, x), F.cross_entropy(wide, wide), rtol=2**-7)


@pytest.mark.cuda
@pytest.mark.parametrize(("columns", "dtype"), [(768, torch.bfloat16), (1027, torch.float32)])
def test_many_shares_of_layer_norms_parameters_are_left_to_a_reduction(monkeypatch, columns, dtype):
    """Those of odd rows are padded."""
    monkeypatch.setattr(parameter_totals, "MOST_SHARES", 1)
    x, grad = torch.randn(2, 200, columns).to(dtype)
    found = []
    for place in (("cuda", dtype), ("cpu", torch.float64)):
        weight, bias = (torch.ones(columns).to(*place).requires_grad_() for _ in range(2))
        result = F.layer_norm(x.to(*place), (columns,), weight, bias)
        found.append(torch.autograd.grad(result, (weight, bias), grad.to(*place)))
    for got, want in zip(*found, strict=True):
        same(got, want, 2**-8 if dtype is torch.bfloat16 else 1e-5, 1e-4)
