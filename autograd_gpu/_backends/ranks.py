"""What a launcher such as ``mpiexec`` has told this process of its place in a job."""

from __future__ import annotations

import os

# What MPICH, Open MPI and Slurm call the variables that torchrun sets.
VARIABLES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}


def announced(variable: str) -> int | None:
    """The value that a launcher has given to its equivalent of one of torchrun's variables."""
    given = [os.environ[name] for name in VARIABLES[variable] if name in os.environ]
    return int(given[0]) if given else None
