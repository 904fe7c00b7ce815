"""Train a character-level GPT on a text file, then print a sample and plot the loss.

Under `mpiexec -n 4`, four ranks train it together, each on a batch of its own.
"""

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics

from matplotlib.figure import Figure
from tqdm import trange

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu import Tensor
from autograd_gpu.nn.parallel import DistributedDataParallel
from gpt import GPT, Config, next_token_loss
from text_files import BadInput, read_text

VALIDATION_SHARE = 10  # one character in ten
EVALUATIONS = 6


def random_windows(ids: Tensor, count: int, context: int) -> Tensor:
    """All ranks have one seed, so they draw the same places, and each takes its share."""
    starts = torch.randint(len(ids) - context, (dist.get_world_size(), count, 1), device=ids.device)
    return ids[starts[dist.get_rank()] + torch.arange(context + 1, device=ids.device)]


def learning_rate_factor(step: int, steps: int) -> float:
    """A short linear warm-up, then a cosine down to a tenth."""
    return min(1, 20 * (step + 1) / steps) * (0.55 + 0.45 * math.cos(math.pi * step / steps))


def train(
    model: GPT, ids: Tensor, options: argparse.Namespace
) -> tuple[list[float], dict[int, float]]:
    """The training loss at each step, and the validation loss after some of them."""
    cut = len(ids) - len(ids) // VALIDATION_SHARE
    held_out = [random_windows(ids[cut:], options.batch, options.context) for _ in range(8)]
    parallel = DistributedDataParallel(model) if dist.get_world_size() > 1 else model
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: learning_rate_factor(step, options.steps)
    )
    # Read at the end, so that no step waits for a GPU.
    losses = torch.empty(options.steps, device=ids.device)

    @torch.no_grad()
    def validate() -> float:
        loss = torch.stack([model.loss(windows) for windows in held_out]).mean()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        return float(loss)

    @torch.compile(disable=options.eager)
    def train_step(windows: Tensor) -> Tensor:
        loss = next_token_loss(parallel, windows)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    validation = {0: validate()}
    title, is_quiet = f"training on {ids.device}", dist.get_rank() > 0
    for step in (progress := trange(1, options.steps + 1, desc=title, disable=is_quiet)):
        with torch.profiler.emit_nvtx(options.nvtx), torch.profiler.record_function("step"):
            losses[step - 1] = train_step(random_windows(ids[:cut], options.batch, options.context))
        schedule.step()  # counts in Python, so it stays outside the compiled step
        if step % math.ceil(options.steps / EVALUATIONS) == 0 or step == options.steps:
            validation[step] = validate()
            progress.set_postfix_str(f"validation loss {validation[step]:.3f}")
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    return losses.tolist(), validation


def plot(losses: list[float], validation: dict[int, float], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.8, label="training")
    axes.plot(list(validation), list(validation.values()), "o-", label="validation")
    axes.set(xlabel="step", ylabel="loss (nats per character)")
    axes.legend()
    figure.savefig(path, dpi=120)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "text", nargs="?", type=Path, help="without one, Python's own documentation"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; without one, a GPU if there is one")
    parser.add_argument("--eager", action="store_true", help="do not compile the training step")
    parser.add_argument("--nvtx", action="store_true", help="emit NVTX ranges for Nsight Systems")
    parser.add_argument(
        "--plot", type=Path, default=Path("out/loss.png"), help="where to draw the loss"
    )
    parser.add_argument("--lr", type=float, default=1.5e-3, help="peak learning rate")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers")
    for name, default, meaning in [
        ("steps", 800, "optimizer steps"),
        ("batch", 12, "windows per step and rank"),
        ("context", 64, "characters per window"),
        ("layers", 4, "transformer blocks"),
        ("heads", 4, "attention heads"),
        ("width", 128, "features per character"),
        ("sample", 300, "characters to generate"),
    ]:
        parser.add_argument(f"--{name}", type=positive, default=default, help=meaning)
    return parser.parse_args()


def prepare(options: argparse.Namespace) -> tuple[list[str], Tensor]:
    """The alphabet, and the text as positions in it. All that can be refused is refused here."""
    text = "\n".join(topics.values()) if options.text is None else read_text(options.text)
    if len(text) < (needed := VALIDATION_SHARE * (options.context + 1)):
        raise BadInput(
            f"the text is too short: {len(text)} characters, but --context {options.context} needs"
            f" {needed}"
        )
    if options.width % options.heads:
        raise BadInput(f"--width {options.width} must be a multiple of --heads {options.heads}")
    if not options.lr > 0:
        raise BadInput(f"--lr must be positive, not {options.lr}")
    if options.plot.suffix not in (".png", ".svg", ".pdf"):
        raise BadInput(f"--plot must name a .png, .svg or .pdf file, not {options.plot}")
    alphabet = sorted(set(text))
    number = {character: index for index, character in enumerate(alphabet)}
    try:
        device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(dist.get_node_local_rank())
        ids = torch.tensor([number[character] for character in text], device=device)
        if dist.get_rank() == 0:
            options.plot.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        raise BadInput(error) from None
    return alphabet, ids


def prepare_together(options: argparse.Namespace) -> tuple[list[str], Tensor]:
    """If any rank refuses, all exit, and rank 0 says why."""
    prepared, problem = None, None
    try:
        prepared = prepare(options)
    except BadInput as error:
        problem = f"error: {error}"
    problems = [problem] * dist.get_world_size()
    dist.all_gather_object(problems, problem)
    if prepared is None or any(problems):
        sys.exit(next(filter(None, problems)) if dist.get_rank() == 0 else 1)
    return prepared


def run(options: argparse.Namespace) -> None:
    alphabet, ids = prepare_together(options)
    torch.manual_seed(options.seed)
    config = Config(len(alphabet), options.context, options.layers, options.heads, options.width)
    model = GPT(config).to(ids.device)
    size = sum(parameter.numel() for parameter in model.parameters())
    if dist.get_rank() == 0:
        print(f"{len(ids):,} characters, {len(alphabet)} distinct; {size:,} parameters")
    losses, validation = train(model, ids, options)
    if dist.get_rank() > 0:
        return
    print(f"validation loss: {validation[0]:.4f} before, {validation[options.steps]:.4f} after")
    plot(losses, validation, options.plot)
    sample = "".join(
        alphabet[index] for index in model.generate(ids[None, :1], options.sample)[0].tolist()
    )
    encoding = sys.stdout.encoding
    print(f"\n{sample.encode(encoding, 'replace').decode(encoding)}\n\nloss plot: {options.plot}")


def main() -> None:
    options = parse_arguments()
    dist.init_process_group()  # without a launcher, this process is the only rank
    try:
        run(options)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
