"""Finds the files of a corpus, and reads them as batches of documents.

Start with `sources` (a corpus and its files), `reader` (one pass over a file) and `parts` (units of work).
"""
