"""BART's denoising task for any vocabulary: `fairseq-train --user-dir THE_COPY --task bart_denoising`.

`bart-prep pretrain` puts a copy into OUT, and replaces one that differs. The copy runs in fairseq's environment, so it
keeps to Python 3.8 and carries with it what it needs of bart-prep.
"""

import sys

if "fairseq" in sys.modules:  # bart-prep itself imports this package without it, to make the copy
    from . import task  # noqa: F401
