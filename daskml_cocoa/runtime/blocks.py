"""Blocks, and the recipes from which any worker can build them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import scipy.sparse as sp

from .cluster.session import Session


@dataclass(frozen=True)
class Cut:
    """A rectangle of a chunk. None takes a whole axis."""

    rows: tuple[int, int] | None = None
    columns: tuple[int, int] | None = None

    def __call__(self, chunk: Any) -> Any:
        if self == WHOLE:
            return chunk
        if sp.issparse(chunk) and chunk.format != "csc":
            chunk = chunk.tocsr()
        index = tuple(slice(*(axis or (None,))) for axis in (self.rows, self.columns))
        return getattr(chunk, "iloc", chunk)[index if self.columns else index[0]]


WHOLE = Cut()


class Piece(NamedTuple):
    """Part of one of the user's chunks, which is a future or a value in this process."""

    source: Any
    cut: Cut
    nbytes: int


@dataclass(frozen=True)
class Builder:
    """A recipe without its data, to be sent to where the chunks are."""

    build: Callable[[list[Any]], Any]
    cuts: list[Cut]

    def __call__(self, chunks: Sequence[Any]) -> Any:
        return self.build([cut(chunk) for cut, chunk in zip(self.cuts, chunks, strict=True)])


@dataclass(frozen=True)
class Recipe:
    """A block is `build([each piece's value])`."""

    build: Callable[[list[Any]], Any]
    pieces: list[Piece]
    span: range  # the rows of a row block, the columns of a column block

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def build_here(self) -> Any:
        return self.build([piece.cut(piece.source) for piece in self.pieces])


@dataclass(frozen=True)
class Blocks:
    """Blocks of known size, not yet built."""

    session: Session
    recipes: list[Recipe]
    #: Whether it pays to move data so that each worker has consecutive blocks, whose results it can
    #: combine into a few before it sends any.
    in_runs: bool = False

    def __len__(self) -> int:
        return len(self.recipes)

    @property
    def spans(self) -> list[range]:
        return [recipe.span for recipe in self.recipes]
