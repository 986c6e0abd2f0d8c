"""Graph algorithms, and vertex programs of your own, on a Dask cluster or on local threads."""

from daskml_cocoa.graph.adjacency import from_edges
from daskml_cocoa.graph.components import connected_components
from daskml_cocoa.graph.engine import run
from daskml_cocoa.graph.paths import shortest_paths
from daskml_cocoa.graph.program import VertexProgram
from daskml_cocoa.graph.ranking import pagerank

__all__ = [
    "VertexProgram",
    "connected_components",
    "from_edges",
    "pagerank",
    "run",
    "shortest_paths",
]
