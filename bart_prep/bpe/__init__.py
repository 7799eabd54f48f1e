"""The built-in byte-level BPE: compiled counting, training and encoding, on batches in memory."""
