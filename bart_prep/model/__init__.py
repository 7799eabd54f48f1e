"""Trained models: opening them, converting between fairseq and transformers, generating, scoring and resizing."""
