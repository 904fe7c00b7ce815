"""The generators of Python and NumPy, whose numbers a replay would not draw again."""

from __future__ import annotations

import pickle
import random
from typing import Any

import numpy as np

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def _state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return object()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.get_state(legacy=False))


def random_states(generators: list[Any]) -> list[Any]:
    """Of these and of the global ones."""
    return [random.getstate(), *map(_state, (np.random, *generators))]
