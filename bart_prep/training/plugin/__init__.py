"""bart-prep's plug-in for fairseq: `fairseq-train --user-dir THE_COPY --task bart_denoising`, or `bart_pairs`.

These modules run in fairseq's environment, from a copy that `plugin_copy.py` writes, so they keep to Python 3.8 and use
relative imports. `pretrain` puts the copy into OUT, and `finetune` into its save dir. `bookkeeping.py` and
`stopping.py` need no fairseq, and the transformers engine uses them too.
"""
