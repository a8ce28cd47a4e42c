"""The functions that make a published network, and its ImageNet weights from Hugging Face."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jtvm import nn, serialization
from jtvm.errors import ArgumentError, PretrainedError
from jtvm.var import Var

Network = TypeVar("Network", bound=nn.Module)
State = dict[str, Var]
# From a repository's names and shapes to the model's.
Converter = Callable[[State, nn.Module], State]

_CLASSES = 1000


def published(
    name: str,
    build: Callable[..., Network],
    repository: str | None = None,
    convert: Converter | None = None,
) -> Callable[..., Network]:
    def make(pretrained: bool = False, progress: bool = True, **options: Any) -> Network:
        """A published network. Keywords such as `num_classes` go to its class.

        With `pretrained` it has weights from ImageNet. `progress` has no effect.
        """
        if options.pop("weights", None) is not None:
            raise ArgumentError(f"{name}: in place of torchvision's weights=, pass pretrained=True")
        if not pretrained:
            return build(**options)
        if repository is None:
            raise ArgumentError(
                f"{name}: jtvm knows of no published weights on Hugging Face. Make the model "
                "without pretrained=True, and load a file of Jittor or torchvision with "
                "model.load(path)"
            )
        model = build(**options)
        state = serialization.load(_download(repository))
        _load(model, convert(state, model) if convert else state, options.get("num_classes"))
        return model

    make.__name__ = make.__qualname__ = name
    return make


def _download(repository: str) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise PretrainedError(
            'pretrained=True needs huggingface_hub: pip install "jtvm[pretrained]"'
        ) from None
    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # Its HTTP library's errors share no narrower base.
        raise PretrainedError(f"cannot download {repository} from Hugging Face: {error}") from error


def _load(model: nn.Module, state: State, classes: int | None) -> None:
    """With another number of classes, the layers that score them keep their fresh weights."""
    if classes not in (None, _CLASSES):
        for path, own in model.state_dict().items():
            if path in state and (len(state[path]), len(own)) == (_CLASSES, classes):
                state[path] = own
    model.load_state_dict(state, strict=True)


def renamed_in_order(state: State, model: nn.Module, layers: Sequence[str]) -> State:
    """`layers` has the repository's name for each of the model's layers that has weights."""
    own = dict.fromkeys(path.rpartition(".")[0] for path in model.state_dict())
    if len(own) != len(layers):
        raise ArgumentError(
            f"the published weights are for {len(layers)} layers, and this "
            f"{type(model).__name__} has {len(own)}"
        )
    names = dict(zip(layers, own, strict=True))
    parts = ((*path.rpartition("."), var) for path, var in state.items())
    return {names.get(layer, layer) + dot + member: var for layer, dot, member, var in parts}


def inverted_residual_converter(repeats: Sequence[int]) -> Converter:
    """For timm's MobileNet and MNASNet: a separable block, then stages of so many blocks."""
    layers = ["conv_stem", "bn1"]
    layers += (f"blocks.0.0.{layer}" for layer in ("conv_dw", "bn1", "conv_pw", "bn2"))
    layers += (
        f"blocks.{stage}.{block}.{layer}"
        for stage, count in enumerate(repeats, 1)
        for block in range(count)
        for layer in ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
    )
    layers += ("conv_head", "bn2", "classifier")
    return lambda state, model: renamed_in_order(state, model, layers)
