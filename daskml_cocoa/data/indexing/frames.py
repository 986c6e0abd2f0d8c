"""The frames and series that `indexable` returns. Import it late, because pandas is optional."""

from collections.abc import Callable
from dataclasses import dataclass

import dask
import dask.dataframe as dd

from daskml_cocoa._typing import Frame
from daskml_cocoa.data._dask import expressions

from .held import take_rows
from .take import Chunks


class _KnownLengths:
    """What scikit-learn asks of a pandas object that it splits."""

    partition_lengths: tuple[int, ...]
    ndim: int

    def __len__(self) -> int:
        return sum(self.partition_lengths)

    def take(self, indices: object, axis: int = 0) -> Frame:
        """The rows, or columns, at these positions."""
        return self.iloc[indices] if axis in (0, "index") else self.iloc[:, indices]

    @property
    def iloc(self) -> "_ByPosition":
        return _ByPosition(self._by_position)

    def _by_position(self, key: object) -> Frame:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        data = self._same_rows(super().iloc[:, columns[0]]) if columns else self  # type: ignore[misc]
        if isinstance(rows, slice) and rows == slice(None):
            return data
        return indexable_frame(data, take_rows(data, self.partition_lengths, rows))

    def _same_rows(self, result: Frame) -> Frame:
        return _with_lengths(result, self.partition_lengths)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (super().__reduce__(), self.partition_lengths)


@dataclass(frozen=True)
class _ByPosition:
    pick: Callable[[object], Frame]

    def __getitem__(self, key: object) -> Frame:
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

    def __getitem__(self, key: object) -> Frame:
        result = super().__getitem__(key)
        by_row = dask.is_dask_collection(key) or isinstance(key, slice)
        return result if by_row else self._same_rows(result)

    def __getattr__(self, name: str) -> Frame:
        found = super().__getattr__(name)
        return self[name] if isinstance(found, dd.Series) and name in self.columns else found

    def drop(self, *args: object, **options: object) -> Frame:
        return self._same_rows(super().drop(*args, **options))  # Dask drops only columns


def indexable_frame(like: Frame, chunks: Chunks) -> Frame:
    keys = [key for (key,) in chunks.bands]
    return _with_lengths(expressions.from_graph(like, chunks.graph, keys), chunks.lengths)


def _with_lengths(data: Frame, lengths: tuple[int, ...]) -> Frame:
    result = (IndexableFrame if data.ndim == 2 else IndexableSeries)(data.expr)
    object.__setattr__(result, "partition_lengths", lengths)  # Dask might set a column
    return result


def _unpickle(
    reduced: tuple[Callable[..., Frame], tuple[object, ...]], lengths: tuple[int, ...]
) -> Frame:
    rebuild, args = reduced
    return _with_lengths(rebuild(*args), lengths)
