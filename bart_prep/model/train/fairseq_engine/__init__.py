"""Training with fairseq-train, which runs as a program of its own."""
