"""One interface over every kind of tokenizer; training, extending and comparing them."""
