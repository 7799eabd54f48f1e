"""BART's denoising task for any vocabulary: `fairseq-train --user-dir THIS_FOLDER --task bart_denoising`.

`bart-prep pretrain` copies this folder into OUT, and replaces a copy that differs. It runs in fairseq's environment,
so it imports nothing of bart-prep and keeps to Python 3.8.
"""

import sys

if "fairseq" in sys.modules:  # the other modules need only NumPy, and can be used without it
    from . import task  # noqa: F401
