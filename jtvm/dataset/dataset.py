"""The names that Jittor has under `jittor.dataset.dataset`."""

from jtvm.dataset.downloads import dataset_root
from jtvm.dataset.folder import ImageFolder
from jtvm.dataset.in_memory import DataLoader, TensorDataset, VarDataset
from jtvm.dataset.loader import Dataset
from jtvm.dataset.utils import collate_batch

__all__ = [
    "DataLoader",
    "Dataset",
    "ImageFolder",
    "TensorDataset",
    "VarDataset",
    "collate_batch",
    "dataset_root",
]
