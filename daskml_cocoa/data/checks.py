"""Refusals of bad input, made on the client from the chunks' descriptions."""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Shaped

from .columns.levels import INTERVALS, exact_array, is_text, kind_of, union
from .containers import as_pandas
from .convert import is_frame, is_missing, unmask, unwrap
from .describe import MAX_CLASSES, FeatureSummary, ValueSummary
from .schema import Schema

dask = deferred("dask")

_SPARSE_VALUES = "{} is a sparse matrix, but must be dense. Use .toarray()."
_ENCODER = "as in make_pipeline(TableEncoder(), model)"
#: A model keeps several numbers for each feature, and one for each of these is already 8 GB.
MAX_FEATURES = 1 << 30


def as_features(X: Data) -> Shaped:
    """X as a matrix or table, with scikit-learn's own refusals for what is in memory."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
        return X  # to find that out takes scikit-learn a tenth of a small fit
    X = as_pandas(X)
    check_collection(X, "X")
    if not dask.is_dask_collection(X) and not is_frame(X):
        options = {"accept_sparse": ("csr", "csc"), "ensure_all_finite": False, "input_name": "X"}
        # Text and objects are left as they are, so that a refusal can name their column.
        return check_array(unwrap(X), dtype=None, **options)
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {X.ndim}D array instead. Reshape your data so that it has one "
            "row per sample and one column per feature."
        )
    return X


def as_values(values: Data, name: str) -> Shaped:
    """Targets or weights as something with a shape."""
    values = as_pandas(values)
    check_collection(values, name)
    if sp.issparse(values):
        raise ValueError(_SPARSE_VALUES.format(name))
    if not dask.is_dask_collection(values) and not hasattr(values, "iloc"):
        values = _as_array(values)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} should be a 1d array, got {values.ndim} dimensions instead.")
    return values


def _as_array(values: Data) -> Array:
    array = np.asarray(unmask(values))
    if isinstance(values, list | tuple):
        if array.dtype.kind in "SU":  # among strings, NumPy turns NaN into "nan"
            objects = np.array(values, object)
            return objects if any(map(is_missing, set(objects.flat))) else array
        if array.dtype.kind == "f" and array.ndim == 1 and (array >= 2.0**63).any():
            return exact_array(list(values))
    return array


def check_collection(data: Data, name: str) -> None:
    if dask.is_dask_collection(data) and not (
        hasattr(type(data), "to_delayed") and hasattr(type(data), "ndim")
    ):
        if dask.config.get("array.query-planning", None) and hasattr(data, "chunks"):
            raise ValueError(
                f"{name} was made with Dask's setting array.query-planning, which is not "
                "supported. Set it to False before dask.array is imported, for example with "
                "DASK_ARRAY__QUERY_PLANNING=False."
            )
        raise ValueError(
            f"{name} is a {type(data).__name__}, but lazy input must be a Dask array, DataFrame "
            "or Series. Convert it, for example with dask.array.from_delayed."
        )


def column_names(X: Data) -> tuple[str, ...] | None:
    """The names that scikit-learn would keep: all of them, if all are strings."""
    names = tuple(X.columns) if is_frame(X) else ()
    return names if names and all(isinstance(name, str) for name in names) else None


def column_headers(X: Data) -> tuple[str, ...] | None:
    """As text, the labels that scikit-learn would not keep, such as integers and tuples."""
    if not is_frame(X) or column_names(X):
        return None
    return tuple(map(_header, X.columns.tolist()))


def _header(label: object) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_header, label))})"
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def check_columns(X: Data, width: float, schema: Schema) -> None:
    """Refuse columns that are not those of training. An unknown width is NaN, and passes."""
    names = column_names(X)
    if names and schema.names and names != schema.names:
        raise ValueError(f"X has the columns {list(names)}, but fit had {list(schema.names)}.")
    if width != schema.n_features and not np.isnan(width):
        raise ValueError(
            f"X has {width} features, but the model is expecting {schema.n_features} features as "
            "input."
        )
    now, then = names or column_headers(X), schema.names or schema.headers
    # Names in place of a table's default numbers, or the reverse, are left to scikit-learn.
    if now and then and now != then and (set(now) == set(then) or not (names or schema.names)):
        place = next(place for place, label in enumerate(now) if label != then[place])
        raise ValueError(
            f"X has the column {now[place]} at position {place}, where fit had {then[place]}. "
            "Give it the same columns in the same order."
        )
    if schema.categories and not is_frame(X):
        raise ValueError(
            f"Column {schema.label(min(schema.categories))} held categories in fit, so X must be "
            "a DataFrame."
        )


def check_same_columns(chunks: Sequence[FeatureSummary], X: Data) -> None:
    """Dask trusts a table's metadata, though files may each order their columns differently."""
    expected = tuple(X.columns) if is_frame(X) else None
    for chunk in chunks:
        if expected and chunk.columns and chunk.columns != expected:
            raise ValueError(
                f"X has the columns {list(expected)}, but one of its partitions has "
                f"{list(chunk.columns)}. Give every partition the same columns in the same order."
            )


def check_features(chunks: Sequence[tuple[int, FeatureSummary]], schema: Schema, raw: bool) -> None:
    """Refuse what a model cannot read. Each chunk comes with the number of its first column."""
    for offset, chunk in chunks:
        if chunk.refusal:
            raise ValueError(chunk.refusal)
        for column, kind in chunk.unreadable.items():
            _refuse_unreadable(schema.label(offset + column), kind, raw)
        if chunk.nan_in is not None and not raw:
            raise ValueError(
                f"Input X contains NaN in column {schema.label(offset + chunk.nan_in)}. Impute or "
                "drop the missing values, put TableEncoder before the model, or use GBDTClassifier "
                "or GBDTRegressor, which take them."
            )
        if chunk.infinity_in is not None and not raw:
            refuse_infinity(schema.label(offset + chunk.infinity_in))


def check_not_too_wide(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"X has {n_features:,} features, and the limit is {MAX_FEATURES:,}. Leave out the "
            "columns that are empty, or hash them into fewer."
        )


def check_not_empty(n_rows: int, n_features: int) -> None:
    for count, what in ((n_rows, "sample"), (n_features, "feature")):
        if not count:
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={(n_rows, n_features)}) while a minimum of 1 "
                "is required. Did a filter remove everything?"
            )


def refuse_infinity(label: str) -> NoReturn:
    raise ValueError(f"Input X contains infinity in column {label}. Replace or drop those values.")


def refuse_unencoded(label: str, what: str, hint: str = "") -> NoReturn:
    raise ValueError(
        f"Column {label} of X holds {what}, which this model cannot use. Convert or encode it "
        f"first, {_ENCODER}.{hint}"
    )


def _refuse_unreadable(label: str, kind: str, raw: bool) -> NoReturn:
    found = f"Column {label} of X holds {kind} values"
    if kind == "object":  # the type and words that scikit-learn's checks demand
        raise TypeError(f"{found}, but each argument must be a string or a number.")
    if not (raw and kind == "text"):
        refuse_unencoded(label, f"{kind} values")
    raise ValueError(
        f"{found}, which this model cannot use. Convert or encode it first, or give strings and "
        "categories in a DataFrame."
    )


def check_values(chunks: Sequence[ValueSummary], name: str, n_rows: int, length: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows and "
            f"{name} has {length}. Give one value for each row."
        )
    for chunk in chunks:
        if chunk.fault == "sparse":
            raise ValueError(_SPARSE_VALUES.format(name))
        if chunk.fault == "continuous":
            raise ValueError(
                "Unknown label type: continuous. A classifier needs discrete classes in y; for a "
                "real-valued target use a regressor."
            )
        if chunk.fault:
            where = f" in column {chunk.fault_column}" if len(chunk.shape) > 1 else ""
            raise ValueError(f"Input {name} contains {chunk.fault}{where}. Fix or drop those rows.")


def check_weights(chunks: Sequence[ValueSummary]) -> None:
    if any(len(chunk.shape) > 1 for chunk in chunks):
        raise ValueError("Sample weights must be 1D array or scalar.")
    if min(chunk.lowest for chunk in chunks) < 0:
        raise ValueError("Negative values in sample_weight. Weights must be zero or more.")
    if max(chunk.highest for chunk in chunks) == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")


def check_one_target(shape: tuple[int, int]) -> None:
    if shape[1] != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. Please change the shape of y "
        "to (n_samples, ), for example using ravel().",
        DataConversionWarning,
        stacklevel=2,
    )


def check_label_type(labels: Any, classes: Array) -> None:
    kinds = {kind_of(labels[0]), kind_of(classes[0])}
    if is_text(labels) != is_text(classes) or kinds > {INTERVALS}:
        raise ValueError(
            f"y has labels such as {labels.tolist()[0]!r}, but the model predicts "
            f"{classes.tolist()[0]!r} and the like. Give y the type it had in fit."
        )


def merge_levels(parts: Sequence[Array], what: str) -> Array:
    """The sorted union of labels or levels seen in different chunks."""
    parts = [part for part in parts if len(part)] or parts
    if len({is_text(part) for part in parts}) > 1:
        raise ValueError(f"{what} mixes strings and numbers. Give it one type.")
    return union(parts)


def check_classes(classes: Array, known: Array | None) -> None:
    if known is not None:
        if unseen := set(classes.tolist()) - set(known.tolist()):
            raise ValueError(
                f"The validation y has labels that the training y lacks: {sorted(unseen)[:5]}."
            )
    elif len(classes) > MAX_CLASSES:
        raise ValueError(f"y has more than {MAX_CLASSES:,} classes. Is it a real-valued target?")


def check_two_classes(classes: Array, totals: Array) -> None:
    present = classes[np.asarray(totals) > 0].tolist()
    if len(present) < 2:
        raise ValueError(
            "A classifier needs samples of at least 2 classes with weight above zero, but the "
            f"data contains only one class: {present[0]!r}."
        )
