"""The commands: generate, fine-tune and compare."""

import sys
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

import numpy as np
from tokenizers import Tokenizer

import jtvm as jt
from jtvm.errors import ArgumentError, DataError, JtvmError

from .arguments import parse
from .fine_tuning import Text, Trainer, held_out_loss
from .generation import Generator, Tokens
from .model import GPT2
from .published import folder_of, load_model, save_model


def generate(model: GPT2, tokenizer: Tokenizer, arguments: Namespace) -> None:
    prompt = tokenizer.encode(arguments.prompt).ids
    prompts = np.array([prompt] * arguments.samples, np.int32)
    generator = Generator(model, arguments.samples, len(prompt) + arguments.tokens)
    steps = generator.generate(prompts, arguments.tokens, arguments.temperature, arguments.top_k)
    for tokens in np.column_stack([prompts, *steps]):
        print(tokenizer.decode(tokens.tolist(), skip_special_tokens=False), end="\n\n")


def fine_tune(model: GPT2, tokens: Tokens, arguments: Namespace) -> None:
    text, trainer, seconds = Text(tokens, arguments.length), Trainer(model), []
    print(f"{len(tokens)} tokens; held-out loss before: {held_out_loss(model, text):.3f}")
    for n, windows in enumerate(text.batches(arguments.batch, arguments.steps, arguments.seed), 1):
        start = time.perf_counter()
        print(f"step {n}: loss {trainer.step(windows):.3f}", flush=True)
        seconds.append(time.perf_counter() - start)
    print(f"held-out loss after: {held_out_loss(model, text):.3f}; {median(seconds):.2f} s a step")


def compare(model: GPT2, tokens: Tokens, folder: Path, arguments: Namespace) -> None:
    try:
        from . import comparison, in_torch
    except ImportError as error:
        sys.exit(f'error: {error}; compare needs pip install ".[bench]"')
    reference, text = in_torch.Reference(folder), Text(tokens, arguments.length)
    batches = [comparison.prompts_from(tokens, n, arguments.prompt) for n in arguments.prompts]
    checks = [comparison.compare_logits(model, reference, batches[0])]
    checks += (
        comparison.compare_generation(model, reference, prompts, arguments.tokens, arguments.rounds)
        for prompts in batches
    )
    windows = text.batches(arguments.batch, arguments.steps, arguments.seed)
    checks.append(comparison.compare_training(model, reference, windows))
    if not all(checks):
        sys.exit("error: a result differs from PyTorch's, or a late token compiled a kernel")


def run(arguments: Namespace) -> None:
    jt.set_global_seed(arguments.seed)
    folder = folder_of(arguments.model)
    model, tokenizer = load_model(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    if arguments.command == "generate":
        generate(model, tokenizer, arguments)
        return
    if arguments.length > (most := model.config.n_positions):
        raise ArgumentError(f"--length is {arguments.length}, and the model takes {most} at most")
    try:
        tokens = np.array(tokenizer.encode(arguments.text.read_text("utf-8-sig")).ids, np.int32)
    except UnicodeDecodeError as error:
        raise DataError(f"{arguments.text} is no text in UTF-8: {error}") from None
    if arguments.command == "compare":
        compare(model, tokens, folder, arguments)
        return
    if arguments.save:
        # A folder that cannot be made is reported before the training, and not after it.
        arguments.save.mkdir(parents=True, exist_ok=True)
    fine_tune(model, tokens, arguments)
    if arguments.save:
        save_model(model, folder, arguments.save)


def main() -> None:
    try:
        run(parse())
    except (JtvmError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
