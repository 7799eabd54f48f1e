"""Runs SentencePiece's trainer on the lines of standard input. Usage: sentencepiece_process.py FOLDER

It reads FOLDER/options.json and writes FOLDER/model.
The library reports its progress only in a log on standard error, and cannot be interrupted. So it gets a process.
"""

import json
import signal
import sys
from pathlib import Path

import sentencepiece

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if bart-prep is killed, the next line of the log ends this too
    folder, lines = Path(sys.argv[1]), (line[:-1] for line in sys.stdin.buffer)
    options = json.loads((folder / "options.json").read_text())
    with (folder / "model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, **options)
