"""`inspect`: what a corpus holds, in one pass and in bounded memory."""
