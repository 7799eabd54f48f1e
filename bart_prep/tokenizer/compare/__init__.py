"""The `compare` command: tokenizers side by side on held-out text."""
