"""Getting each block to its worker, such that only its own bytes travel."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

from dask.sizeof import sizeof
from distributed import Future

from daskml_cocoa.runtime.blocks import WHOLE, Blocks, Builder, Cut, Piece
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import Shard

from .placement import place, place_in_runs
from .session import RemoteChunk, checked_call


@dataclass(frozen=True)
class CheckedBuilder:
    """Builds a block, unless one of the user's chunks has changed since the fit began."""

    builder: Builder
    expected: list[Expected | None]  # None for what the client sent, or another task checked

    def __call__(self, chunks: list[Any]) -> Any:
        for expected, chunk in zip(self.expected, chunks, strict=True):
            if expected:
                expected.check(chunk)
        return self.builder(chunks)


Load: TypeAlias = tuple[CheckedBuilder, list[Any]]


def build(shard: Shard, load: Load) -> None:
    """On the block's worker."""
    builder, chunks = load
    shard.block = builder(chunks)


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

    def loads(self, owned: list[Any]) -> dict[int, Load]:
        """What a task needs to `build` each block. Release what is put in `owned` afterwards."""
        loads = {}
        for home, indices in self.members.items():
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
                builder = CheckedBuilder(Builder(self._recipes[index].build, cuts), checks)
                loads[index] = builder, inputs
        return loads

    def _cut_in_place(self, chunk: RemoteChunk, cut: Cut) -> Future:
        columns = [cut], [chunk.expected], [chunk.future]
        return self._session.client.map(checked_call, *columns, key="cut", pure=False)[0]

    def _held(self, pieces: list[Piece]) -> Counter[str]:
        held: Counter[str] = Counter()
        for piece in pieces:
            if isinstance(piece.source, RemoteChunk):
                holders = self._holders.get(piece.source.future.key, ())
                held.update(dict.fromkeys(holders, piece.nbytes))
        return held


def _sized(piece: Piece) -> tuple[Any, int]:
    value = piece.cut(piece.source)
    return value, max(piece.nbytes, sizeof(value))  # text is larger before it is converted
