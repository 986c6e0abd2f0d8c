"""What the index of a table shows about the order of its rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_MODULUS = 2**64


class Labels(NamedTuple):
    """Sums of the labels' hashes, which do not depend on where the rows are cut into chunks."""

    n_rows: int
    total: int  # the same in any order
    by_position: int  # with each hash times its row's number
    count_rows: bool  # whether they are pandas' default, which says nothing of a row

    @classmethod
    def of(cls, index: "pd.Index") -> Self:
        from pandas.util import hash_pandas_object

        hashes = hash_pandas_object(index).to_numpy()
        by_position = hashes @ np.arange(len(index), dtype=np.uint64)
        return cls(len(index), int(hashes.sum()), int(by_position), counts_rows(index))

    @classmethod
    def joined(cls, chunks: Sequence[Self]) -> Self:
        n_rows = total = by_position = 0
        for chunk in chunks:
            by_position += chunk.by_position + n_rows * chunk.total
            n_rows, total = n_rows + chunk.n_rows, total + chunk.total
        count_rows = all(chunk.count_rows for chunk in chunks if chunk.n_rows)
        return cls(n_rows, total % _MODULUS, by_position % _MODULUS, count_rows)

    def contradict(self, other: Self) -> bool:
        """Whether these are the same rows in two orders."""
        same_rows = (self.n_rows, self.total) == (other.n_rows, other.total)
        mute = self.count_rows or other.count_rows
        return same_rows and not mute and self.by_position != other.by_position


def counts_rows(index: "pd.Index") -> bool:
    return index.name is None and getattr(index, "step", None) == 1
