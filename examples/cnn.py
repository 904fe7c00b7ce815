"""Train a small convolutional network to read handwritten digits.

The images are the 1,797 digits of 8 by 8 pixels that scikit-learn ships: part of "Optical
Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository.
"""

import argparse

from sklearn.datasets import load_digits

import autograd_gpu as torch
from autograd_gpu import Tensor, nn
from autograd_gpu.nn import functional as F
from autograd_gpu.utils.data import DataLoader, TensorDataset

HELD_OUT = 360  # the last fifth


def stage(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding="same", bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return float((model.eval()(images).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    torch.manual_seed(0)

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target, dtype=torch.int64)
    training = TensorDataset(images[:-HELD_OUT], labels[:-HELD_OUT])
    held_out = images[-HELD_OUT:].to(options.device), labels[-HELD_OUT:].to(options.device)

    model = nn.Sequential(stage(1, 16), stage(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    model.to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)
    for epoch in range(1, options.epochs + 1):
        model.train()
        for inputs, targets in DataLoader(training, batch_size=32, shuffle=True):
            loss = F.cross_entropy(model(inputs.to(options.device)), targets.to(options.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        print(f"epoch {epoch}: held-out accuracy {accuracy(model, *held_out):.1%}")


if __name__ == "__main__":
    main()
