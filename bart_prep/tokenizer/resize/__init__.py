"""Changing the size of a tokenizer that exists."""
