"""The sketch of all rows, merged in the blocks' fixed order and in bounded memory."""

from collections.abc import Callable
from itertools import chain, islice

import numpy as np

from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.collectives.fold import Node, fold
from daskml_cocoa.runtime.collectives.reduction import reduce_to_first

_RUNS_PER_WAVE = 4  # of consecutive blocks, on the average member


def merged_sketch(team: Team, sketch: Callable[[Shard], Sketch], size: int) -> Sketch:
    """Every member gets it.

    A member can merge only neighbouring blocks' sketches, which are megabytes each. If its blocks
    are scattered it would hold nearly all of them, so the team goes through the blocks in waves.
    """

    def merge(left: Sketch, right: Sketch) -> Sketch:
        return left.merge(right).prune(size)

    n_blocks, n_runs = len(team.owners), 1 + int(np.count_nonzero(np.diff(team.owners)))
    width = 1 << (n_blocks * _RUNS_PER_WAVE * team.size // n_runs).bit_length() - 1
    sketches = team.stream(lambda shard: ((0, shard.index), sketch(shard)))
    merged: dict[Node, Sketch] = {}
    for first in range(0, n_blocks, width):
        own = islice(sketches, team.owners[first : first + width].count(team.rank))
        wave = reduce_to_first(team, fold(own, n_blocks, merge), merge)
        merged = fold(chain(merged.items(), wave.items()), n_blocks, merge)
    return team.broadcast(next(iter(merged.values()), None))
