"""From a stream of text to documents: cutting it into blocks, and judging each line."""
