"""From pairs of texts to fairseq data for fine-tuning."""
