"""The model: the fairseq-train command, the fairseq plug-in, export to Hugging Face."""
