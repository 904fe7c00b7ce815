"""Fused attention. Its record has the small cases; these span several tiles."""

import tracemalloc

import numpy as np
import pytest

import autograd_gpu as torch
import autograd_gpu.nn.functional as F
import cudasim
from autograd_gpu.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from support.attention import Case
from support.checks import same
from support.machine import run_python

attend = F.scaled_dot_product_attention


@pytest.mark.parametrize(
    "case",
    [
        Case(64, 64, 32, heads=(4, 4), batch=9, causal=True),
        Case(300, 260, 8, 5, heads=(4, 2), causal=True, dropout=0.3),
        Case(20, 150, 8, causal=True),
        Case(140, 600, 4, heads=(2, 2), batch=2, mask="padding"),
        Case(140, 70, 4, heads=(2, 1), mask="bool"),
        Case(140, 150, 4, heads=(2, 2), mask="added", causal=True),
        Case(5, 7, 130, heads=(2, 1), mask="bool", causal=True, dropout=0.3),
    ],
    ids=str,
)
def test_on_the_cpu(case):
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        case.check(dtype, "cpu")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        (torch.bfloat16, Case(170, 150, 64, causal=True)),
        (torch.bfloat16, Case(20, 140, 50, 40, heads=(2, 1), batch=2, causal=True)),
        (torch.bfloat16, Case(1, 70, 64, heads=(2, 2))),
        (torch.bfloat16, Case(1, 270, 64, heads=(2, 1))),  # in the tile for few queries
        (torch.float16, Case(5, 130, 32, causal=True)),  # a block of keys that no query sees
        (torch.bfloat16, Case(140, 80, 64, batch=2, mask="padding")),
        (torch.float16, Case(70, 75, 128, 88, heads=(2, 1), mask="float32", dropout=0.25)),
        (torch.float32, Case(70, 90, 32, 3, heads=(2, 1), causal=True)),
        (torch.float64, Case(70, 45, 6, heads=(2, 2), mask="bool")),
        (torch.float64, Case(9, 70, 6, batch=2, mask="padding", causal=True)),
    ],
    ids=str,
)
def test_on_cuda(dtype, case):
    case.check(dtype, "cuda")


@pytest.fixture
def five_products(monkeypatch):
    monkeypatch.setattr("autograd_gpu._backends.cuda.attention_plans._WORTH_SHARING", 1)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        (torch.bfloat16, Case(170, 150, 64, causal=True)),
        (torch.bfloat16, Case(20, 140, 50, 40, heads=(2, 1), batch=2, causal=True)),
        (torch.float16, Case(70, 130, 24, heads=(4, 2))),
        (torch.float16, Case(161, 200, 32, heads=(2, 1), causal=True)),
    ],
    ids=str,
)
def test_the_keys_blocks_may_sum_the_gradient_of_the_queries(five_products, dtype, case):
    case.check(dtype, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        (torch.bfloat16, Case(170, 20, 20, 12, heads=(2, 2), batch=2)),
        (torch.bfloat16, Case(161, 200, 32, heads=(3, 1), causal=True)),  # some parts have no step
        (torch.bfloat16, Case(40, 200, 32, heads=(2, 1), causal=True)),  # nor have some tiles
        (torch.float16, Case(70, 75, 32, heads=(4, 2), batch=2, mask="bool", dropout=0.25)),
        (torch.float32, Case(70, 90, 32, 3, heads=(2, 1), causal=True)),
    ],
    ids=str,
)
@pytest.mark.parametrize("sharing", [1, 512])
def test_several_blocks_may_share_a_tile_of_keys(dtype, case, sharing, monkeypatch):
    for name, value in (("WORTH_SPLITTING", 1), ("FEWEST_STEPS", 1), ("WORTH_SHARING", sharing)):
        monkeypatch.setattr(f"autograd_gpu._backends.cuda.attention_plans._{name}", value)
    case.check(dtype, "cuda")


@pytest.fixture
def split_keys(monkeypatch):
    for name in ("WORTH_MERGING", "KEYS_TO_A_QUERY", "WORTH_SPLITTING", "FEWEST_STEPS"):
        monkeypatch.setattr(f"autograd_gpu._backends.cuda.attention_plans._{name}", 1)
    monkeypatch.setattr("autograd_gpu._backends.cuda.attention_plans._MERGING_COST", 0)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        (torch.bfloat16, Case(1, 200, 20, 12, heads=(6, 2), batch=2)),
        (torch.bfloat16, Case(1, 2200, 8, heads=(3, 1))),  # more parts than a warp has lanes
        (torch.bfloat16, Case(70, 130, 32, heads=(2, 1), batch=2, mask="bool", dropout=0.25)),
        (torch.float32, Case(1, 70, 3, heads=(4, 2), batch=2, mask="added")),
        (torch.float32, Case(70, 140, 32, 3, heads=(2, 1), mask="added")),
        (torch.float64, Case(9, 70, 6, 100, batch=2)),
    ],
    ids=str,
)
def test_several_blocks_may_share_a_tile_of_queries(split_keys, dtype, case):
    case.check(dtype, "cuda")


@pytest.mark.cuda
def test_parts_that_see_nothing_or_little_leave_no_trace(split_keys):
    query, key, value = (torch.randn(3, 1, n, 4, device="cuda") for n in (1, 128, 128))
    mask = torch.zeros(3, 1, 1, 128, device="cuda")
    mask[0, ..., :100], mask[1], mask[2, ..., 40:] = -torch.inf, torch.finfo().min, -1e4
    expected = attend(*(each.cpu() for each in (query, key, value, mask)))
    same(attend(query, key, value, mask), expected, rtol=1e-5, atol=1e-6)
    key[0, 0, 96:] = torch.nan
    assert attend(query, key, value, mask).isnan().all(-1).flatten().tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.cuda
@pytest.mark.parametrize("mask", [None, "padding", "bool"])
@pytest.mark.parametrize("heads", [(4, 2), (70, 1)], ids=str)
def test_the_heads_of_a_group_may_be_the_rows_of_one_query(heads, mask):
    case = Case(1, 40, 6, heads=heads, batch=2, mask=mask)
    case.check(torch.float64, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_terms_of_those_blocks_may_cancel(dtype):
    query, key = (torch.zeros(1, 1, n, 8, dtype=dtype, device="cuda") for n in (2048, 1))
    grad, value = torch.full_like(query, 255), key.clone().requires_grad_()
    grad[:, :, 1024:] = -254
    grad[:, :, 0] = 247
    assert torch.autograd.grad(attend(query, key, value), value, grad)[0].eq(1016).all()


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("queries", "keys"),
    [
        ((2, 8, 4096, 40), (2, 8, 77, 40)),
        ((1, 32, 2048, 128), (1, 1, 2048, 128)),
        ((2, 8, 77, 40), (2, 8, 4096, 40)),
        ((1, 32, 128, 128), (1, 32, 4000, 128)),
    ],
    ids=["few keys", "one key head", "few queries", "a chunk of a prompt"],
)
def test_each_kernel_fills_the_gpu(queries, keys):
    with cudasim.profile(execute=False) as counts:
        query, key = (torch.empty(each, device="cuda").bfloat16() for each in (queries, keys))
        attend(query, key.requires_grad_(), key, enable_gqa=True).sum().backward()
    assert min(each.blocks for each in counts.trace if "attention_" in each.name) >= 132


@pytest.mark.simulator
def test_forward_is_not_split_where_merging_would_cost_more():
    with cudasim.profile(execute=False) as counts:
        x = torch.empty(1, 8, 1024, 64, dtype=torch.bfloat16, device="cuda")
        attend(x, x, x, is_causal=True)
    assert list(counts.kernels) == ["attention_forward"]


@pytest.mark.simulator
def test_autocast_does_not_write_out_an_expanded_mask():
    x, mask = torch.randn(2, 4, 256, 8, device="cuda"), torch.randn(2, 1, 1, 256, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        expected = attend(x, x, x, mask)
        torch.cuda.reset_peak_memory_stats()
        result = attend(x, x, x, mask.expand(2, 4, 256, 256))
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 4 * x.nbytes
    assert torch.equal(result, expected)


def test_an_expanded_mask_gets_all_of_its_gradient_under_autocast():
    x, mask = torch.randn(1, 2, 3, 4), torch.randn(3).expand(3, 3).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        masks = mask, mask.detach().contiguous().requires_grad_()
        got, want = (torch.autograd.grad(attend(x, x, x, each).sum(), each)[0] for each in masks)
    assert torch.equal(got, want)


@pytest.mark.cuda
def test_keys_past_the_end_add_nothing_to_the_queries(five_products):
    """The padding's score of zero is far above all the real ones."""
    query = torch.full((1, 1, 3, 64), 8.0, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    attend(query, -query.detach(), torch.ones_like(query)).sum().backward()
    same(query.grad.float(), np.zeros(query.shape), atol=1e-3)


@pytest.mark.cuda
def test_heads_that_outgrow_the_cache_run_in_groups(monkeypatch):
    monkeypatch.setattr("autograd_gpu._backends.cuda.attention._CACHED_BYTES", 8000)
    Case(20, 20, 32, heads=(5, 5)).check(torch.float32, "cuda")  # in four groups, the last empty


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("capability", "case", "splits"),
    [
        (75, "40, 36, 128, mask='bool'", False),
        (80, "40, 36, 32", False),
        (75, "140, 130, 32", True),
    ],
    ids=["without asynchronous copies", "without vector atomics", "several blocks to a tile"],
)
def test_on_an_older_gpu(capability, case, splits):
    script = (
        "import cudasim; cudasim.install(); import autograd_gpu as torch\n"
        "from autograd_gpu._backends.cuda import attention_plans as plans\n"
        "plans._WORTH_SHARING = plans._KEYS_TO_A_QUERY = 1; plans._MERGING_COST = 0\n"
        f"if {splits}: plans._WORTH_SPLITTING = plans._FEWEST_STEPS = plans._WORTH_MERGING = 1\n"
        "from support.attention import Case\n"
        f"assert torch.cuda.get_device_capability() == {divmod(capability, 10)}\n"
        f"Case({case}, causal=True).check(torch.float16, 'cuda')"
    )
    done = run_python("-c", script, env={"CUDASIM_CAPABILITY": str(capability)})
    assert done.returncode == 0, done.stderr


def test_a_huge_mask_over_a_whole_row_leaves_even_weights(device):
    query, key, value = (torch.randn(1, 1, 4, 2).double().to(device) for _ in range(3))
    lowest = torch.full((4, 4), torch.finfo(torch.float64).min, dtype=torch.float64, device=device)
    result = attend(query, key, value.requires_grad_(), lowest)
    same(result, value.mean(2, keepdim=True).expand(1, 1, 4, 2))
    result.sum().backward()
    same(value.grad, np.ones((1, 1, 4, 2)))


def test_masks_may_be_expanded_transposed_or_the_same_for_all_keys(device):
    x, visible = torch.randn(2, 5, 2).double().to(device), torch.rand(5, 5).to(device) < 0.7
    for mask in (visible.T, visible[:, :1], visible[0], visible[0, 0], visible.expand(2, 5, 5)):
        same(attend(x, x, x, mask), attend(x, x, x, mask.expand(2, 5, 5).contiguous()))


def test_a_hidden_nan_stays_hidden_and_a_visible_one_shows(device):
    query, key, value = (torch.randn(3, 2, device=device) for _ in range(3))
    key[2] = torch.nan
    assert attend(query, key, value, is_causal=True).isnan().all(1).tolist() == [False, False, True]


def test_dropout_is_independent_along_every_dimension():
    zeros, p = torch.zeros(4, 4, 128, 1), 0.25
    first, second = (attend(zeros, zeros, torch.eye(128), dropout_p=p) for _ in range(2))
    same(first.unique(), [0, 1 / 128 / (1 - p)], rtol=1e-6)
    centered, other = (((each == 0).numpy() - p) / np.sqrt(p * (1 - p)) for each in (first, second))
    neighbours = [np.roll(centered, shift, dim) for dim in range(4) for shift in (1, 2, 3)]
    for each in (1, other, centered.swapaxes(2, 3) * (1 - np.eye(128)), *neighbours):
        assert abs(np.mean(centered * each)) < 5 / np.sqrt(centered.size)
    assert not attend(zeros, zeros, torch.eye(128), dropout_p=1).any()


def test_dropout_has_second_derivatives_and_forward_mode():
    def function(*operands):
        torch.manual_seed(2)
        return attend(*operands, dropout_p=0.4, enable_gqa=True)

    shapes = (2, 3, 2), (1, 4, 2), (1, 4, 2), (3, 4)
    operands = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]
    assert torch.autograd.gradcheck(function, operands, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, operands, fast_mode=True)


@pytest.mark.cuda
def test_a_seed_drops_the_same_weights_on_every_device():
    def gradient(device):
        x = torch.linspace(-1, 1, 2 * 3 * 130, device=device).view(2, 3, 130).requires_grad_()
        torch.manual_seed(3)
        return torch.autograd.grad(attend(x, x, x, dropout_p=0.5).sum(), x)[0]

    same(gradient("cuda"), gradient("cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kept", [None, "_scaled_dot_product_efficient_attention"])
def test_checkpoints_repeat_the_dropout_or_keep_the_result(kept):
    x, options, computed = torch.randn(2, 2, 9, 4, requires_grad=True), {}, []
    if kept:
        ops = [getattr(torch.ops.aten, kept).default]
        options["context_fn"] = lambda: create_selective_checkpoint_contexts(ops)

    def region(x):
        computed.append(attend(x, x, x, dropout_p=0.5))
        return computed[-1].sin().sum()

    torch.manual_seed(4)
    expected = torch.autograd.grad(region(x), x)[0]
    torch.manual_seed(4)
    same(torch.autograd.grad(checkpoint(region, x, use_reentrant=False, **options), x)[0], expected)
    assert (computed[1].data_ptr() == computed[2].data_ptr()) == bool(kept)


def test_the_result_may_be_changed_in_place():
    x = torch.randn(2, 5, 2, 4, requires_grad=True).transpose(1, 2)
    expected = torch.autograd.grad((attend(x, x, x) * 3).sin().sum(), x)[0]
    same(torch.autograd.grad(attend(x, x, x).mul_(3).sin().sum(), x)[0], expected)


def test_a_scale_may_be_learned():
    x, scale = torch.randn(3, 4).double(), torch.tensor(0.7, requires_grad=True)
    results = attend(x, x, x, scale=scale), (x @ x.T * scale).softmax(1) @ x
    same(*[torch.autograd.grad(each.sin().sum(), scale)[0] for each in results], rtol=1e-5)


def test_memory_is_linear_in_the_length():
    x = torch.randn(1, 1, 2048, 4, requires_grad=True)
    tracemalloc.start()
    try:
        attend(x, x, x, is_causal=True).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2048 * 2048 * 4 / 2


def unbound(packed):
    return packed.unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)


def split(sizes):
    return lambda x: [each.unflatten(2, (-1, 8)).transpose(1, 2) for each in x.split(sizes, 2)]


@pytest.mark.parametrize("cut", [unbound, split(16), split([32, 8, 8])])
def test_a_packed_projection_is_never_copied(cut, device):
    def gradient(prepare):
        result = attend(*map(prepare, cut(packed)), is_causal=True, enable_gqa=True)
        merged = result.transpose(1, 2).reshape(2, 5, -1)
        grad = grads[: merged.numel()].view(merged.shape)
        return result, merged, torch.autograd.grad(merged, packed, grad)[0]

    packed, grads = (
        torch.randn(2, 5, 48, device=device).requires_grad_(),
        torch.randn(320).to(device),
    )
    with cudasim.profile() if cudasim.is_installed() else torch.enable_grad() as counts:
        result, merged, grad = gradient(lambda each: each)
    assert merged.data_ptr() == result.data_ptr()
    assert grad.is_contiguous()
    same(grad, gradient(torch.Tensor.contiguous)[2], rtol=1e-5, atol=1e-6)
    if cudasim.is_installed() and device == "cuda":
        assert counts.launches == 3


@pytest.mark.parametrize("cut", [torch.unbind, lambda x: x.split([1, 2])])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_pieces_of_one_gradient_are_joined_in_their_places(cut, order, device):
    x = torch.zeros(3, 4, device=device, requires_grad=True)
    whole = torch.arange(12.0, device=device).view([x.shape[dim] for dim in order]).permute(order)
    same(torch.autograd.grad(cut(x), x, cut(whole))[0], whole)
    same(torch.autograd.grad(x.unbind(), x, whole.unbind()[::-1])[0], whole.flip(0))
    torch.autograd.backward(cut(x), cut(whole))
    x.grad.zero_()
    assert whole.sum() == 66
    (grad,) = torch.autograd.grad(cut(x), x, cut(whole.requires_grad_()), create_graph=True)
    same(torch.autograd.grad(grad.sum(), whole)[0], np.ones((3, 4)))


@pytest.mark.parametrize("size", [64, 136])
def test_a_scaled_float16_gradient_does_not_overflow_on_its_way(device, size):
    """That of the weights is far over 65,504, but softmax cancels what they have in common."""
    given = [(torch.randn(4, size, device=device) + shift).half() for shift in (0, 0, 4)]
    grads = []
    for dtype in (torch.float16, torch.float32):
        leaves = [each.to(dtype).detach().requires_grad_() for each in given]
        result = attend(*leaves)
        assert result.dtype is dtype
        grads.append(torch.stack(torch.autograd.grad(result, leaves, torch.full_like(result, 512))))
    assert (grads[0] - grads[1]).abs().max() < 0.02 * grads[1].abs().max()
