"""Starting and resuming a training run."""
