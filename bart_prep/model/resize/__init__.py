"""Changing the size of a model's vocabulary."""
