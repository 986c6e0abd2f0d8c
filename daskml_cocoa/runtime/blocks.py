"""Blocks, and the recipes from which any worker can build them again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Matrix, Shaped

from .footprint import Footprint
from .storage.spill import Spillable, Spilled

if TYPE_CHECKING:
    from .cluster.session import Session


@dataclass(frozen=True)
class Block:
    """A block whose matrix may stay on disk between uses."""

    X: Matrix

    @property
    def on_disk(self) -> bool:
        return isinstance(vars(self)["X"], Spilled)


Block.X = Spillable("X")  # only now, or `dataclass` would take it for a default


@dataclass(frozen=True)
class Cut:
    """A rectangle of a chunk. None takes a whole axis."""

    rows: tuple[int, int] | None = None
    columns: tuple[int, int] | None = None

    def __call__(self, chunk: Shaped) -> Shaped:
        if self == WHOLE:
            return chunk
        if sp.issparse(chunk) and chunk.format != "csc":
            chunk = chunk.tocsr()
            if self.rows and not self.columns:  # SciPy would look at every entry
                starts = chunk.indptr[self.rows[0] : self.rows[1] + 1]
                own = slice(starts[0], starts[-1])
                # SciPy copies a slice of a much larger array, unless a memoryview hides that.
                views = (np.asarray(each[own].data) for each in (chunk.data, chunk.indices))
                parts = *views, starts - starts[0]
                return type(chunk)(parts, (len(starts) - 1, chunk.shape[1]))
        index = tuple(slice(*(axis or (None,))) for axis in (self.rows, self.columns))
        return getattr(chunk, "iloc", chunk)[index if self.columns else index[0]]


WHOLE = Cut()


class Piece(NamedTuple):
    """Part of one of the user's chunks, which is a future or a value in this process."""

    source: Any
    cut: Cut
    nbytes: int


@dataclass(frozen=True)
class Recipe:
    """A block is `build([each piece's value])`."""

    build: Callable[[list[Any]], Any]
    pieces: list[Piece]
    span: range  # the rows of a row block, the columns of a column block
    #: How often its bytes are copied on the way from the chunks: 0 if it is a view of one.
    copies: int = 1
    #: The bytes that stay in memory when its `X` goes to disk.
    resident: int = 0

    @cached_property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def build_here(self) -> Any:
        return self.build([piece.cut(piece.source) for piece in self.pieces])


@dataclass(frozen=True)
class Blocks:
    """Blocks of known size, not yet built."""

    session: "Session"
    recipes: list[Recipe]
    #: Whether it pays to move data so that each worker has consecutive blocks, whose results it can
    #: combine into a few before it sends any.
    in_runs: bool = False
    footprint: Footprint = field(default_factory=Footprint)

    def __len__(self) -> int:
        return len(self.recipes)

    def holding(self, footprint: Footprint) -> "Blocks":
        """The same blocks, for an algorithm that holds this much beside them."""
        return replace(self, footprint=footprint)

    @cached_property
    def length(self) -> int:
        """Of all the spans together."""
        return sum(map(len, self.spans))

    @property
    def longest(self) -> int:
        return max(map(len, self.spans))

    @property
    def spans(self) -> list[range]:
        return [recipe.span for recipe in self.recipes]
