"""Small models, and training them beside one process that has the combined batch."""

import contextlib

import autograd_gpu as torch
import autograd_gpu.distributed as dist
from autograd_gpu import nn
from autograd_gpu.nn.parallel import DistributedDataParallel
from autograd_gpu.utils.checkpoint import checkpoint

TINY_BUCKETS = 64 / 2**20


class Net(nn.Module):
    """Uses ``shared`` twice. ``reentrant`` chooses a kind of checkpoint."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.first, self.shared, self.last = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.reentrant = reentrant

    def run(self, layer, x):
        if self.reentrant is None:
            return layer(x)
        return checkpoint(layer, x, use_reentrant=self.reentrant)

    def forward(self, x):
        x = self.first(x)
        for layer in (self.shared, self.shared, self.last):
            x = self.run(layer, x.tanh())
        return x


def pair(device, make=Net, prepare=lambda module: module, **options):
    """A wrapped model, which each rank has made from its own seed, and a plain one like it."""
    torch.manual_seed(100)
    plain = make().to(device)
    torch.manual_seed(100 + dist.get_rank())
    options = {"bucket_cap_mb": TINY_BUCKETS} | options
    wrapped = DistributedDataParallel(prepare(make().to(device)), **options)
    torch.manual_seed(0)
    return wrapped, plain


def stepper(model, parts=1, set_to_none=True):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    def step(batch):
        optimizer.zero_grad(set_to_none)
        total = 0
        for number, part in enumerate(batch.chunk(parts), 1):
            with model.no_sync() if number < parts else contextlib.nullcontext():
                loss = (model(part) - 1).square().mean() / parts
                loss.backward()
            total = total + loss.detach()
        optimizer.step()
        return total

    return step


def assert_trains_alike(step, wrapped, plain, steps=3, ranks_are_identical=True):
    """``plain`` moves to the CPU, which is much faster than a simulated GPU."""
    reference, device = stepper(plain.cpu()), next(wrapped.parameters()).device
    for _ in range(steps):
        batch = torch.randn(dist.get_world_size(), 4, 3)
        loss = step(batch[dist.get_rank()].to(device, copy=True))
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        torch.testing.assert_close(loss.cpu(), reference(batch.flatten(0, 1)))
    torch.testing.assert_close(*on_cpu(wrapped.parameters(), plain.parameters()))
    if ranks_are_identical:
        everyone = [None] * dist.get_world_size()
        dist.all_gather_object(everyone, [each.tolist() for each in wrapped.parameters()])
        assert everyone[1:] == everyone[:-1]


def on_cpu(*lists):
    return [[None if each is None else each.cpu() for each in tensors] for tensors in lists]


def assert_same_grads(wrapped, plain, **tolerances):
    grads = [[each.grad for each in model.parameters()] for model in (wrapped, plain)]
    torch.testing.assert_close(*on_cpu(*grads), **tolerances)


@contextlib.contextmanager
def ranges():
    """The names of the ranges and backward nodes that begin in a block."""
    names, kinds = [], torch.profiler.RecordScope
    scopes = [kinds.USER_SCOPE, kinds.BACKWARD_FUNCTION]
    with torch.profiler.add_global_callback(lambda each: names.append(each.name), scopes=scopes):
        yield names


def all_reduces(names):
    return [at for at, name in enumerate(names) if name.endswith(":all_reduce")]
