"""GPT-2 in jtvm: `python -m scripts.examples.gpt2 --help`."""
