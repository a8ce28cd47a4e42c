"""Datasets, which are their own loaders, and samplers."""

from jtvm.dataset import cifar, dataset, mnist, sampler, utils, voc
from jtvm.dataset.cifar import CIFAR10, CIFAR100
from jtvm.dataset.dataset import (
    DataLoader,
    Dataset,
    ImageFolder,
    TensorDataset,
    VarDataset,
    dataset_root,
)
from jtvm.dataset.mnist import EMNIST, MNIST, FashionMNIST
from jtvm.dataset.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SkipFirstBatchesSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from jtvm.dataset.subsets import ConcatDataset, Subset, random_split
from jtvm.dataset.voc import VOC

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "EMNIST",
    "MNIST",
    "VOC",
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "FashionMNIST",
    "ImageFolder",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SkipFirstBatchesSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "VarDataset",
    "WeightedRandomSampler",
    "cifar",
    "dataset",
    "dataset_root",
    "mnist",
    "random_split",
    "sampler",
    "utils",
    "voc",
]
