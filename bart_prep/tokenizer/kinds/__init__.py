"""One interface over every kind of tokenizer, and how each is loaded."""
