"""Filtering and editing documents, finding duplicates, and inspecting a corpus."""
