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


def test_other_backends_say_that_they_are_absent_and_unknown_settings_raise():
    assert not (torch.backends.cudnn.is_available() or torch.backends.mps.is_available())
    with raises("'low'", ValueError):
        torch.set_float32_matmul_precision("low")
    with raises("allow_fp16_accumulation", AttributeError):
        torch.backends.cuda.matmul.allow_fp16_accumulation = True
