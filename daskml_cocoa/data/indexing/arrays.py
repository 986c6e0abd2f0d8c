"""The arrays that `indexable` returns."""

import uuid
from typing import Self

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import dask.array as da
import numpy as np
from dask.task_spec import Alias

from daskml_cocoa._typing import Shaped

from .held import take_rows
from .take import Chunks


class IndexableArray(da.Array):
    """Dask's own way to pick rows works only on dense chunks."""

    @classmethod
    def of(cls, like: da.Array, chunks: Chunks, widths: tuple[int, ...]) -> Self:
        name, graph = f"rows-{uuid.uuid4().hex}", dict(chunks.graph)
        for i, band in enumerate(chunks.bands):
            for j, key in enumerate(band):
                own = (name, i, j)[: 1 + like.ndim]
                graph[own] = Alias(own, key)
        return cls(graph, name, (chunks.lengths, widths)[: like.ndim], meta=like)

    def __getitem__(self, index: object) -> Shaped:
        rows, *others = index if isinstance(index, tuple) and index else (index,)
        whole = all(
            each is Ellipsis or (isinstance(each, slice) and each == slice(None)) for each in others
        )
        if isinstance(rows, list | np.ndarray) and np.ndim(rows) == 1 and whole:
            return self.of(self, take_rows(self, self.chunks[0], rows), self.chunks[-1])
        return super().__getitem__(index)

    def __reduce__(self) -> tuple[object, ...]:
        return IndexableArray, super().__reduce__()[1]
