"""Pooled multi-label networks and tables as bits, in JAX.

Names load on first use, so the core runs without importing scikit-learn, pandas or matplotlib.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
