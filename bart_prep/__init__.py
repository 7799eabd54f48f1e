"""From raw text to fairseq-ready data. `__init__.pyi` lists the public API; every module below this one is private."""

import lazy_loader

__version__ = "0.3.0"

# Each name is imported on first use, so that the command line starts without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
