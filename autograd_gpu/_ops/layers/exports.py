"""The ops of ``nn.functional`` that PyTorch also has at the top level."""

from .activations import celu, celu_, prelu, relu, relu_, selu, selu_
from .convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from .distances import cosine_similarity, pairwise_distance
from .layer_norm import layer_norm

__all__ = [
    "celu",
    "celu_",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "layer_norm",
    "pairwise_distance",
    "prelu",
    "relu",
    "relu_",
    "selu",
    "selu_",
]
