"""BART's packing and noise, on NumPy alone.

The fairseq plug-in carries a copy of the modules that `model/plugin/copying.py` lists. Those keep to Python 3.8, and
import only each other.
"""
