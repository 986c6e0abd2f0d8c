"""From the rows of a table to their features, by an `Encoding`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Matrix, Shaped
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.read import Column
from daskml_cocoa.data.convert import columns_of
from daskml_cocoa.data.schema import Schema

from .encoding import Encoding
from .entries import assemble, shifted


@dataclass(frozen=True)
class EncodeRows:
    """The function from side-by-side chunks to their features."""

    encoding: Encoding
    schema: Schema
    best_rows: ClassVar = 1 << 17  # in a band, as each band looks up all its distinct values again

    def empty_result(self) -> Matrix:
        shape, dtype = (0, self.encoding.starts[-1]), self.encoding.dtype
        return np.empty(shape, dtype) if self.encoding.dense else sp.csr_array(shape, dtype=dtype)

    def __call__(self, band: list[Shaped]) -> Matrix:
        if not band[0].shape[0]:
            return self.empty_result()
        arrays = columns_of(band)
        checks.check_columns(band[0], len(arrays), self.schema)
        return self.of_columns(arrays)

    def of_columns(self, arrays: list[Column]) -> Matrix:
        encoding = self.encoding
        terms = [
            column.entries(array, self.schema.label(index))
            for index, (column, array) in enumerate(zip(encoding.columns, arrays, strict=True))
        ]
        terms += [
            each.entries(*(terms[at] for at in each.columns)) for each in encoding.interactions
        ]
        entries = [entry for term in map(shifted, terms, encoding.starts) for entry in term]
        shape = len(arrays[0]), encoding.starts[-1]
        return assemble(entries, shape, encoding.dtype, encoding.dense)
