"""A parameter server on Dask: a sharded, replicated table that workers push to and pull from.

After Li et al., "Scaling Distributed Machine Learning with the Parameter Server", OSDI 2014.
"""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .filters import KKTFilter, Push, ThresholdFilter
    from .layout import TableLost
    from .table import Table
    from .worker import Worker
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = ["KKTFilter", "Push", "Table", "TableLost", "ThresholdFilter", "Worker"]
