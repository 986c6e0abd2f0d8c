"""Graph algorithms, and vertex programs of your own, on a Dask cluster or on local threads."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
