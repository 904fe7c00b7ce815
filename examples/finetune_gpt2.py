"""Fine-tune the published GPT-2 on a text file, starting from its safetensors file.

The weights and the tokenizer are downloaded from openai-community/gpt2 on huggingface.co, unless
you give their paths. It needs the gpt2 extra: tokenizers, and huggingface_hub to download.
"""

import argparse
import importlib
from pathlib import Path

import autograd_gpu as torch
from autograd_gpu import Tensor, nn
from autograd_gpu.nn import functional as F
from text_files import BadInput, read_text

REPOSITORY = "openai-community/gpt2"
HEAD_SIZE = 64  # in every size of GPT-2


class Block(nn.Module):
    """Its members are named as in the published file."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attn.c_attn(self.ln_1(x)).unflatten(2, (3, -1, HEAD_SIZE))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")
        result: Tensor = x + self.mlp.c_proj(hidden)
        return result


class GPT2(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.Sequential(*[Block(width) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.wte(ids) + self.wpe.weight[: ids.shape[1]]
        return F.linear(self.ln_f(self.h(x)), self.wte.weight)

    def loss(self, ids: Tensor) -> Tensor:
        """How badly it predicts each token of ``ids`` from those before it."""
        return F.cross_entropy(self(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())


def transposed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The file has the matrices of the blocks the other way round than ``nn.Linear``."""
    return {
        name: tensor.T if name.startswith("h.") and tensor.ndim == 2 else tensor
        for name, tensor in state.items()
    }


def load_gpt2(path: Path) -> GPT2:
    state = torch.load(path)
    state = {name: each for name, each in state.items() if not name.endswith(".attn.bias")}  # masks
    (vocabulary, width), context = state["wte.weight"].shape, len(state["wpe.weight"])
    model = GPT2(vocabulary, context, width, sum(name.endswith("ln_1.bias") for name in state))
    model.load_state_dict(transposed(state))
    return model


def finetune(
    model: GPT2, ids: Tensor, steps: int, batch: int, context: int, lr: float
) -> list[float]:
    """Train on random windows of ``ids``. Returns the loss at each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    offsets, losses = torch.arange(context + 1, device=ids.device), []
    for step in range(1, steps + 1):
        starts = torch.randint(len(ids) - context, (batch, 1), device=ids.device)
        loss = model.loss(ids[starts + offsets])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(float(loss.detach()))
        print(f"step {step:3}  loss {losses[-1]:.4f}")
    return losses


def download(name: str) -> Path:
    return Path(importlib.import_module("huggingface_hub").hf_hub_download(REPOSITORY, name))


def tokenize(text: str, tokenizer: Path) -> Tensor:
    encoder = importlib.import_module("tokenizers").Tokenizer.from_file(str(tokenizer)).compile()
    return torch.tensor(encoder.encode(text).ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="what to train on")
    parser.add_argument("--weights", type=Path, help="model.safetensors")
    parser.add_argument("--tokenizer", type=Path, help="tokenizer.json")
    parser.add_argument("--save", type=Path, help="where to write weights that --weights can read")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--context", type=int, default=64, help="tokens per window")
    parser.add_argument("--lr", type=float, default=5e-5)
    options = parser.parse_args()
    try:
        ids = tokenize(read_text(options.text), options.tokenizer or download("tokenizer.json"))
    except BadInput as error:
        parser.error(str(error))
    except ModuleNotFoundError as error:
        parser.error(f'{error}: run `pip install -e ".[gpt2]"`')
    if len(ids) <= options.context:
        parser.error(f"the text has {len(ids)} tokens, too few for --context {options.context}")
    model = load_gpt2(options.weights or download("model.safetensors")).to(options.device)
    if options.context > model.wpe.num_embeddings:
        parser.error(f"the model reads at most {model.wpe.num_embeddings} tokens at a time")
    torch.manual_seed(0)
    finetune(
        model, ids.to(options.device), options.steps, options.batch, options.context, options.lr
    )
    if options.save:
        torch.save(transposed(model.state_dict()), options.save)


if __name__ == "__main__":
    main()
