"""From encoded text to data folders, as fairseq-preprocess does it."""
