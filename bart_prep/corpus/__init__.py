"""Reading, sampling, shuffling and sharding text."""
