"""Counting words and training tokenizers."""
