"""Cross-entropy and ``nll_loss``, at each length that takes another way."""

import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import raises, same, to_numpy
from support.rows import CASES, assert_close, drawn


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
        ((3, 50, 7), torch.float32),  # blocks that are not whole warps
        ((3, 264), torch.bfloat16),
        ((3, 1001), torch.bfloat16),  # short of registers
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
    for reduction in ("mean", "sum") if has_labels else ():
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(x, target, weights, reduction=reduction, label_smoothing=0.25)
        divisor = weight[given[given >= 0]].sum() if reduction == "mean" else 1
        assert_close([loss], [-(shares * logs).sum() / divisor])
        expected = np.moveaxis(slopes / g, -1, 1) * 50 / divisor
        assert_close(torch.autograd.grad(loss * 50, x), [expected], dtype)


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


def with_derivatives(loss_of, x):
    """Also the first derivative by each route, and a second one."""
    loss = loss_of(x)
    weights = torch.linspace(1, 2, loss.numel(), device=x.device).view(loss.shape)
    (fused,) = torch.autograd.grad(loss, x, weights, retain_graph=True)
    (first,) = torch.autograd.grad(loss, x, weights, create_graph=True)
    second = torch.autograd.grad(first, x, x.detach()) if first.requires_grad else ()
    return [loss, fused, first, *second]


@pytest.mark.parametrize("function", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("shape", [(4, 3), (1, 3, 4)], ids=str)
def test_a_class_without_a_counted_label_may_have_any_weight(device, function, reduction, shape):
    """One over the count of each class is infinite for those."""
    x, _ = drawn(device, *shape, dtype=torch.float32)
    labels = torch.tensor([2, 0, 2, 0], device=device).view(shape[0], *shape[2:])

    def given(unused):
        weight = torch.tensor([unused, unused, 3], device=device)
        options = {"ignore_index": 0, "reduction": reduction}
        return with_derivatives(lambda x: function(x, labels, weight, **options), x)

    for found, expected in zip(given(np.inf), given(1.0), strict=True):
        assert np.isfinite(to_numpy(expected)).all()
        same(found, expected)


@pytest.mark.parametrize("shape", [(4, 3), (1, 3, 4)], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_mean_of_no_labels_has_derivatives_of_zero(device, shape, is_weighted):
    x, _ = drawn(device, *shape, dtype=torch.float32)
    labels = torch.full((shape[0], *shape[2:]), -100, device=device)
    weight = torch.ones(3, device=device) if is_weighted else None
    loss, *derivatives = with_derivatives(lambda x: F.cross_entropy(x, labels, weight), x)
    assert loss.isnan()
    same(torch.stack(derivatives), np.zeros((3, *shape), np.float32))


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


@pytest.mark.cuda
def test_cross_entropy_of_transposed_odd_rows():
    def run(x, labels):
        losses = F.cross_entropy(x.requires_grad_().T, labels, reduction="none")
        return losses, *torch.autograd.grad(losses.sum(), x)

    x, labels = torch.randn(21, 801), torch.randint(21, (801,))
    assert_close(run(x.cuda(), labels.cuda()), [to_numpy(each) for each in run(x, labels)])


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
@pytest.mark.parametrize(
    ("shape", "view"), [((256, 201), torch.t), ((8, 4099), lambda x: x[:, 1:-2])]
)
def test_odd_layouts_of_half_probabilities(shape, view):
    """These instances are short of registers, and no test may spill any."""
    x = view(torch.rand(shape, device="cuda").bfloat16())
    wide = x.cpu().double()
    same(F.cross_entropy(x, x), F.cross_entropy(wide, wide), rtol=2**-7)


@pytest.mark.cuda
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_weighted_cross_entropy_of_pixels_has_two_derivatives(reduction):
    def run(x, labels, weight):
        loss = F.cross_entropy(x.requires_grad_(), labels, weight, None, 2, reduction=reduction)
        (fused,) = torch.autograd.grad(loss, x, loss, retain_graph=True)
        (slopes,) = torch.autograd.grad(loss.square().sum(), x, create_graph=True)
        return loss, fused, slopes, *torch.autograd.grad(slopes.square().sum(), x)

    given = torch.randn(2, 5, 3, 4), torch.randint(5, (2, 3, 4)), torch.rand(5)
    results = run(*(each.cuda() for each in given))
    for got, expected in zip(results, run(*given), strict=True):
        same(got, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())
