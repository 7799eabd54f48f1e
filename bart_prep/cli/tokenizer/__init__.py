"""The commands that make and compare tokenizers."""
