"""The commands that make and read data."""
