"""Shards on this process's threads, for when there is no client."""

import builtins
from collections.abc import Callable, Iterable
from typing import IO, Any

from daskml_cocoa._lazy import deferred

from .blas import serial_pool
from .blocks import Blocks
from .calls import Call, T
from .collectives.fold import Node
from .collectives.team import Team
from .leader import run_in_team
from .recovery import snapshot
from .shard import Shard, StatePiece

dask = deferred("dask")


class ThreadBackend:
    """Nothing is pickled here and nothing is lost, so calls simply run."""

    bytes = 0

    def __init__(self, blocks: Blocks, seed: int, threads: int | None) -> None:
        self._threads = threads or dask.config.get("num_workers", 0) or dask.system.CPU_COUNT
        self._pool = serial_pool(self._threads)
        parallel = min(self._threads, len(blocks)) > 1
        self._map: Callable[..., Iterable[Any]] = self._pool.map if parallel else map
        built = self._map(lambda recipe: recipe.build_here(), blocks.recipes)
        self._shards = [Shard(index, seed, block) for index, block in enumerate(built)]

    def run(self, call: Call[T]) -> dict[Node, T]:
        if call.kind in ("together", "lead"):
            team = Team(self._shards, self._map, [0] * len(self._shards), self._threads)
            return {(0, 0): run_in_team(team, call)}
        return call.collect(self._map(call.on, self._shards), len(self._shards))

    def states(self) -> Iterable[StatePiece]:
        return snapshot.cut(self._shards)

    def restore(self, file: IO[builtins.bytes]) -> None:
        snapshot.join(self._shards, snapshot.read_pieces(file, range(len(self._shards))))

    def could_grow(self) -> bool:
        return False

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._shards = []
