"""Getting each block to its worker, such that only its own bytes travel."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
from dask.sizeof import sizeof
from distributed import Future

from daskml_cocoa.runtime.blocks import WHOLE, Block, Blocks, Cut, Piece
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import Shard

from .account import Account, Worker, is_small, sums_pile_up
from .chunks import read_chunk
from .connection import logger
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
    account : Account
    waves : list
        Groups to build in turn, if a worker cannot hold the chunks of all its blocks at once.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._session, self._recipes = blocks.session, blocks.recipes
        self.workers = self._session.wait_for_workers()
        self._find_chunks()
        sizes = [recipe.nbytes - recipe.resident for recipe in self._recipes]  # X is the work
        held = [self._held(recipe.pieces) for recipe in self._recipes]
        workers = self._with_limits(blocks)
        self.homes = place(sizes, held, self.workers)
        self._in_runs = blocks.in_runs or sums_pile_up(blocks, self.homes, workers)
        if self._in_runs:
            self.homes = place_in_runs(sizes, held, self.workers)
        self.account = account = Account(blocks, self.homes, workers)
        self.members = {at: list(charge.indices) for at, charge in account.charges.items()}
        for address, charge in account.charges.items():
            logger.debug("Worker %s needs %d to %d bytes.", address, charge.least, charge.most)
        if account.spills:
            self._session.make_room(min(room.for_data for room in account.rooms.values()))
            self._find_chunks()
        by_worker = (charge.waves() for charge in account.charges.values())
        waves = [list(filter(None, wave)) for wave in zip_longest(*by_worker)]
        self.waves: list[list[Group]] = waves if len(waves) > 1 or account.spills else []

    def allows(self, blocks: Blocks) -> bool:
        """Whether this placement will do as it is, for the same blocks with a larger footprint."""
        workers = self._with_limits(blocks)
        if not self._in_runs and sums_pile_up(blocks, self.homes, workers):
            return False
        account = Account(blocks, self.homes, workers)
        if not account.spills:
            self.account = account
        return not account.spills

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

    def _find_chunks(self) -> None:
        sources = {id(p.source): p.source for recipe in self._recipes for p in recipe.pieces}
        self._holders = self._session.client.who_has(
            [source.future for source in sources.values() if isinstance(source, RemoteChunk)]
        )

    def _with_limits(self, blocks: Blocks) -> dict[str, Worker]:
        known = {} if is_small(blocks) else self._session.connection.describe_workers()
        limits = {address: worker["memory_limit"] for address, worker in known.items()}
        return {at: Worker(n, limits.get(at) or math.inf) for at, n in self.workers.items()}

    def _cut_in_place(self, chunk: RemoteChunk, cut: Cut) -> Future:
        columns = [cut], [chunk.expected], [chunk.future]
        return self._session.client.map(read_chunk, *columns, key="cut-chunk", pure=False)[0]

    def _held(self, pieces: list[Piece]) -> Counter[str]:
        held: Counter[str] = Counter()
        for piece in pieces:
            if isinstance(piece.source, RemoteChunk):
                holders = self._holders.get(piece.source.future.key, ())
                held.update(dict.fromkeys(holders, piece.nbytes))
        return held


def _sized(piece: Piece) -> tuple[object, int]:
    value = piece.cut(piece.source)
    return value, max(piece.nbytes, sizeof(value))  # text is larger before it is converted
