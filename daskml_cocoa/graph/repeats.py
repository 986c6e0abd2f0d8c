"""Edges that were listed more than once. Their sum suits flows, but is wrong for lengths."""

from collections.abc import Sequence

import dask
import dask.array  # noqa: F401  (a package before its modules: see `_lazy`)
import scipy.sparse as sp
from dask.array.dispatch import concatenate_lookup

from daskml_cocoa._typing import Data, Matrix

REFUSAL = (
    "The graph has repeated edges, whose weights would be summed, which makes paths too long. "
    'Build it with graph.from_edges(..., duplicates="min"), or "sum" if you do mean the sum.'
)


class SummedRepeats(sp.csr_array):
    """A matrix in which `from_edges` summed repeated edges without being asked to."""

    __array_priority__ = sp.csr_array.__array_priority__ + 1  # Dask joins chunks by the highest

    def transpose(self, axes: Sequence[int] | None = None, copy: bool = False) -> "SummedRepeats":
        return SummedRepeats(super().transpose(axes, copy))


@concatenate_lookup.register(SummedRepeats)
def _concatenate(chunks: Sequence[Matrix], axis: int = 0) -> SummedRepeats:
    return SummedRepeats(sp.hstack(chunks) if axis else sp.vstack(chunks))


def has_repeats(matrix: Data) -> bool:
    """Whether some entry is a sum that nobody chose, or is stored twice and would become one."""
    if isinstance(matrix, SummedRepeats):
        return True
    if not sp.issparse(matrix) or getattr(matrix, "has_canonical_format", True):
        return False
    summed = matrix.tocsr(copy=True)
    summed.sum_duplicates()
    return bool(summed.nnz < matrix.nnz)
