"""The numbers that steer the parameter server's solver. They never change its answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Tuning:
    #: The gap costs about a pass, and the client's turn as much again, so a round makes several.
    passes: int = 3
    #: Delay costs few extra passes while at most a quarter of the features have a step in flight.
    ranges_per_delay: int = 4
    #: A range's features all move at once, so with fewer ranges they would interfere.
    fewest_ranges: int = 8
    #: A round that raises the objective halves the steps. Three good rounds win that back.
    recovery: float = 1.25
    #: Steps that are this many times shorter and still fail have met rounding error.
    most_damping: float = 1e12
    #: A weight's step is its Newton step over a damping of its own. That starts at a cautious
    #: value, doubles when the weight oscillates, and decays while it keeps its direction.
    first_weight_damping: float = 2.0
    weight_damping_decay: float = 1.2
    #: Below 1 it is over-relaxation, which would diverge at a half.
    weight_damping_limits: tuple[float, float] = 0.6, 1e8
    #: A zero weight whose gradient is this share of what would move it may get there in a round.
    near: float = 0.9


TUNING = _Tuning()
