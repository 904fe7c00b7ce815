"""Whole programs, in the idioms that people use, give the same numbers on both libraries.

Each takes the library as ``torch``, and yields the tensors to compare.
"""

import copy
import math

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu
from support.checks import same, to_numpy


class Inputs:
    """The same data and weights for either library, whose own random numbers differ."""

    def __init__(self, torch, device):
        self.torch, self.device, self.rng = torch, device, np.random.default_rng(0)

    def normal(self, *shape):
        return self.torch.from_numpy(self.rng.normal(size=shape)).float().to(self.device)

    def integers(self, high, *shape):
        return self.torch.from_numpy(self.rng.integers(high, size=shape)).to(self.device)

    def initialized(self, model):
        for p in model.to(self.device).parameters():
            p.data.copy_(0.3 * self.normal(*p.shape))
        return model


def language_model(torch, given):
    """Tied weights, parameter groups, clipping, and top-k decoding."""
    nn, F = torch.nn, torch.nn.functional

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(11, 8), nn.Embedding(6, 8)
            self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)
            self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU("tanh"), nn.Linear(16, 8))
            self.head = nn.Linear(8, 11, bias=False)
            self.tokens.weight = self.head.weight

        def forward(self, ids):
            B, T = ids.size()
            x = self.tokens(ids) + self.places(torch.arange(0, T, device=ids.device))
            parts = self.qkv(self.norm(x)).split(8, dim=2)
            q, k, v = (part.view(B, T, 2, 4).transpose(1, 2) for part in parts)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + y.transpose(1, 2).contiguous().view(B, T, 8)
            return self.head(x + self.mlp(x))

    model = given.initialized(GPT())
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), eps=1e-4)
    for _ in range(3):
        text = given.integers(11, 2, 7)
        loss = F.cross_entropy(model(text[:, :-1]).view(-1, 11), text[:, 1:].reshape(-1))
        loss.backward()
        yield from (loss, nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
    ids = text[:, :2]
    for _ in range(3):
        logits = model(ids).detach()[:, -1, :] / 0.8
        logits[logits < torch.topk(logits, 3)[0][:, [-1]]] = -float("Inf")
        chances = F.softmax(logits, dim=-1)
        ids = torch.cat((ids, chances.argmax(-1, keepdim=True)), dim=1)
        yield from (chances, ids)


def image_classifier(torch, given):
    """A data loader, a scheduler, frozen statistics, and a moving average of the weights."""
    nn, F, data = torch.nn, torch.nn.functional, torch.utils.data
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    model = given.initialized(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)))
    average = copy.deepcopy(model).eval().requires_grad_(False)
    dataset = data.TensorDataset(given.normal(10, 1, 6, 6), given.integers(5, 10))
    optimizer = torch.optim.Adadelta(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)
    for _ in range(2):
        for images, labels in data.DataLoader(dataset, batch_size=4):
            optimizer.zero_grad()
            with pytest.warns(UserWarning, match="Implicit dimension"):
                output = F.log_softmax(model(images))
            F.nll_loss(output, labels).backward()
            for p in model.parameters():
                p.grad.data.add_(p.data, alpha=1e-2)
            optimizer.step()
            states = average.state_dict().values(), model.state_dict().values()
            for old, new in zip(*states, strict=True):
                old.copy_(0.9 * old + 0.1 * new)
            guesses = output.data.max(1, keepdim=True)[1]
            yield from (output, guesses.eq(labels.view_as(guesses)).sum(), average(images))
        scheduler.step()
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()


def critic_with_gradient_penalty(torch, given):
    """Second derivatives through convolutions and a normalization."""
    nn = torch.nn
    generator = given.initialized(nn.Sequential(nn.ConvTranspose2d(3, 1, 4), nn.Tanh()))
    layers = nn.Conv2d(1, 2, 2), nn.InstanceNorm2d(2, affine=True), nn.LeakyReLU(0.2, True)
    critic = given.initialized(nn.Sequential(*layers, nn.Conv2d(2, 1, 3)))
    optimizer = torch.optim.RMSprop(critic.parameters(), lr=1e-3, eps=1e-2)
    for _ in range(2):
        real, fake = given.normal(2, 1, 4, 4), generator(given.normal(2, 3, 1, 1))
        mixed = (0.3 * real.data + 0.7 * fake.data).requires_grad_(True)
        scores = critic(mixed)
        (slope,) = torch.autograd.grad(scores, mixed, torch.ones_like(scores), create_graph=True)
        penalty = ((slope.view(slope.size(0), -1).norm(2, dim=1) - 1) ** 2).mean()
        critic.zero_grad()
        (critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty).backward()
        optimizer.step()
        for p in critic.parameters():
            p.data.clamp_(-0.4, 0.4)
        (-critic(fake).mean()).backward()
        yield from (penalty, generator[0].weight.grad, *critic.parameters())


def rotary_decoder(torch, given):
    """Rotations as complex products, a cache of keys and values, and nucleus filtering."""
    nn, device = torch.nn, given.device
    project = given.initialized(nn.Sequential(nn.RMSNorm(4), nn.Linear(4, 12, bias=False)))
    rates = 1.0 / 100 ** (torch.arange(0, 4, 2, device=device).float() / 4)
    angles = torch.outer(torch.arange(5, device=device), rates)
    turns = torch.polar(torch.ones_like(angles), angles)
    keys, values = torch.zeros(2, 5, 4, device=device), torch.zeros(2, 5, 4, device=device)

    def rotated(x, start, end):
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[start:end]).flatten(2).type_as(x)

    def attend(start, end):
        q, k, v = project(given.normal(2, end - start, 4)).chunk(3, axis=-1)
        keys[:, start:end], values[:, start:end] = rotated(k, start, end), v
        scores = torch.einsum("bie,bje->bij", rotated(q, start, end), keys[:, :end]) / math.sqrt(4)
        mask = torch.full((end - start, end), float("-inf"), device=device).triu(start + 1)
        return (scores + mask).softmax(-1) @ values[:, :end]

    attend(0, 3).square().mean().backward()
    yield from (p.grad for p in project.parameters())
    for start in (3, 4):
        with torch.inference_mode():
            chances, order = torch.sort(attend(start, start + 1).softmax(-1), descending=True)
            chances[torch.cumsum(chances, dim=-1) - chances > 0.7] = 0.0
            chances.div_(chances.sum(dim=-1, keepdim=True))
        yield from (chances, order)


@pytest.mark.parametrize(
    ("program", "device"),
    [
        (language_model, "cpu"),
        pytest.param(language_model, "cuda", marks=pytest.mark.cuda),  # one only: compiling is slow
        (image_classifier, "cpu"),
        (critic_with_gradient_penalty, "cpu"),
        (rotary_decoder, "cpu"),
    ],
)
def test_same_numbers(program, device):
    ours, theirs = (
        [to_numpy(each).copy() for each in program(lib, Inputs(lib, where))]
        for lib, where in [(autograd_gpu, device), (pytorch, "cpu")]
    )
    for mine, wanted in zip(ours, theirs, strict=True):
        same(mine, wanted, 1e-4, 1e-5)
