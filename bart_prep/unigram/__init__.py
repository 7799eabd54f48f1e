"""The Unigram model and SentencePiece's normalization: compiled encoding and training, on batches in memory."""
