"""Optimizers and learning-rate schedules.

``foreach``, ``fused`` and ``capturable`` are speed hints: the results are the same either way.
"""

from . import lr_scheduler
from ._adadelta import Adadelta
from ._adagrad import Adagrad
from ._adam import Adam, AdamW
from ._lbfgs import LBFGS
from ._rmsprop import RMSprop
from ._sgd import SGD
from .optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
