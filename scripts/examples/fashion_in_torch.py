"""The network and the training of `train_fashion.py`, in PyTorch."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from train_fashion import PEAK_LR, TEST_BATCH_SIZE, WIDTHS, History

Arrays = Sequence[NDArray[Any]]
TRIAL_STEPS = 30


def stage(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.MaxPool2d(2))


def network(weights: Mapping[str, NDArray[Any]], layout: torch.memory_format) -> nn.Module:
    narrow, wide, hidden = WIDTHS
    model = nn.Sequential()
    model.features = nn.Sequential(stage(1, narrow), stage(narrow, wide), nn.Flatten())
    model.classify = nn.Sequential(
        nn.Linear(wide * 7 * 7, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, 10)
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(torch.tensor(weights[name]))
    return model.to(memory_format=layout)


def scores(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return model(images.unsqueeze(1) / 255)


def accuracy(model: nn.Module, held_out: Arrays) -> float:
    images, labels = map(torch.tensor, held_out)
    model.eval()
    with torch.inference_mode():
        predicted = [scores(model, batch).argmax(1) for batch in images.split(TEST_BATCH_SIZE)]
    return int((torch.cat(predicted) == labels).sum()) / len(labels)


def fit(model: nn.Module, training: Arrays, held_out: Arrays, epochs: Arrays) -> History:
    history = History()
    data = TensorDataset(torch.tensor(training[0]), torch.tensor(training[1]).long())
    optimizer = torch.optim.Adam(model.parameters(), lr=PEAK_LR, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, sum(map(len, epochs)))
    for batches in epochs:
        began = time.perf_counter()
        model.train()
        # A batch is one gather, with nothing to collate. Workers would only take cores from it.
        for images, labels in DataLoader(data, batch_size=None, sampler=torch.tensor(batches)):
            loss = nn.functional.cross_entropy(scores(model, images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            history.losses.append(loss.item())
        history.seconds.append(time.perf_counter() - began)
        history.accuracies.append(accuracy(model, held_out))
    return history


def train(
    weights: Mapping[str, NDArray[Any]], training: Arrays, held_out: Arrays, epochs: Arrays
) -> History:
    """In the layout that is faster here. An epoch is a matrix, with a batch's indices in a row."""

    def trial(layout: torch.memory_format) -> float:
        few = [array[:1] for array in held_out]
        history = fit(network(weights, layout), training, few, [epochs[0][:TRIAL_STEPS]] * 3)
        print(f"{layout}: {min(history.seconds):.2f} s for the first steps", flush=True)
        return min(history.seconds)

    layout = min((torch.contiguous_format, torch.channels_last), key=trial)
    return fit(network(weights, layout), training, held_out, epochs)
