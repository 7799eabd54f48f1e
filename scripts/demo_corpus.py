"""Writes the corpus of `make demo`: Python's reference manual, which comes with Python, a paragraph on each line."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
Path(sys.argv[1]).write_text("".join(f"{line}\n" for line in dict.fromkeys(paragraphs) if line), encoding="utf-8")
