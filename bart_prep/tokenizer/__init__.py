"""Tokenizers: loading every kind behind one interface, and training, extending, trimming and comparing them."""
