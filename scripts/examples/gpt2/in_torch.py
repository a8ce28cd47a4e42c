"""The reference: `transformers`' GPT-2 on PyTorch, and a lean loop over the same weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import GPT2LMHeadModel

from .fine_tuning import LEARNING_RATE, WEIGHT_DECAY
from .generation import Tokens


class Reference:
    """It stays in `eval()`, so that it has no dropout either."""

    def __init__(self, folder: Path) -> None:
        self._model = model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
        # Memory of its own, as jtvm has, in the place of the mapped file.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
        self._transposed = {
            layer: layer.weight.detach().t().contiguous().t()
            for name, layer in model.named_modules()
            if ".c_" in name
        }
        model.generation_config.eos_token_id = None
        self._optimizer = torch.optim.AdamW(
            model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )

    def logits(self, tokens: Tokens) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self._model(_tensor(tokens)).logits)

    def step(self, windows: Tokens) -> float:
        tokens = _tensor(windows)
        logits = self._model(tokens[:, :-1], use_cache=False).logits
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(loss.item())

    def generate(self, prompts: Tokens, count: int, streamer: Any) -> None:
        """The library's own greedy loop. It gives the streamer the prompts, and then each token."""
        tokens = _tensor(prompts)
        with torch.inference_mode():
            self._model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                max_new_tokens=count,
                do_sample=False,
                streamer=streamer,
            )

    def generate_lean(self, prompts: Tokens, count: int, transposed: bool) -> Iterator[Tokens]:
        """Greedy, with caches that are written in place and read only as far as they are filled.

        The matrices lie in memory as they are published, or `transposed`, as `nn.Linear` has them.
        """
        config, (batch, length) = self._model.config, prompts.shape
        shape = batch, config.n_head, length + count, config.n_embd // config.n_head
        with torch.inference_mode():
            caches = torch.empty(config.n_layer, 2, *shape)
            tokens, start = _tensor(prompts), 0
            for stop in range(length, length + count):
                tokens, start = self._next_tokens(tokens, caches, start, stop, transposed), stop
                yield tokens[:, 0].numpy()

    def _next_tokens(
        self, tokens: Any, caches: Any, start: int, stop: int, transposed: bool
    ) -> Any:
        def affine(layer: Any, x: Any) -> Any:
            return torch.addmm(
                layer.bias, x, self._transposed[layer] if transposed else layer.weight
            )

        body, (batch, length) = self._model.transformer, tokens.shape
        x = (body.wte.weight[tokens] + body.wpe.weight[start:stop]).flatten(0, 1)
        for block, cache in zip(body.h, caches, strict=True):
            parts = affine(block.attn.c_attn, _normed(block.ln_1, x))
            parts = parts.view(batch, length, 3, block.attn.num_heads, -1).permute(2, 0, 3, 1, 4)
            cache[:, :, :, start:stop] = parts[1:]
            keys, values = cache[:, :, :, :stop]
            mixed = functional.scaled_dot_product_attention(
                parts[0], keys, values, is_causal=length > 1
            )
            x = x + affine(block.attn.c_proj, mixed.transpose(1, 2).reshape(x.shape))
            wide = affine(block.mlp.c_fc, _normed(block.ln_2, x))
            x = x + affine(block.mlp.c_proj, functional.gelu(wide, approximate="tanh"))
        last = _normed(body.ln_f, x.view(batch, length, -1)[:, -1])
        return functional.linear(last, body.wte.weight).argmax(-1, keepdim=True)


def _tensor(tokens: Tokens) -> Any:
    return torch.from_numpy(tokens.astype(np.int64))


def _normed(layer: Any, x: Any) -> Any:
    return functional.layer_norm(x, x.shape[-1:], layer.weight, layer.bias, layer.eps)
