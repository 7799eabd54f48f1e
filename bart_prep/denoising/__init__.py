"""BART's pretraining samples: packing documents, and adding noise. It needs only NumPy.

The fairseq plug-in carries a copy of `noise.py`, `samples.py` and `spelling.py` (see `training/plugin_copy.py`). So
those three keep to Python 3.8, and import only each other, with relative imports.
"""
