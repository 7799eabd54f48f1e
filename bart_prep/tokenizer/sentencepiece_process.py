"""A script that runs SentencePiece's trainer.

The library cannot be interrupted, and it crashes when memory runs out, so it gets a process of its own. Standard input
has a line with the trainer's options as JSON, and then the lines to learn from. The model goes to standard output.
"""

import json
import signal
import sys

import sentencepiece

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if bart-prep is killed, the library's next log line ends this too
    lines = (line[:-1] for line in sys.stdin.buffer)
    options = json.loads(next(lines))
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=sys.stdout.buffer, **options)
