"""bart-prep's plug-in for fairseq: `fairseq-train --user-dir THE_COPY --task bart_denoising`, or `bart_pairs`.

`bart-prep pretrain` puts a copy into OUT, `finetune` into its save dir, and both replace one that differs. The copy
runs in fairseq's environment, so it keeps to Python 3.8 and carries with it what it needs of bart-prep.
"""

import sys

if "fairseq" in sys.modules:  # bart-prep itself imports this package without it, to make the copy
    from . import loading, pairs, task, trainer  # noqa: F401

    loading.install()
    # This stock task reads its flags from an attribute that fairseq 0.12 has renamed.
    _stock = sys.modules["fairseq"].tasks.get_task("translation_from_pretrained_bart")
    _stock.args = property(lambda self: self.cfg, lambda self, args: None)
    if "fairseq_cli.train" in sys.modules:
        trainer.install(sys.modules["fairseq_cli.train"])
