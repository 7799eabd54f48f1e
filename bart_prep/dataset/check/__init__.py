"""Finding what would spoil training in data folders."""
