"""Graph algorithms, and vertex programs of your own, on a Dask cluster or on local threads."""

from .components import connected_components
from .edge_list import from_edges
from .engine import run
from .paths import shortest_paths
from .program import VertexProgram
from .ranking import pagerank

__all__ = [
    "VertexProgram",
    "connected_components",
    "from_edges",
    "pagerank",
    "run",
    "shortest_paths",
]
