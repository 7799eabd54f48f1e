"""Making, checking and reading fairseq data."""
