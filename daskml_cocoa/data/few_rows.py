"""A quick way to read the few rows that a service predicts at a time.

It only ever accepts. For whatever is unusual or wrong it gives None, and the full checks then
convert or refuse the input, so the two ways cannot differ in what they refuse.
"""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Array, Frame, Matrix

from .columns.read import FEW_ROWS
from .columns.vocabulary import Vocabulary
from .convert import is_missing
from .schema import Schema

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_NARROW = {np.dtype(code) for code in "?bBhHf"}  # which float32 holds exactly
_PLAIN = _NARROW | {np.dtype(code) for code in "iIlLqQd"}


def is_few_named_rows(X: Any, schema: Schema) -> bool:
    """Whether X is a short pandas table with the very names that `fit` saw."""
    return (
        type(X) is getattr(sys.modules.get("pandas"), "DataFrame", None)
        and 0 < len(X) <= FEW_ROWS
        and tuple(X.columns.tolist()) == schema.names
    )


def read(X: Any, schema: Schema, raw: bool) -> Matrix | None:
    """X as a `RowBlock` would hold it, if it is a few rows that plainly fit the schema."""
    if type(X) is np.ndarray:
        if not (X.dtype in _PLAIN and _fits_by_position(X, schema)):
            return None
        matrix = values = X.astype(np.float32 if X.dtype in _NARROW else np.float64, order="C")
    elif type(X) in (sp.csr_array, sp.csr_matrix):
        if not (X.dtype in _FLOATS and _fits_by_position(X, schema) and X.has_canonical_format):
            return None
        matrix, values = X, X.data
    elif is_few_named_rows(X, schema) and (table := _read_table(X, schema)) is not None:
        matrix = values = table
    else:
        return None
    n_bad = np.count_nonzero(np.isinf(values) if raw else ~np.isfinite(values))
    if matrix is values:
        matrix.setflags(write=False)
    return None if n_bad else matrix


def _fits_by_position(X: Matrix, schema: Schema) -> bool:
    return (
        X.shape[1:] == (schema.n_features,)
        and 0 < X.shape[0] <= FEW_ROWS
        and schema.is_numeric
        and not schema.names
    )


def _read_table(X: Frame, schema: Schema) -> Array | None:
    rows, indexes, narrow = range(len(X)), schema.vocabularies, True
    columns: list[Any] = []
    for at, array in enumerate(column_arrays(X)):
        if at in indexes:
            columns.append([_code(array[row], indexes[at]) for row in rows])
        elif at in schema.unread:
            columns.append([np.nan] * len(rows))
        elif schema.times and at in schema.times:
            try:
                columns.append(schema.read(at, array).tolist())
            except ValueError:
                return None
            narrow = False
        elif type(array) is np.ndarray and array.dtype in _PLAIN:
            columns.append(array.tolist())
            narrow = narrow and array.dtype in _NARROW
            continue
        elif (inner := getattr(array.dtype, "numpy_dtype", None)) in _PLAIN:  # nullable, or Arrow's
            columns.append(array.to_numpy(np.float64, na_value=np.nan).tolist())
            narrow = narrow and inner in _NARROW
        elif array.dtype == object:  # as pandas makes of a record with None for a number
            columns.append([np.nan if value is None else None for value in array])
        else:
            return None
        if None in columns[-1]:
            return None
    return np.array(columns, np.float32 if narrow else np.float64).T.copy()


def _code(value: object, index: Vocabulary) -> float | None:
    place = index.find(value)
    if place is None:
        return np.nan if not hasattr(value, "__len__") and is_missing(value) else None
    return np.nan if place < 0 else place
