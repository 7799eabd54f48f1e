"""Pretraining and fine-tuning, with fairseq or with transformers."""
