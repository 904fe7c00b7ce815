import os
import sys

import finetune_gpt2
import pytest
from finetune_gpt2 import GPT2, load_gpt2, transposed

import autograd_gpu as torch
from autograd_gpu import nn


def test_a_tiny_model_is_loaded_tuned_and_saved(tmp_path, monkeypatch):
    model, ids = GPT2(vocabulary=5, context=8, width=64, layers=2), torch.arange(40) % 5
    for table in (model.wte, model.wpe):
        nn.init.normal_(table.weight, std=0.1)
    published = transposed(model.state_dict()) | {"h.0.attn.bias": torch.ones(1, 1, 8, 8).tril()}
    torch.save(published, tmp_path / "start")
    assert load_gpt2(tmp_path / "start").loss(ids[None, :9]) == model.loss(ids[None, :9]) > 1
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_bytes("café\r\n".encode("utf-16"))
    monkeypatch.setattr(finetune_gpt2, "tokenize", lambda text, tokenizer: {"café\n": ids}[text])
    options = "--weights start --tokenizer any --save end --context 8 --lr 0.003 --device cpu"
    monkeypatch.setattr(sys, "argv", ["finetune_gpt2.py", "text", *options.split()])
    finetune_gpt2.main()
    assert load_gpt2(tmp_path / "end").loss(ids[None, :9]) < 0.3


@pytest.mark.parametrize(
    ("text", "phrase"),
    [("missing.txt", "cannot read missing.txt"), (__file__, ".[gpt2]")],
    ids=["text", "extra"],
)
def test_what_is_missing_is_named_before_any_download(text, phrase, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setattr(sys, "argv", ["finetune_gpt2.py", text])
    with pytest.raises(SystemExit):
        finetune_gpt2.main()
    assert phrase in capsys.readouterr().err


@pytest.mark.skipif("GPT2_WEIGHTS" not in os.environ, reason="set GPT2_WEIGHTS=model.safetensors")
def test_the_published_model_has_pytorchs_loss_and_gradient():
    model = load_gpt2(os.environ["GPT2_WEIGHTS"]).eval()
    ids = [464, 1468, 46371, 28356, 19952, 262, 16046, 790, 1755, 284, 1657, 262]
    loss = model.loss(torch.tensor([ids]))
    loss.backward()
    norm = nn.utils.get_total_norm([each.grad for each in model.parameters()])
    assert loss.item() == pytest.approx(5.11388, abs=5e-5)
    assert norm.item() == pytest.approx(69.5918, rel=1e-4)
