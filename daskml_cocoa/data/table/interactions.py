"""Products of two columns' features, and which of them the rows of a fit can tell apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Sparse

from .entries import Entry, assemble

#: Enough for a thousand levels by a thousand, or for hashed text by three.
MOST_PRODUCTS = 1_000_000
#: Finding aliased products takes a dense factorisation. No wider model has standard errors.
_MOST_FACTORISED = 5000
#: So many rows usually show that so few products are all needed, which spares the other rows.
_SAMPLE_ROWS, _MOST_SAMPLED = 16_384, 512
#: Both are well above the rounding of a factorisation, and well below one row in a billion.
_RIDGES = 1e-12, 1e-10


@dataclass(frozen=True, eq=False)
class Interaction:
    """Feature `a` of one column times feature `b` of another is product `a * widths[1] + b`.

    The features are the products in `kept`, which is sorted. It is part of the model file's format.
    """

    columns: tuple[int, int]
    widths: tuple[int, int]
    kept: Array

    def __post_init__(self) -> None:
        n_products = self.widths[0] * self.widths[1]
        sound = self.kept.ndim == 1 and self.kept.dtype == np.int32 and n_products <= MOST_PRODUCTS
        if not (sound and (np.diff(self.kept, prepend=-1, append=n_products) > 0).all()):
            raise ValueError("the fields of an Interaction record do not fit together")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Interaction, (self.columns, self.widths, self.kept)

    @property
    def width(self) -> int:
        return len(self.kept)

    def entries(self, left: list[Entry], right: list[Entry]) -> list[Entry]:
        """From the entries of the two columns."""
        if not self.width:
            return []
        if any(values.ndim == 2 for _, values in (*left, *right)):
            return [(0, self._of_matrices(left, right))]
        found: list[Entry] = []
        for one, values in left:
            for other, factors in right:
                feature = self._features.take(one * self.widths[1] + other, mode="clip")
                if np.ndim(feature):
                    found.append((feature, values * factors * (feature >= 0)))
                elif feature >= 0:
                    found.append((int(feature), values * factors))
        return found

    def _of_matrices(self, left: list[Entry], right: list[Entry]) -> Sparse:
        n_rows = left[0][1].shape[0]
        one, other = (
            assemble(entries, (n_rows, width), "float64", dense=False)
            for entries, width in zip((left, right), self.widths, strict=True)
        )
        pairs = other[np.repeat(np.arange(n_rows), np.diff(one.indptr))]  # a row for each entry
        owners = np.repeat(np.arange(one.nnz), np.diff(pairs.indptr))
        features = self._features[one.indices[owners] * self.widths[1] + pairs.indices]
        values = one.data[owners] * pairs.data * (features >= 0)
        matrix = sp.csr_array((values, features, pairs.indptr[one.indptr]), (n_rows, self.width))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _features(self) -> Array:
        """The feature of each product, or -1."""
        features = np.full(self.widths[0] * self.widths[1], -1, np.int32)
        features[self.kept] = np.arange(self.width)
        return features

    def evidence(self, left: list[Entry], right: list[Entry], aliasing: bool) -> Sparse:
        """The Gram matrix of a constant, both columns' features and the products, on some rows.

        Only its pattern and rank matter, and the results for parts of a table add up. Without
        `aliasing` it is only the diagonal.
        """
        n_rows = left[0][1].shape[0]
        if n_rows > 2 * _SAMPLE_ROWS and self.width <= _MOST_SAMPLED:
            rows = slice(None, None, n_rows // _SAMPLE_ROWS)
            one, other = (
                [(f if isinstance(f, int) else f[rows], values[rows]) for f, values in entries]
                for entries in (left, right)
            )
            gram = self.evidence(one, other, aliasing)
            if self._are_needed(gram, aliasing)[1:].all():
                return gram
        widths = [1, *self.widths, self.width]
        terms: list[list[Entry]] = [[(0, np.ones(n_rows))], left, right, self.entries(left, right)]
        matrix = sp.hstack(
            [
                assemble(entries, (n_rows, width), "float64", dense=False)
                for entries, width in zip(terms, widths, strict=True)
            ],
            format="csr",
        )
        if aliasing and np.count_nonzero(np.bincount(matrix.indices)) <= _MOST_FACTORISED:
            return sp.csr_array(matrix.T @ matrix)
        return sp.diags_array(np.bincount(matrix.indices, matrix.data**2, sum(widths))).tocsr()

    def narrowed(self, evidence: Sparse, aliasing: bool) -> "Interaction":
        """Without the products that no row had, or with `aliasing` that earlier features span."""
        needed = self._are_needed(evidence, aliasing)[1 + sum(self.widths) :]
        return Interaction(self.columns, self.widths, self.kept[needed])

    @staticmethod
    def _are_needed(gram: Sparse, aliasing: bool) -> Array:
        squares = gram.diagonal()
        needed = squares > 0
        if aliasing and needed.sum() <= _MOST_FACTORISED:
            lengths = np.sqrt(squares[needed])
            cosines = gram[needed][:, needed].toarray() / lengths / lengths[:, None]
            # A squared pivot is what is left of a feature after those before it. If nothing is
            # left, it is only the ridge's doing, and so grows with the ridge.
            small, large = (
                np.linalg.cholesky(cosines + ridge * np.eye(len(lengths))).diagonal() ** 2
                for ridge in _RIDGES
            )
            needed[needed] = large < 2 * small
        return needed
