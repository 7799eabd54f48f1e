"""Training without fairseq: a recipe, data and checkpoints for transformers' own `Trainer`."""
