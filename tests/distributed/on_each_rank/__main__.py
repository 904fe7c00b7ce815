"""Runs the checks of some modules here on every rank: ``device backend module...``.

A launch takes seconds, so each makes many checks. The first that fails ends the job.
"""

import datetime
import importlib
import sys
import warnings

import autograd_gpu as torch
import autograd_gpu.distributed as dist

warnings.simplefilter("error")
device, backend, *modules = sys.argv[1:]
dist.init_process_group(backend, timeout=datetime.timedelta(seconds=120))
if device == "cuda":
    torch.cuda.set_device(dist.get_node_local_rank() % torch.cuda.device_count())
passed = 0
for module in modules:
    for name, check in list(vars(importlib.import_module(module)).items()):
        if name.startswith("check_"):
            torch.manual_seed(0)
            check(dist.get_rank(), dist.get_world_size(), device)
            passed += 1
if dist.get_rank() == 0:
    print(passed, "checks passed")
dist.destroy_process_group()
