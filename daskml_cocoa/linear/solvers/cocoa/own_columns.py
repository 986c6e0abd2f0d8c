"""A sparse block that has few of the columns works on those alone, and sends only those.

Or many blocks of wide data would spend their rounds on vectors that are nearly all zeros.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.data import RowBlock
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.runtime import Shard

from .tuning import TUNING


@dataclass(frozen=True)
class Scattered:
    """A sum of long vectors, each given as its values at some places. NumPy reads it as dense.

    Adding only joins the lists of terms, until they are as large as the dense sum would be.
    """

    terms: tuple[tuple[Array, Array], ...]  # the places, and a row of values for each vector
    length: int

    __array_ufunc__ = None  # so that an array leaves `+` to `__radd__`

    def __add__(self, other: "Scattered | Array") -> "Scattered | Array":
        if not isinstance(other, Scattered):
            return self.__array__() + other
        joined = Scattered(self.terms + other.terms, self.length)
        nbytes = sum(places.nbytes + values.nbytes for places, values in joined.terms)
        return (
            joined if nbytes < math.prod(self._shape) * self._dtype.itemsize else joined.__array__()
        )

    __radd__ = __add__

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        """Summed in float64, and so rounded only once."""
        total = np.zeros(self._shape)
        for places, values in self.terms:
            for row, own in zip(total, values.astype(float, copy=False), strict=True):
                np.add.at(row, places, own)
        return total.astype(self._dtype, copy=False)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.terms[0][1]), self.length

    @property
    def _dtype(self) -> np.dtype[np.floating]:
        return np.result_type(*(values for _, values in self.terms))


class OwnColumns(NamedTuple):
    """A block with its columns numbered afresh. The intercept's comes last, here as in a model."""

    block: RowBlock
    places: Array | None  # of its columns in a model. None: it has them all
    n_features: int

    @classmethod
    def of(cls, shard: Shard, renumber: bool) -> Self:
        block = shard.block
        if renumber and "places" not in shard.cache:
            shard.cache["places"] = _renumber(shard)
        if not renumber or (places := shard.cache["places"]) is None:
            return cls(block, None, block.X.shape[1])
        return cls(replace(block, X=shard.kept("renumbered")), places, int(places[-1]))

    def restricted(self, centred: CentredProblem) -> CentredProblem:
        """Only a column that every row stores has an origin, so none is left out."""
        if centred.origin is None:
            return centred
        return centred._replace(origin=self.take(centred.origin))

    def take(self, vectors: Array) -> Array:
        """From vectors with an entry for every feature, and perhaps one for the intercept."""
        if self.places is None:
            return vectors
        intercept = vectors.shape[-1] > self.n_features
        return vectors.take(self.places if intercept else self.places[:-1], axis=-1)

    def spread(self, vectors: Array) -> Scattered | Array:
        """The reverse of `take`."""
        if self.places is None:
            return vectors
        intercept = vectors.shape[1] == len(self.places)
        return Scattered(((self.places[: vectors.shape[1]], vectors),), self.n_features + intercept)


def may_renumber(n_features: int, entries: float) -> bool:
    """Whether a sparse block's vectors are long, and cost about as much as its entries do."""
    return n_features >= max(SIZES.message, entries / SIZES.per_column)


def _renumber(shard: Shard) -> Array | None:
    """Keep the matrix of the columns in use, if they are few, and return their places."""
    X = shard.block.X
    if not sp.issparse(X) or not may_renumber(X.shape[1], X.size):
        return None
    used = np.zeros(X.shape[1] + 1, bool)
    used[X.indices] = used[-1] = True
    places = np.flatnonzero(used).astype(np.int32)
    if len(places) > TUNING.few_columns * len(used):
        return None
    numbers = np.empty(len(used), np.int32)
    numbers[places] = np.arange(len(places), dtype=np.int32)
    shape = X.shape[0], len(places) - 1
    shard.keep("renumbered", sp.csr_array((X.data, numbers[X.indices], X.indptr), shape))
    return places
