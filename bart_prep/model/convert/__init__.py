"""Between fairseq checkpoints and Hugging Face models."""
