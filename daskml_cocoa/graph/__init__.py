"""Graph algorithms, and vertex programs of your own, on a Dask cluster or on local threads."""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .algorithms.components import connected_components
    from .algorithms.paths import shortest_paths
    from .algorithms.ranking import pagerank
    from .edge_list import from_edges
    from .engine import run
    from .program import VertexProgram
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = [
    "VertexProgram",
    "connected_components",
    "from_edges",
    "pagerank",
    "run",
    "shortest_paths",
]
