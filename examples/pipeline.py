"""Train a model that is split over two GPUs, with a zero-bubble pipeline schedule.

A batch is cut into microbatches. Each has three jobs on each stage: F, the forward; B, the gradient
of the stage's input, which the stage before is waiting for; and W, the gradients of its weights,
which nobody is waiting for. So W fills the turns in which a stage would otherwise be idle.
"""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import autograd_gpu as torch
from autograd_gpu import Tensor, nn
from autograd_gpu.autograd.graph import GradientEdge, get_gradient_edge
from autograd_gpu.nn import functional as F
from autograd_gpu.utils.checkpoint import GraphExecGroup, checkpoint
from gpt import Block, Config

Job = tuple[str, int]  # F, B or W, and the microbatch


def schedule(stages: int, microbatches: int) -> list[list[Job | None]]:
    """For each turn, the job of each stage: B if it can, else F if it has room, else W."""
    done = [dict.fromkeys("FBW", 0) for _ in range(stages)]
    turns = []
    while any(own["W"] < microbatches for own in done):
        turn: list[Job | None] = []
        for stage, own in enumerate(done):
            arrived = done[stage - 1]["F"] if stage else microbatches
            limits = {
                "B": done[stage + 1]["B"] if stage + 1 < stages else own["F"],
                "F": min(arrived, own["W"] + 2 * stages - 1),  # memory is held until W
                "W": own["B"],
            }
            turn.append(
                next(((kind, own[kind]) for kind in "BFW" if own[kind] < limits[kind]), None)
            )
        for own, job in zip(done, turn, strict=True):
            if job is not None:
                own[job[0]] += 1
        turns.append(turn)
    return turns


@contextlib.contextmanager
def watching(linears: Sequence[nn.Linear]) -> Iterator[list[tuple[nn.Linear, GradientEdge]]]:
    """Note where in the graph each layer's result is. That does not keep the result alive."""
    found: list[tuple[nn.Linear, GradientEdge]] = []
    with contextlib.ExitStack() as hooks:
        for linear in linears:
            hooks.enter_context(
                linear.register_forward_hook(
                    lambda layer, _, result: found.append((layer, get_gradient_edge(result)))
                )
            )
        yield found


@dataclass
class Flight:
    """A microbatch on one stage, between its F and its W."""

    input: Tensor
    output: Tensor
    linears: list[tuple[nn.Linear, GradientEdge]]
    grads: Sequence[Tensor] = ()  # of the linear layers' results, which B leaves for W
    # B and W are separate backward calls. Sharing a group, they share one recomputation too.
    group: GraphExecGroup = field(default_factory=GraphExecGroup)


class Stage:
    """Calls under one group must not need the same saved tensor.

    A linear layer needs its weight for B and its input for W, so it can be split. A layer norm
    needs its input for both, so B computes the gradients of all such layers. They are cheap.
    """

    def __init__(self, module: nn.Module, device: str) -> None:
        self.module, self.device = module.to(device), device
        self.linears = [each for each in module.modules() if isinstance(each, nn.Linear)]
        deferred = {weight for linear in self.linears for weight in linear.parameters()}
        self.others = [each for each in module.parameters() if each not in deferred]
        self.flights: dict[int, Flight] = {}

    def forward(self, number: int, input: Tensor, labels: Tensor | None) -> Tensor:
        """The stage's result or, given labels, the sum of the losses."""
        input = input.detach().requires_grad_(input.is_floating_point())
        with watching(self.linears) as linears:
            output: Tensor = self.module(input)
        if labels is not None:
            output = F.cross_entropy(output.flatten(0, 1), labels.flatten(), reduction="sum")
        self.flights[number] = Flight(input, output, linears)
        return output.detach()

    def backward_input(self, number: int, grad: Tensor) -> Tensor | None:
        flight = self.flights[number]
        edges = [edge for _, edge in flight.linears]
        targets: list[Tensor | GradientEdge] = [*edges, *self.others]
        if flight.input.requires_grad:  # the first stage's are token ids
            targets.append(flight.input)
        with flight.group:
            grads = torch.autograd.grad(flight.output, targets, grad, retain_graph=True)
        flight.grads = grads[: len(edges)]
        for parameter, own in zip(self.others, grads[len(edges) :], strict=False):
            parameter.grad = own if parameter.grad is None else parameter.grad + own
        return grads[-1] if flight.input.requires_grad else None

    def backward_weights(self, number: int) -> None:
        flight = self.flights.pop(number)
        with flight.group:
            for (linear, edge), grad in zip(flight.linears, flight.grads, strict=True):
                torch.autograd.backward(edge, grad, inputs=list(linear.parameters()))


def pipelined_backward(stages: Sequence[Stage], windows: Tensor, microbatches: int) -> Tensor:
    """Add the gradients of the batch's mean loss to the parameters, and return that loss.

    The host only queues work, so the jobs of one turn run at the same time on their GPUs.
    """
    ids, labels = windows[:, :-1].to(stages[0].device), windows[:, 1:].to(stages[-1].device)
    share = torch.full((), 1 / labels.numel(), device=labels.device)
    # What each job is given, by its kind, its stage and its microbatch.
    given = {("F", 0, at): part for at, part in enumerate(ids.tensor_split(microbatches))}
    given |= {("B", len(stages) - 1, at): share for at in range(microbatches)}
    losses = []
    for turn in schedule(len(stages), microbatches):
        results: dict[tuple[str, int, int], Tensor | None] = {}
        for at, (stage, job) in enumerate(zip(stages, turn, strict=True)):
            match job:
                case "F", number if stage is stages[-1]:
                    own = labels.tensor_split(microbatches)[number]
                    losses.append(stage.forward(number, given.pop(("F", at, number)), own))
                case "F", number:
                    input = given.pop(("F", at, number))
                    results["F", at + 1, number] = stage.forward(number, input, None)
                case "B", number:
                    grad = given.pop(("B", at, number))
                    results["B", at - 1, number] = stage.backward_input(number, grad)
                case "W", number:
                    stage.backward_weights(number)
        # A copy makes two GPUs wait for each other, so it follows all the work of the turn.
        for key, result in results.items():
            if result is not None:
                given[key] = result.to(stages[key[1]].device)
    return torch.stack(losses).sum() * share


class Checkpointed(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = checkpoint(self.inner, x, use_reentrant=False)
        return result


def halves(config: Config) -> tuple[nn.Module, nn.Module]:
    """A transformer in two parts, with each block checkpointed."""
    blocks = [Checkpointed(Block(config)) for _ in range(config.layers)]
    cut, width = len(blocks) // 2, config.width
    return (
        nn.Sequential(nn.Embedding(config.vocabulary, width), *blocks[:cut]),
        nn.Sequential(*blocks[cut:], nn.LayerNorm(width), nn.Linear(width, config.vocabulary)),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs=2, help="by default two GPUs, or what there is")
    parser.add_argument(
        "--microbatches", type=int, default=4, choices=range(1, 17), metavar="1..16"
    )
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args(arguments)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = options.devices or ((gpus or ["cpu"]) * 2)[:2]
    for device, jobs in zip(
        devices, zip(*schedule(2, options.microbatches), strict=True), strict=True
    ):
        print(f"{device:7}", *(f"{job[0]}{job[1]}" if job else "--" for job in jobs))

    torch.manual_seed(0)
    config = Config(vocabulary=32, context=16, layers=2, heads=2, width=32)
    stages = [Stage(*pair) for pair in zip(halves(config), devices, strict=True)]
    optimizers = [torch.optim.AdamW(stage.module.parameters(), lr=0.01) for stage in stages]
    for step in range(1, options.steps + 1):
        counting = torch.randint(config.vocabulary, (16, 1)) + torch.arange(config.context + 1)
        loss = pipelined_backward(stages, counting % config.vocabulary, options.microbatches)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if step in (1, options.steps):
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
