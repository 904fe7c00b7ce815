"""The layers and losses of ``nn`` as plain functions."""

from ..._ops.layers.activations import *
from ..._ops.layers.attention import *
from ..._ops.layers.convolution import *
from ..._ops.layers.cross_entropy import *
from ..._ops.layers.distances import *
from ..._ops.layers.dropout import *
from ..._ops.layers.embedding import *
from ..._ops.layers.glu import *
from ..._ops.layers.layer_norm import *
from ..._ops.layers.losses import *
from ..._ops.layers.normalization import *
from ..._ops.layers.padding import *
from ..._ops.layers.pooling import *
from ..._ops.layers.resampling import *
from ..._ops.layers.softmax import *
from ..._ops.linalg.contractions import bilinear as bilinear
from ..._ops.linalg.matmul import linear as linear
from ..._ops.pointwise.elementary import sigmoid as sigmoid
from ..._ops.pointwise.elementary import tanh as tanh
