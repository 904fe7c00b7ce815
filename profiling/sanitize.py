"""Run every case of ``kernel_budgets`` once at its small sizes, for compute-sanitizer to watch."""

import importlib
import sys

import autograd_gpu as torch

from .kernel_budgets import all_cases


def main(words: list[str]) -> None:
    # Inside one of the pool's large blocks, an overrun would look like a valid access.
    importlib.import_module("cupy").cuda.set_allocator(None)
    for case in all_cases(words):
        if case.dtype != "bfloat16" or torch.cuda.is_bf16_supported():
            print(case.name, flush=True)
            case.work(torch, case.small).run()
            torch.cuda.synchronize()


if __name__ == "__main__":
    main(sys.argv[1:])
