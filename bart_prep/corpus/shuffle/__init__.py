"""Shuffling a corpus into shards, by an external sort."""
