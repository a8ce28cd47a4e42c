"""GPT-2, and the cache of keys and values that lets it take one token at a time."""

from dataclasses import dataclass

import jtvm as jt
from jtvm import nn


@dataclass(frozen=True)
class Config:
    """The names are those of a published `config.json`."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    layer_norm_epsilon: float = 1e-5


class Cache:
    """One layer's keys and values, `[batch, heads, capacity, head width]`."""

    def __init__(self, config: Config, batch: int, capacity: int) -> None:
        shape = batch, config.n_head, capacity, config.n_embd // config.n_head
        self.keys, self.values = jt.zeros(shape).stop_grad(), jt.zeros(shape).stop_grad()

    def write(self, positions: jt.Var, keys: jt.Var, values: jt.Var) -> None:
        self.keys[:, :, positions] = keys
        self.values[:, :, positions] = values

    def attend(self, queries: jt.Var, position: jt.Var) -> jt.Var:
        """Attention of one token over those up to `position`. No shape depends on that."""
        slots = jt.arange(self.keys.shape[2])
        # The empty slots all read the last row that is filled, so memory is read only that far.
        rows = jt.minimum(slots, position)
        return nn.scaled_dot_product_attention(
            queries, self.keys[:, :, rows], self.values[:, :, rows], attn_mask=slots <= position
        )


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.heads = config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def execute(self, x: jt.Var, positions: jt.Var, cache: Cache | None) -> jt.Var:
        batch, length, width = x.shape
        parts = self.c_attn(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        queries, keys, values = parts[0], parts[1], parts[2]
        if cache:
            cache.write(positions, keys, values)
        if cache and length == 1:
            mixed = cache.attend(queries, positions)
        else:
            mixed = nn.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.c_proj(mixed.permute(0, 2, 1, 3).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)

    def execute(self, x: jt.Var) -> jt.Var:
        return self.c_proj(nn.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.ln_1 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.mlp = FeedForward(config)

    def execute(self, x: jt.Var, positions: jt.Var, cache: Cache | None) -> jt.Var:
        x = x + self.attn(self.ln_1(x), positions, cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """From tokens `[batch, length]` to the logits of each one's successor. It has no dropout."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.ModuleList([Block(config) for _ in range(config.n_layer)])
        self.ln_f = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)

    def execute(self, tokens: jt.Var) -> jt.Var:
        return self._logits(self._features(tokens, jt.arange(tokens.shape[1]), None))

    def next_logits(self, tokens: jt.Var, positions: jt.Var, caches: list[Cache]) -> jt.Var:
        """`[batch, vocabulary]`, after a whole prompt or one further token. It fills the caches."""
        return self._logits(self._features(tokens, positions, caches)[:, -1])

    def _features(self, tokens: jt.Var, positions: jt.Var, caches: list[Cache] | None) -> jt.Var:
        x = self.wte(tokens) + self.wpe(positions)
        for n, block in enumerate(self.h):
            x = block(x, positions, caches[n] if caches else None)
        return x

    def _logits(self, features: jt.Var) -> jt.Var:
        return nn.linear(self.ln_f(features), self.wte.weight)
