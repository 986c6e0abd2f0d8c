"""A model's features in a graph, in a form that stays small however many of them are one-hot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array

from .graph import Graph, Tensor, side_by_side, total


@dataclass(frozen=True)
class Term:
    """A part of each row's features: the row of `table` at its `code`, times its `scale`.

    With no `code` the table has one row, and with no `scale` that is 1. Features are the sum of
    some terms.
    """

    table: sp.csr_array
    code: Tensor | None = None
    scale: Tensor | None = None

    @classmethod
    def single(cls, feature: int, values: Tensor) -> "Term":
        return cls(sp.csr_array(([1.0], ([0], [feature]))), scale=values)

    def moved(self, first: int, width: int) -> "Term":
        """The same term, for features that begin at `first` in a row of that width."""
        table = self.table
        placed = (table.data, table.indices.astype(np.int64) + first, table.indptr)
        return Term(sp.csr_array(placed, (table.shape[0], width)), self.code, self.scale)

    def times(self, other: "Term", kept: Array) -> "Term":
        """The products of each feature with each of the other's, of which these are kept."""
        code = self.code or other.code
        if self.code and other.code:
            code = self.code * other.table.shape[0] + other.code
        scale = (
            self.scale * other.scale if self.scale and other.scale else self.scale or other.scale
        )
        return Term(sp.kron(self.table, other.table, "csr")[:, kept], code, scale)


def weighted_sums(graph: Graph, terms: Sequence[Term], weights: sp.csr_array) -> Tensor:
    """`features @ weights`. The tables are multiplied now, so that a row costs a look-up a term."""
    parts, scales, rows = [], [], []
    for term in terms:
        if not (product := term.table @ weights).count_nonzero():
            continue
        table = product.toarray()
        if term.code is not None:
            found = term.code.pick(table[:, 0] if table.shape[1] == 1 else table)
            parts.append(found if term.scale is None else found * term.scale)
        elif term.scale is not None:
            scales.append(term.scale)
            rows.append(table)
    if scales:
        parts.append(side_by_side(scales).apply("MatMul", np.vstack(rows)))
    return total(parts) if parts else graph.zeros(weights.shape[1])
