"""From text to fairseq's sequences."""
