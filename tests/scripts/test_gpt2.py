"""The GPT-2 example, with tiny random weights, against a GPT-2 that is written here in PyTorch."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

import jtvm as jt
from jtvm.errors import ArgumentError, DataError, PretrainedError
from scripts.examples.gpt2 import fine_tuning, published
from scripts.examples.gpt2.generation import Generator, choose, new_kernels
from scripts.examples.gpt2.model import Config
from tests.kernels import address_of

pytestmark = pytest.mark.usefixtures("nothing_pending")

WIDTH, HEADS = 16, 2
CONFIG = Config(vocab_size=37, n_positions=24, n_embd=WIDTH, n_layer=2, n_head=HEADS)
TOKENS = np.random.default_rng(0).integers(CONFIG.vocab_size, size=(2, 7)).astype("int32")
PROMPTS = TOKENS[:, :-1]


@pytest.fixture
def weights():
    shapes = {"wte.weight": (CONFIG.vocab_size, WIDTH), "wpe.weight": (CONFIG.n_positions, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for n in range(CONFIG.n_layer):
        layers |= {f"h.{n}.ln_1": (WIDTH,), f"h.{n}.ln_2": (WIDTH,)}
        sizes = {
            "attn.c_attn": (1, 3),
            "attn.c_proj": (1, 1),
            "mlp.c_fc": (1, 4),
            "mlp.c_proj": (4, 1),
        }
        layers |= {f"h.{n}.{name}": (a * WIDTH, b * WIDTH) for name, (a, b) in sizes.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator) * (0.1 if name.endswith("bias") else 0.6)
        for name, shape in shapes.items()
    }


@pytest.fixture
def folder(weights, tmp_path):
    stored = {f"transformer.{name}": tensor for name, tensor in weights.items()}
    save_file(
        {**stored, "transformer.h.0.attn.bias": torch.ones(1)}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text(json.dumps(dataclasses.asdict(CONFIG)))
    (tmp_path / "tokenizer.json").write_text("{}")
    return published.folder_of(str(tmp_path))


def torch_logits(weights, tokens):
    def normed(name, x):
        return functional.layer_norm(x, [WIDTH], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def affine(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][torch.tensor(tokens)] + weights["wpe.weight"][: tokens.shape[1]]
    for block in (f"h.{n}" for n in range(CONFIG.n_layer)):
        parts = affine(f"{block}.attn.c_attn", normed(f"{block}.ln_1", x)).chunk(3, -1)
        heads = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + affine(f"{block}.attn.c_proj", mixed.transpose(1, 2).flatten(2))
        wide = affine(f"{block}.mlp.c_fc", normed(f"{block}.ln_2", x))
        x = x + affine(f"{block}.mlp.c_proj", functional.gelu(wide, approximate="tanh"))
    return normed("ln_f", x) @ weights["wte.weight"].T


def test_the_logits_are_pytorchs_also_after_saving(weights, folder):
    published.save_model(published.load_model(folder), folder, folder)
    with jt.no_grad():
        logits = published.load_model(folder)(jt.array(PROMPTS))
    np.testing.assert_allclose(logits.numpy(), torch_logits(weights, PROMPTS), atol=1e-4)


def test_cached_logits_are_the_uncached_ones(weights, folder):
    tokens = np.random.default_rng(1).integers(CONFIG.vocab_size, size=(2, 24)).astype("int32")
    generator, expected = (
        Generator(published.load_model(folder), 2, 24),
        torch_logits(weights, tokens),
    )
    _, position = generator.advance(jt.array(tokens[:, :6]), jt.array(np.arange(6)))
    for n in range(6, 24):
        logits, position = generator.advance(jt.array(tokens[:, n : n + 1]), position)
        np.testing.assert_allclose(logits.numpy(), expected[:, n], atol=1e-4)


def test_greedy_tokens_are_pytorchs_whatever_the_cache_held(weights, folder):
    generator = Generator(published.load_model(folder), 2, 24)
    for prompts in (PROMPTS, TOKENS[::-1, 1:].copy()):
        expected = prompts
        for tokens in generator.generate(prompts, 18):
            expected = np.column_stack(
                [expected, torch_logits(weights, expected)[:, -1].argmax(-1)]
            )
            np.testing.assert_array_equal(tokens, expected[:, -1])


def test_later_tokens_compile_nothing_and_move_no_cache(folder, monkeypatch):
    monkeypatch.setattr("jtvm.backends.cpu.kernel_cache._loaded", {})
    monkeypatch.setattr("jtvm.runtime.executor._by_request", {})
    monkeypatch.setattr("jtvm.runtime.executor._by_references", {})
    # A capacity of its own, so that no other test's recording is replayed.
    generator = Generator(published.load_model(folder), 2, 23)
    counts, places = [], set()
    for count in new_kernels(generator.generate(PROMPTS, 17)):
        counts.append(count)
        places.add(tuple(address_of(x) for c in generator.caches for x in (c.keys, c.values)))
    assert min(counts[:2]) > 0
    assert counts[2:] == [0] * 15
    assert len(places) == 1


def test_sampling_draws_from_the_likeliest_by_their_weights():
    jt.set_global_seed(0)
    logits = jt.array(np.log([[1, 4, 0.5, 16]] * 500))
    drawn = np.concatenate([choose(logits, 2.0, 3).numpy()[:, 0] for _ in range(8)])
    np.testing.assert_allclose(np.bincount(drawn) / 4000, np.array([1, 2, 0, 4]) / 7, atol=0.03)


def test_the_losses_of_fine_tuning_are_pytorchs(weights, folder, monkeypatch):
    monkeypatch.setattr(fine_tuning, "LEARNING_RATE", 0.01)
    trainer = fine_tuning.Trainer(published.load_model(folder))
    parameters = [tensor.requires_grad_() for tensor in weights.values()]
    optimizer = torch.optim.AdamW(parameters, 0.01, weight_decay=fine_tuning.WEIGHT_DECAY)
    for _ in range(4):
        targets = torch.tensor(TOKENS[:, 1:]).long().flatten()
        loss = functional.cross_entropy(torch_logits(weights, PROMPTS).flatten(0, 1), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert trainer.step(TOKENS) == pytest.approx(loss.item(), rel=1e-3)


def test_no_held_out_token_is_trained_on():
    text = fine_tuning.Text(np.arange(200), 10)
    assert text.held_out.tolist() == [list(range(179, 190)), list(range(189, 200))]
    assert next(text.batches(2000, 1, seed=0)).max() == 178
    with pytest.raises(DataError, match="has 21 tokens, and windows of 10 need 22"):
        fine_tuning.Text(np.arange(21), 10)


def test_what_does_not_fit_is_named(folder):
    model = published.load_model(folder)
    with pytest.raises(ArgumentError, match="24 tokens at most"):
        Generator(model, 2, 25)
    with pytest.raises(ArgumentError, match="and 19 more, do not fit"):
        next(Generator(model, 2, 24).generate(PROMPTS, 19))
    (folder / "config.json").write_text('{"activation_function": "relu"}')
    with pytest.raises(PretrainedError, match="activation_function='relu'"):
        published.load_model(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(PretrainedError, match=r"lacks tokenizer\.json"):
        published.folder_of(str(folder))
