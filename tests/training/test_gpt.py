"""A tiny GPT, trained on each arrangement of devices."""

import collections
import threading

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._core.modes import switched
from autograd_gpu._core.primitive import tensors_in
from autograd_gpu._core.tensor import restride
from gpt import GPT, Config
from support.checks import same

CONFIG = Config(vocabulary=11, context=8, layers=2, heads=2, width=16)


class MoveTo(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def forward(self, x):
        return x.to(self.device)


class Trainer:
    """The second block lives on ``far``, and all else on ``near``."""

    def __init__(self, near, far=None):
        torch.manual_seed(0)
        self.model, self.device, far = GPT(CONFIG).to(near), near, far or near
        first, second = self.model.blocks
        self.model.blocks = torch.nn.Sequential(
            first, MoveTo(far), second.to(far), torch.nn.Dropout(0.1), MoveTo(near)
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)

    def batch(self, seed):
        starts = np.random.default_rng(seed).integers(0, 11, (3, 1))
        return torch.tensor((starts + np.arange(9)) % 11, device=self.device)

    def step(self, windows):
        self.optimizer.zero_grad()
        loss = self.model.loss(windows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()

    def losses(self):
        torch.manual_seed(1)
        return [self.step(self.batch(seed)).item() for seed in range(5)]


ARRANGEMENTS = [
    pytest.param("cuda:0", None, marks=pytest.mark.cuda),
    pytest.param("cuda:0", "cuda:1", marks=pytest.mark.two_gpus),
]


@pytest.mark.parametrize(("near", "far"), ARRANGEMENTS)
def test_losses_fall_and_match_the_cpu(near, far):
    expected = Trainer("cpu").losses()
    assert expected[-1] < expected[0]
    same(Trainer(near, far).losses(), expected, rtol=1e-4)


@pytest.mark.two_gpus
def test_each_device_runs_its_nodes_on_its_own_thread():
    trainer, threads = Trainer("cuda:0", "cuda:1"), collections.defaultdict(set)

    def note(record):
        threads[str(tensors_in(record.inputs)[0].device)].add(threading.current_thread().name)

    scopes = [torch.profiler.RecordScope.BACKWARD_FUNCTION]
    with torch.profiler.add_thread_local_callback(note, needs_inputs=True, scopes=scopes):
        trainer.step(trainer.batch(0))
    assert threads == {"cuda:0": {"autograd-cuda:0"}, "cuda:1": {"autograd-cuda:1"}}


@pytest.mark.simulator
@pytest.mark.parametrize(("near", "far"), ARRANGEMENTS)
def test_a_steady_step_neither_waits_nor_allocates_nor_uses_cupys_kernels(near, far):
    trainer = Trainer(near, far)
    for seed in range(3):
        trainer.step(trainer.batch(seed))
    with cudasim.profile() as counts:
        trainer.step(trainer.batch(3))
    assert (counts.host_syncs, counts.mallocs) == (0, 0)
    assert not [name for name in counts.kernels if name.startswith("cupy_")]
    assert counts.kernels.keys() >= {
        "optimizer_update",
        "cross_entropy_backward",
        "cublas_gemm",
        "embedding_backward",
        "layer_norm_backward",
        "philox_dropout",
        "reduce",
        "attention_backward_keys",
    }


class Tape:
    """An interceptor that lists each primitive, and can run that list again without autograd."""

    def __init__(self):
        self.calls, self.threads = [], set()

    def __call__(self, primitive, args, compute):
        result = compute(*args)
        self.calls.append((primitive, args, result))
        self.threads.add(threading.current_thread().name)
        return result

    def replay(self):
        """A value is known by its memory and its view of it; memory from before stays as it is."""
        remade = {}

        def current(value):
            if type(value) is list:
                return [current(each) for each in value]
            if isinstance(value, torch.Tensor) and id(value._storage.buffer) in remade:
                return restride(remade[id(value._storage.buffer)], value._geometry, value.dtype)
            return value

        for primitive, args, recorded in self.calls:
            results = primitive.compute(*map(current, args))
            inputs = {id(each._storage.buffer) for each in tensors_in(args)}
            for old, new in zip(tensors_in(recorded), tensors_in(results), strict=False):
                if id(old._storage.buffer) not in inputs:
                    remade[id(old._storage.buffer)] = new


@pytest.mark.parametrize(("near", "far"), [("cpu", None), *ARRANGEMENTS])
def test_a_recorded_step_replays_on_a_new_batch(near, far):
    eager = Trainer(near, far)
    torch.manual_seed(1)
    for seed in range(3):
        eager.step(eager.batch(seed))

    replayed, tape = Trainer(near, far), Tape()
    torch.manual_seed(1)
    replayed.step(replayed.batch(0))  # the optimizer makes its state
    windows = replayed.batch(1)
    with switched(interceptors=(tape,)):
        replayed.step(windows)
    windows.copy_(replayed.batch(2))
    tape.replay()

    workers = {f"autograd-{device}" for device in (near, far) if device not in ("cpu", None)}
    assert tape.threads == {threading.current_thread().name} | workers
    for got, want in zip(replayed.model.parameters(), eager.model.parameters(), strict=True):
        # On a real GPU, the atomics of the embedding's backward add in any order.
        same(got, want, rtol=0, atol=0 if near == "cpu" or cudasim.is_installed() else 1e-4)
