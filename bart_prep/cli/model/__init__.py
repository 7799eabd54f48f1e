"""The commands that train and convert models."""
