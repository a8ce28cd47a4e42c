"""A GPT-2 in the files that Hugging Face has: by name from the hub, or in a folder."""

import dataclasses
import json
from pathlib import Path

from huggingface_hub import hf_hub_download

import jtvm as jt
from jtvm.errors import PretrainedError

from .model import GPT2, Config

FILES = "config.json", "tokenizer.json", "model.safetensors"
# Settings that change the formula, with the only values that this model has.
_FORMULA = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
# Causal masks, and the output layer, which is the embedding again.
_UNUSED = ".attn.bias", ".attn.masked_bias", "lm_head.weight"


def folder_of(name: str) -> Path:
    if Path(name).is_dir():
        if missing := [file for file in FILES if not Path(name, file).is_file()]:
            raise PretrainedError(f"the folder {name} lacks {', '.join(missing)}")
        return Path(name)
    try:
        paths = [hf_hub_download(name, file) for file in FILES]
    except Exception as error:  # Its HTTP library's errors share no narrower base.
        raise PretrainedError(f"{name} is no folder, and cannot be downloaded: {error}") from error
    return Path(paths[0]).parent


def load_model(folder: Path) -> GPT2:
    model = GPT2(_config(folder / "config.json"))
    stored = jt.load(folder / "model.safetensors")
    state = {
        name.removeprefix("transformer."): _turned(name, var)
        for name, var in stored.items()
        if not name.endswith(_UNUSED)
    }
    model.load_state_dict(state, strict=True)
    jt.sync(model.parameters())
    return model


def save_model(model: GPT2, origin: Path, folder: Path) -> None:
    for file in ("config.json", "tokenizer.json"):
        (folder / file).write_bytes((origin / file).read_bytes())
    state = {name: _turned(name, var) for name, var in model.state_dict().items()}
    jt.save(state, folder / "model.safetensors")


def _config(path: Path) -> Config:
    try:
        given = json.loads(path.read_bytes())
        for name, value in _FORMULA.items():
            if given.get(name, value) != value:
                raise PretrainedError(f"{path} has {name}={given[name]!r}, and not {value!r}")
        names = [field.name for field in dataclasses.fields(Config)]
        numbers = {name: given[name] for name in names if name in given}
        for name, value in numbers.items():
            if not isinstance(value, int | float) or not 0 <= value < 2**31:
                raise ValueError(f"{name} is {value!r}")
        return Config(**{name: n if n % 1 else int(n) for name, n in numbers.items()})
    except (ValueError, TypeError, AttributeError) as error:
        raise PretrainedError(f"{path} does not describe a GPT-2: {error}") from None


def _turned(name: str, var: jt.Var) -> jt.Var:
    """The file has a layer's matrix as `[in, out]`, and `nn.Linear` as `[out, in]`."""
    return var.transpose() if ".c_" in name and var.ndim == 2 else var
