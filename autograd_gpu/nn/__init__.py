"""Neural network modules."""

from . import functional, init, utils
from .modules.activation import GELU, ReLU, Sigmoid, SiLU, Tanh
from .modules.container import ModuleDict, ModuleList, Sequential
from .modules.dropout import Dropout
from .modules.embedding import Embedding
from .modules.layer_norm import LayerNorm
from .modules.linear import Bilinear, Identity, Linear
from .modules.module import Module
from .parameter import Buffer, Parameter

__all__ = [
    "GELU",
    "Bilinear",
    "Buffer",
    "Dropout",
    "Embedding",
    "Identity",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "functional",
    "init",
    "utils",
]
