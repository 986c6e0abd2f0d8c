"""Certified linear models and boosted trees for scikit-learn users, on Dask."""

import lazy_loader

# Old pickles name modules that the first stands in for, and every estimator needs both.
from . import _pickles, _sklearn  # noqa: F401
from ._version import __version__ as __version__

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` leaves the modules out, since `plot` needs an extra.
__all__ = sorted({*_names} - {"__version__", "graph", "paramserver", "plot", "solvers"})
