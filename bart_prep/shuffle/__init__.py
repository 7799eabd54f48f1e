"""Shuffling a corpus of any size, and cutting it into shards."""
