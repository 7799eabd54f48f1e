"""The built-in byte-level BPE. It knows nothing of files, fairseq or the command line."""
