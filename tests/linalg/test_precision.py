import pytest

import autograd_gpu as torch
from support.checks import raises


@pytest.mark.simulator  # on a GPU, cuBLAS may decline TF32 for a small product
def test_tf32_rounds_float32_inputs_only_when_allowed():
    def is_exact(dtype):
        x = torch.full((1, 1), 1 + 2**-12, dtype=dtype, device="cuda")
        return (x @ x).item() > 1

    assert is_exact(torch.float32)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert torch.get_float32_matmul_precision() == "high"
        assert (is_exact(torch.float32), is_exact(torch.float64)) == (False, True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not torch.backends.cuda.matmul.allow_tf32


def test_the_flag_of_products_overrides_the_general_one():
    general, cudnn, matmul = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul
    steps = [  # with what PyTorch then reports for products
        (matmul, "none", "none"),
        (general, "tf32", "tf32"),
        (matmul, "ieee", "ieee"),
        (general, "tf32", "ieee"),
        (matmul, "none", "tf32"),
        (cudnn, "ieee", "ieee"),
        (cudnn, "none", "tf32"),
        (general, "ieee", "ieee"),
        (matmul, "tf32", "tf32"),
        (general, "none", "tf32"),
    ]
    try:
        for flags, value, expected in steps:
            flags.fp32_precision = value
            assert matmul.fp32_precision == expected
            assert (torch.get_float32_matmul_precision() == "high") == (expected == "tf32")
        with raises("'bf16'"):
            matmul.fp32_precision = "bf16"
    finally:
        general.fp32_precision = cudnn.fp32_precision = matmul.fp32_precision = "none"


def test_other_backends_say_that_they_are_absent_and_unknown_settings_raise():
    assert not (torch.backends.cudnn.is_available() or torch.backends.mps.is_available())
    with raises("'low'", ValueError):
        torch.set_float32_matmul_precision("low")
    with raises("allow_fp16_accumulation", AttributeError):
        torch.backends.cuda.matmul.allow_fp16_accumulation = True
