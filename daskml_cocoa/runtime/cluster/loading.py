"""Getting each block to its worker, such that only its own bytes travel."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import Future

from daskml_cocoa.runtime.blocks import WHOLE, Block, Blocks, Cut, Piece
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import Shard

from .chunks import read_chunk
from .memory import LOAD_SHARE, MOST_SHARE, SMALL_BYTES
from .placement import place, place_in_runs
from .plugin import ShardsPlugin
from .session import RemoteChunk


@dataclass(frozen=True)
class Builder:
    """A recipe without its data, to be sent to where the chunks are."""

    build: Callable[[list[object]], object]
    cuts: list[Cut]
    expected: list[Expected | None]  # None for what the client sent, or another task checked


Group: TypeAlias = tuple[int, ...]  # the blocks of one task
Load: TypeAlias = tuple[Builder, list[object]]


def build(plugin: ShardsPlugin, shard: Shard, load: Load) -> None:
    """On the block's worker."""
    builder, chunks = load
    read = partial(read_chunk, plugin=plugin)
    block = builder.build(list(map(read, builder.cuts, builder.expected, chunks)))
    if isinstance(block, Block) and block.X is not None and shard.spill:
        block = replace(block, X=shard.spill.hold(block.X))
    shard.block = block


class Loader:
    """One placement of the blocks.

    Attributes
    ----------
    workers : dict
        Threads by address, of all the workers that were running.
    homes : list of str
        Each block's worker.
    members : dict
        The blocks of each worker that has any. The first holds block 0.
    waves : list
        Groups to build in turn, if a worker cannot hold the chunks of all its blocks at once.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._session, self._recipes = blocks.session, blocks.recipes
        self.workers = self._session.wait_for_workers()
        sources = {id(p.source): p.source for recipe in self._recipes for p in recipe.pieces}
        self._holders = self._session.client.who_has(
            [source.future for source in sources.values() if isinstance(source, RemoteChunk)]
        )
        sizes = [recipe.nbytes for recipe in self._recipes]
        held = [self._held(recipe.pieces) for recipe in self._recipes]
        self.homes = (place_in_runs if blocks.in_runs else place)(sizes, held, self.workers)
        self.members: dict[str, list[int]] = {}
        for index, address in enumerate(self.homes):
            self.members.setdefault(address, []).append(index)
        self.waves = self._plan_waves(sizes, blocks.state_bytes)

    def loads(self, groups: Iterable[Group], owned: list[object]) -> dict[int, Load]:
        """What tasks need to `build` these blocks. Release what is put in `owned` afterwards."""
        loads = {}
        for indices in groups:
            home = self.homes[indices[0]]
            pieces = [piece for index in indices for piece in self._recipes[index].pieces]
            local = (_sized(piece) for piece in pieces if not isinstance(piece.source, RemoteChunk))
            shipped = self._session.ship_all(local, home)
            for index in indices:
                cuts, checks, inputs = [], [], []
                for source, cut, _ in self._recipes[index].pieces:
                    expected = None
                    if not isinstance(source, RemoteChunk):
                        source, cut = next(shipped), WHOLE
                        owned.append(source)
                    elif cut != WHOLE and home not in self._holders.get(source.future.key, ()):
                        source, cut = self._cut_in_place(source, cut), WHOLE
                        owned.append(source)
                    else:
                        source, expected = source.future, source.expected
                    cuts.append(cut)
                    checks.append(expected)
                    inputs.append(source)
                loads[index] = Builder(self._recipes[index].build, cuts, checks), inputs
        return loads

    def _plan_waves(self, sizes: list[int], state_bytes: int) -> list[list[Group]]:
        if sum(sizes) + state_bytes < SMALL_BYTES:
            return []
        known = self._session.connection.describe_workers()
        by_worker = []
        for address, indices in self.members.items():
            limit = (known[address]["memory_limit"] if address in known else None) or math.inf
            own = {index: sizes[index] for index in indices}
            state = state_bytes * sum(own.values()) // max(sum(sizes), 1)
            _check_room(max(own.values()), state, limit)
            by_worker.append(list(_runs(own, LOAD_SHARE * limit, self.workers[address])))
        waves = [list(filter(None, wave)) for wave in zip_longest(*by_worker)]
        return waves if len(waves) > 1 else []

    def _cut_in_place(self, chunk: RemoteChunk, cut: Cut) -> Future:
        columns = [cut], [chunk.expected], [chunk.future]
        return self._session.client.map(read_chunk, *columns, key="cut", pure=False)[0]

    def _held(self, pieces: list[Piece]) -> Counter[str]:
        held: Counter[str] = Counter()
        for piece in pieces:
            if isinstance(piece.source, RemoteChunk):
                holders = self._holders.get(piece.source.future.key, ())
                held.update(dict.fromkeys(holders, piece.nbytes))
        return held


def _check_room(block: int, state: int, limit: float) -> None:
    if block + state > MOST_SHARE * limit:
        raise MemoryError(
            f"A worker must hold {format_bytes(block + state)} at once, for a block and the state "
            "of its rows, so it needs a memory limit of at least "
            f"{format_bytes(int((block + state) / MOST_SHARE))}, but has {format_bytes(int(limit))}"
            ". Use smaller chunks or more blocks, or more or larger workers."
        )


def _runs(sizes: dict[int, int], most_bytes: float, threads: int) -> Iterator[Group]:
    """Consecutive blocks within `most_bytes`, or else one for each thread."""
    run: list[int] = []
    nbytes = 0
    for index, size in sizes.items():
        if len(run) >= threads and nbytes + size > most_bytes:
            yield tuple(run)
            run, nbytes = [], 0
        run.append(index)
        nbytes += size
    yield tuple(run)


def _sized(piece: Piece) -> tuple[object, int]:
    value = piece.cut(piece.source)
    return value, max(piece.nbytes, sizeof(value))  # text is larger before it is converted
