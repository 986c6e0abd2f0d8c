from .algorithms.components import connected_components as connected_components
from .algorithms.paths import shortest_paths as shortest_paths
from .algorithms.ranking import pagerank as pagerank
from .edge_list import from_edges as from_edges
from .engine import run as run
from .program import VertexProgram as VertexProgram
