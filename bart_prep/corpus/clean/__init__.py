"""What decides that a document is dropped, and the samples of what was."""
