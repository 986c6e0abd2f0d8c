"""The frames and series that `indexable` returns. Import it late, because pandas is optional."""

from collections.abc import Callable
from dataclasses import dataclass

import dask
import dask.dataframe as dd

from daskml_cocoa._typing import Data
from daskml_cocoa.data._dask import expressions

from .held import take_rows
from .take import Chunks


class _KnownLengths:
    """What scikit-learn asks of a pandas object that it splits."""

    partition_lengths: tuple[int, ...]
    ndim: int

    def __len__(self) -> int:
        return sum(self.partition_lengths)

    def take(self, indices: object, axis: int = 0) -> Data:
        """The rows, or columns, at these positions."""
        return self.iloc[indices] if axis in (0, "index") else self.iloc[:, indices]

    @property
    def iloc(self) -> "_ByPosition":
        return _ByPosition(self._by_position)

    def _by_position(self, key: object) -> Data:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        data = self._same_rows(super().iloc[:, columns[0]]) if columns else self  # type: ignore[misc]
        if isinstance(rows, slice) and rows == slice(None):
            return data
        return indexable_frame(data, take_rows(data, self.partition_lengths, rows))

    def _same_rows(self, result: Data) -> Data:
        return _with_lengths(result, self.partition_lengths)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (super().__reduce__(), self.partition_lengths)


@dataclass(frozen=True)
class _ByPosition:
    pick: Callable[[object], Data]

    def __getitem__(self, key: object) -> Data:
        return self.pick(key)


class IndexableSeries(_KnownLengths, dd.Series):
    @property
    def shape(self) -> tuple[int]:
        return (len(self),)


class IndexableFrame(_KnownLengths, dd.DataFrame):
    """Choosing columns keeps it indexable. Any other step gives an ordinary Dask frame."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, key: object) -> Data:
        result = super().__getitem__(key)
        by_row = dask.is_dask_collection(key) or isinstance(key, slice)
        return result if by_row else self._same_rows(result)

    def __getattr__(self, name: str) -> Data:
        found = super().__getattr__(name)
        return self[name] if isinstance(found, dd.Series) and name in self.columns else found

    def drop(self, *args: object, **options: object) -> Data:
        return self._same_rows(super().drop(*args, **options))  # Dask drops only columns


def indexable_frame(like: Data, chunks: Chunks) -> Data:
    keys = [key for (key,) in chunks.bands]
    return _with_lengths(expressions.from_graph(like, chunks.graph, keys), chunks.lengths)


def _with_lengths(data: Data, lengths: tuple[int, ...]) -> Data:
    result = (IndexableFrame if data.ndim == 2 else IndexableSeries)(data.expr)
    object.__setattr__(result, "partition_lengths", lengths)  # Dask might set a column
    return result


def _unpickle(
    reduced: tuple[Callable[..., Data], tuple[object, ...]], lengths: tuple[int, ...]
) -> Data:
    rebuild, args = reduced
    return _with_lengths(rebuild(*args), lengths)
