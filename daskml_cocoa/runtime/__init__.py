"""Where work runs: on a Dask cluster, or on local threads.

`Shards` puts state beside each of some `Blocks`, runs functions on it, and rebuilds it when workers
come and go. `drive` runs an `Algorithm` on them. This is the only package that imports
`distributed`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
