"""Run every case of ``kernel_budgets`` once at its small sizes, for compute-sanitizer to watch."""

import argparse
import importlib

import autograd_gpu as torch

from .faults import exiting_on_failure
from .kernel_budgets import all_cases
from .sanitizers import ALL_RAN, STARTING


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases with one of these in their name")
    parser.add_argument("--after", help="skip the cases up to and including this one")
    options = parser.parse_args()
    cases = all_cases(options.words)
    names = [case.name for case in cases]
    if not cases:
        parser.error(f"no case has any of {options.words} in its name")
    if options.after not in (None, *names):
        parser.error(f"none of the cases is called {options.after}")
    # Inside one of the pool's large blocks, an overrun would look like a valid access.
    importlib.import_module("cupy").cuda.set_allocator(None)
    for case in cases[names.index(options.after) + 1 if options.after else 0 :]:
        if case.dtype != "bfloat16" or torch.cuda.is_bf16_supported():
            print(STARTING, case.name, flush=True)
            with exiting_on_failure():
                case.work(torch, case.small).run()
                torch.cuda.synchronize()
    print(ALL_RAN, flush=True)


if __name__ == "__main__":
    main()
