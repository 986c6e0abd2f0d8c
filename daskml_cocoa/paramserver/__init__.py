"""A parameter server on Dask: a sharded, replicated table that workers push to and pull from.

After Li et al., "Scaling Distributed Machine Learning with the Parameter Server", OSDI 2014.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
