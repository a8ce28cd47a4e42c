"""The command line."""

import argparse
from pathlib import Path


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(text)


def _add_count(parser: argparse.ArgumentParser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(flag, type=_positive, default=default, help=f"{meaning} ({default})")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.examples.gpt2", description="GPT-2 in jtvm")
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="continue a prompt")
    fine_tune = commands.add_parser("fine-tune", help="train on a text file")
    compare = commands.add_parser("compare", help="check and time both against PyTorch")
    for each in (generate, fine_tune, compare):
        each.add_argument(
            "--model",
            default="distilbert/distilgpt2",
            help="a name on Hugging Face, or a folder (%(default)s)",
        )
        each.add_argument("--seed", type=int, default=0, help="of sampling and of the batches (0)")

    generate.add_argument("prompt")
    _add_count(generate, "--tokens", 64, "how many to generate")
    _add_count(generate, "--samples", 1, "how many texts, generated as one batch")
    _add_count(generate, "--top-k", 50, "how many of the likeliest tokens are drawn from")
    generate.add_argument("--temperature", type=float, default=0.0, help="0 is greedy (0)")

    for each, steps in ((fine_tune, 20), (compare, 5)):
        each.add_argument("text", type=Path, help="a file in UTF-8")
        _add_count(each, "--steps", steps, "of training")
        _add_count(each, "--batch", 2, "windows in a step")
        _add_count(each, "--length", 128, "tokens in a window")
    fine_tune.add_argument("--save", type=Path, metavar="DIR", help="a folder for --model")

    _add_count(compare, "--prompt", 64, "tokens in a prompt")
    _add_count(compare, "--tokens", 32, "how many to generate")
    _add_count(compare, "--rounds", 3, "of generation")
    compare.add_argument(
        "--prompts", type=_positive, nargs="+", default=[1, 2, 8], help="batches of them (1 2 8)"
    )

    arguments = parser.parse_args()
    if arguments.command == "generate" and not arguments.temperature >= 0:
        parser.error(f"--temperature must not be negative, but is {arguments.temperature}")
    if arguments.command == "compare" and arguments.tokens < 3:
        parser.error("--tokens must be at least 3, so that some come after the first two")
    return arguments
