"""From the files that a user names to batches of documents."""
