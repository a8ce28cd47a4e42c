"""Layers, losses and their functional forms, together with the optimizers and `init`."""

from jtvm import init
from jtvm.nn.activations import GELU, ReLU, Relu, Sigmoid, SiLU, Softmax, Tanh
from jtvm.nn.containers import ModuleList, Sequential
from jtvm.nn.convolution import Conv, Conv2d, ConvTranspose, ConvTranspose2d, conv, conv_transpose
from jtvm.nn.dense import Embedding, Linear, embedding
from jtvm.nn.dropout_layer import Dropout, dropout
from jtvm.nn.losses import CrossEntropyLoss, MSELoss
from jtvm.nn.module import Module, make_module
from jtvm.nn.normalization import (
    BatchNorm,
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    LayerNorm,
)
from jtvm.nn.pooling import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    MaxPool2d,
    Pool,
    avg_pool2d,
    max_pool2d,
    pool,
    pool2d,
)
from jtvm.nn.reshaping import Flatten, Identity, identity
from jtvm.ops import flatten, matmul
from jtvm.ops.fused.activations import gelu, relu, silu
from jtvm.ops.fused.convolution import conv2d, conv_transpose2d
from jtvm.ops.fused.linear import linear
from jtvm.ops.fused.losses import cross_entropy_loss, mse_loss
from jtvm.ops.fused.norms import batch_norm, group_norm, layer_norm
from jtvm.ops.fused.softmax import log_softmax, softmax
from jtvm.optim import SGD, Adam, Optimizer, opt_grad

__all__ = [
    "GELU",
    "SGD",
    "Adam",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv",
    "Conv2d",
    "ConvTranspose",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "Optimizer",
    "Pool",
    "ReLU",
    "Relu",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "avg_pool2d",
    "batch_norm",
    "conv",
    "conv2d",
    "conv_transpose",
    "conv_transpose2d",
    "cross_entropy_loss",
    "dropout",
    "embedding",
    "flatten",
    "gelu",
    "group_norm",
    "identity",
    "init",
    "layer_norm",
    "linear",
    "log_softmax",
    "make_module",
    "matmul",
    "max_pool2d",
    "mse_loss",
    "opt_grad",
    "pool",
    "pool2d",
    "relu",
    "silu",
    "softmax",
]
