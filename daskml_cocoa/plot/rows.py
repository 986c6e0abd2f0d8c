"""A few rows of a table, in memory, with the model that is to explain them."""

from collections.abc import Sequence
from numbers import Real
from typing import cast

import dask
import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import Schema
from daskml_cocoa.data.checks import as_features
from daskml_cocoa.data.columns.levels import NUMBERS
from daskml_cocoa.data.columns.read import Column, distinct
from daskml_cocoa.data.columns.times import INSTANTS, LOCAL_DATES
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.data.indexing.indexable import indexable
from daskml_cocoa.data.table.encoding import Amount, Dated, OneHot
from daskml_cocoa.estimators.chain import Chain
from daskml_cocoa.estimators.gbdt.fitted import FittedTrees
from daskml_cocoa.trees.storage.missing import as_float32

from .common import column_names


def numbered(X: Data, offset: Data | None = None) -> tuple[Shaped, Data | None]:
    """The same rows, in a form from which `take` can choose."""
    if offset is None or isinstance(offset, Real):
        return indexable(as_features(X))[0], offset
    X, offset = indexable(as_features(X), offset)
    return X, offset


def take(values: Data, rows: Array) -> Data:
    """Those rows, in memory. One number stands for all rows."""
    if values is None or isinstance(values, Real):
        return values
    shaped = cast(Shaped, np.asarray(values) if isinstance(values, Sequence) else values)
    return dask.compute(getattr(shaped, "iloc", shaped)[rows])[0]


def chosen_output(output: int | None, n_outputs: int) -> int:
    if output is None and n_outputs == 1:
        return 0
    if output is None or output not in range(n_outputs):
        raise ValueError(
            f"The model has {n_outputs} output(s). Set output from 0 to {n_outputs - 1}."
        )
    return output


class Cells:
    """The values of the columns that `predict_contributions` has a contribution for."""

    def __init__(self, chain: Chain, X: Shaped) -> None:
        self._encoder, model = chain
        self._X = model._features(X) if isinstance(model, FittedTrees) and not self._encoder else X
        self._schema = self._encoder._schema if self._encoder else model._expected_schema()

    def names(self, columns: Array, given: Sequence[str] | None) -> list[str]:
        known = self._schema.names or self._schema.headers
        return column_names(columns, known if given is None else given, self._schema.n_features)

    def has_levels(self, at: int) -> bool:
        if self._encoder:
            return isinstance(self._encoder._encoding.columns[at], OneHot)
        return at in self._schema.categories

    def values(self, at: int) -> tuple[Array, list[object]]:
        """Each row's position in a list of the distinct values, whose last is "missing"."""
        codes, values = distinct(self._column(at))
        return np.where(codes < 0, len(values), codes), [*values, "missing"]

    def numbers(self, at: int) -> Array:
        """As the model reads them, with NaN for missing values and free text."""
        schema = self._schema
        if self._encoder:
            match self._encoder._encoding.columns[at]:
                case Dated(zone=zone):
                    content = INSTANTS if zone else LOCAL_DATES
                case Amount(content=content):
                    pass
                case _:
                    return np.full(self._X.shape[0], np.nan)
            times = {} if content == NUMBERS else {at: content}
            schema = Schema(schema.n_features, times=times)
        values = schema.read(at, self._column(at)).astype(float)
        marker = np.nan if schema.missing is None else schema.missing
        return np.where(np.isin(values, [marker, as_float32(marker)]), np.nan, values)

    def _column(self, at: int) -> Column:
        if is_frame(self._X):
            return self._X.iloc[:, at].array
        return self._X[:, [at]].toarray()[:, 0] if sp.issparse(self._X) else self._X[:, at]
