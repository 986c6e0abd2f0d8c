"""The numbers that steer the interior-point method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Tuning:
    #: The most operations in a step, which take about a second.
    most_work: float = 5e10
    #: Or so many for each stored entry. A step then takes as long as 100 rounds of another solver.
    most_work_per_entry: float = 2e5
    #: The most entries in the sparse products of the columns, which take 1.6 GB.
    most_pairs: int = 1 << 27
    #: A sparse product takes as long as this many dense operations.
    sparse_product: float = 50
    #: A set with a smaller share of the unknowns is not worth its pass over the matrix.
    least_share: float = 0.02
    #: Steps in which complementarity must halve. A sound run does that in almost every step.
    patience: int = 30
    #: The share of the tolerance that complementarity aims for. The rest is for the equations.
    share_of_tol: float = 0.1
    #: A gap that is still open when complementarity is this share of its aim is due to rounding.
    spare: float = 1e-5
    #: The share of the way to the nearest bound that a step takes, so as to stay inside.
    to_boundary: float = 0.99
    #: Further solves for what the first left over, which win back the digits that the gap needs.
    refinements: int = 2
    #: Relative to the rows' slopes and duals. It keeps rows at a kink from swamping the penalty.
    least_curvature: float = 1e-4
    #: A coefficient that falls below this share of itself in a step may be bound for zero.
    shrinking: float = 0.9


TUNING = _Tuning()
