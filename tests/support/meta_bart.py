"""The dictionary of Meta's released BART, rebuilt from the two tokenizers on the Hub."""

import json

from support import write_lines


def meta_dictionary(hub, path):
    gpt2, bart = (
        json.loads(hub(name).read_bytes())["model"]["vocab"]
        for name in ("openai-community/gpt2", "facebook/bart-large-cnn")
    )
    tokens = sorted(bart, key=bart.get)[4:50264]
    return write_lines(path, [f"{gpt2.get(token, token)} {len(tokens) - row}" for row, token in enumerate(tokens)])
