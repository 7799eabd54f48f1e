"""Runs SentencePiece's trainer on the lines of standard input. Usage: sentencepiece_process.py MODEL OPTIONS_AS_JSON

The library reports its progress only in a log on standard error, and cannot be interrupted. So it gets a process.
"""

import json
import signal
import sys

import sentencepiece

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if bart-prep is killed, the next line of the log ends this too
    with open(sys.argv[1], "wb") as model:
        lines = (line[:-1] for line in sys.stdin.buffer)
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, **json.loads(sys.argv[2]))
