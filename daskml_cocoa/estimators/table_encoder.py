"""TableEncoder."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import dask
import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._sklearn import Interval, RealNotInt, StrOptions, output_container, set_output
from daskml_cocoa._typing import Array, Data, Frame, Shaped
from daskml_cocoa.data import Schema, checks, few_rows
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.data.lazy.offsets import width_of
from daskml_cocoa.data.lazy.rowwise import map_bands
from daskml_cocoa.data.table import origins
from daskml_cocoa.data.table.encoding import Encoding
from daskml_cocoa.data.table.layout import Layout
from daskml_cocoa.data.table.learning import Rules
from daskml_cocoa.data.table.matrix import EncodeRows
from daskml_cocoa.data.table.splines import MOST_KNOTS
from daskml_cocoa.data.table.survey import survey

from .base import ColumnReader

_POLARS_WIDTH = 10_000  # sparse features that may be made dense, at 80 kB a row


# scikit-learn's own `set_output` would compute a lazy result, on the client.
class TableEncoder(TransformerMixin, ColumnReader, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn a table of any types into the numbers that a linear model needs.

    Numbers are imputed with their mean, flagged where missing, and standardised. Strings,
    categories and booleans are one-hot encoded. Dates give a trend, and their month, weekday and
    hour. Free text gives hashed words. It fits on the workers, and transforms a Dask table
    lazily.

    Parameters
    ----------
    min_frequency : int, float or None, default=None
        A level with fewer rows than this, or a smaller share of the rows, is pooled with the other
        rare ones, and with those that `fit` never saw. None is 10 rows, or 1% if that is fewer,
        or 2 in a table of counts, whose levels all repeat a few times.
    max_categories : int or None, default=10_000
        The most features that a column's levels may give, the pool included. The most frequent
        levels are kept.
    drop : {"first", "most_frequent"}, dict or None, default=None
        Leave out one level of each column, as a model with no penalty needs. "first" follows the
        order of an ordered category. A dict gives some columns' base levels, and the other columns
        drop their first.
    text : str or sequence of column names or positions, default=None
        Columns of free text, which give hashed words and pairs of words. A column of mostly
        distinct values of four words or more that is not named here gives only its frequent words.
    n_text_features : int, default=262_144
        How many features each of those columns is hashed into.
    splines : dict, default=None
        For columns of numbers, dates or durations, the number of knots of a cubic spline, from 2
        to 1,000. They are placed at quantiles, and the spline is constant beyond the ends.
    interactions : sequence of pairs of columns, default=None
        Each pair adds the products of its two columns' features, of which there may be a million.

    Attributes
    ----------
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if all the columns have strings for names.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskml_cocoa import TableEncoder
    >>> table = pd.DataFrame({"age": [20, 40], "town": ["Ayr", "Bath"]})
    >>> encoder = TableEncoder().fit(table)
    >>> encoder.get_feature_names_out().tolist()
    ['age', 'town_Ayr', 'town_Bath']
    >>> encoder.transform(table)
    array([[-1.,  1.,  0.],
           [ 1.,  0.,  1.]])
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "min_frequency": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            None,
        ],
        "max_categories": [Interval(Integral, 1, None, closed="left"), None],
        "drop": [StrOptions({"first", "most_frequent"}), Mapping, None],
        "text": [str, "array-like", None],
        "n_text_features": [Interval(Integral, 1, 2**30, closed="both")],
        "splines": [Mapping, None],
        "interactions": ["array-like", None],
    }
    _encoding: Encoding

    def __init__(
        self,
        *,
        min_frequency: float | None = None,
        max_categories: int | None = 10_000,
        drop: str | Mapping[Hashable, object] | None = None,
        text: str | Sequence[Hashable] | None = None,
        n_text_features: int = 2**18,
        splines: Mapping[Hashable, int] | None = None,
        interactions: Sequence[Sequence[Hashable]] | None = None,
    ) -> None:
        self.min_frequency = min_frequency
        self.max_categories = max_categories
        self.drop = drop
        self.text = text
        self.n_text_features = n_text_features
        self.splines = splines
        self.interactions = interactions

    def fit(self, X: Data, y: Data | None = None) -> Self:
        """Learn each column's encoding in one pass, on the current Dask client if there is one.

        The columns of `interactions` are then read once more.

        Parameters
        ----------
        X : pandas, Polars, Arrow or Dask table, or a dense array, of shape (n_samples, n_features)
        y : ignored
        """
        self._check_parameters()
        X = as_pandas(X)
        table = checks.as_features(X)
        width = width_of(table)
        if np.isnan(width):
            raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
        schema = Schema(width, checks.column_names(table), {}, checks.column_headers(table))
        encoding = survey(table, self._rules(table, schema))
        self._check_columns(X, reset=True)
        self.n_features_in_, self._schema, self._encoding = width, schema, encoding
        return self

    def _rules(self, X: Data, schema: Schema) -> Rules:
        find = partial(_position, list(X.columns) if is_frame(X) else [], schema.n_features)
        named = (
            [] if self.text is None else [self.text] if isinstance(self.text, str) else self.text
        )
        text = frozenset(find("text", column) for column in named)
        splines = {find("splines", column): n for column, n in (self.splines or {}).items()}
        for at, n_knots in splines.items():
            if not (isinstance(n_knots, Integral) and 2 <= n_knots <= MOST_KNOTS):
                raise ValueError(
                    f"splines gives column {schema.label(at)} {n_knots!r} knots, but takes a whole "
                    f"number from 2 to {MOST_KNOTS:,}."
                )
        drop, bases = self.drop, {}
        if isinstance(drop, Mapping):
            bases = {find("drop", column): base for column, base in drop.items()}
            drop = "first"
        if both := text & {*splines, *bases}:
            raise ValueError(
                f"text names column {schema.label(min(both))}, so neither splines nor drop can."
            )
        pairs: dict[frozenset[int], tuple[int, int]] = {}
        for pair in () if self.interactions is None else self.interactions:
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ValueError(
                    f'interactions holds {pair!r}, but takes pairs of columns, as in [("a", "b")].'
                )
            one, other = (find("interactions", column) for column in pair)
            if one == other:
                raise ValueError(
                    f"interactions pairs column {schema.label(one)} with itself. Use splines for "
                    "a curved effect."
                )
            pairs.setdefault(frozenset({one, other}), (one, other))
        return Rules(
            schema,
            self.min_frequency,
            self.max_categories,
            drop,
            bases,
            text,
            self.n_text_features,
            splines,
            tuple(pairs.values()),
        )

    def transform(self, X: Data) -> Shaped:
        """The features of X's rows, in the order of `get_feature_names_out`.

        Returns
        -------
        CSR array, ndarray, or for Dask input a lazy dask array with blocks of either
            It is dense if at least half of its entries are stored. `fit` decides that.
        """
        self._check_fitted()
        names = self._schema.names or [f"x{at}" for at in range(self.n_features_in_)]
        features = self._encode(as_pandas(X))
        origins.remember(features, Layout(self._encoding, names))
        return features

    def _encode(self, X: Data) -> Shaped:
        encode, container = EncodeRows(self._encoding, self._schema), output_container(self)
        if container == "default" and few_rows.is_few_named_rows(X, self._schema):
            return encode.of_columns(column_arrays(X))
        table = checks.as_features(X)
        self._check_columns(X, reset=False)
        if container == "default":
            return map_bands(encode, table, self._schema, prune=False)
        if _checked_container(container) == "polars":
            return _as_polars(encode, self.get_feature_names_out(), table)
        return _as_frame(encode, self.get_feature_names_out(), table)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """A name for each feature, such as "age", "town_Ayr" or "age_spline_2:town_Ayr"."""
        return np.array([each.name for each in self._layout(input_features).features], object)

    def _layout(self, input_features: Sequence[str] | None = None) -> Layout:
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return Layout(self._encoding, names.tolist())

    def set_output(self, *, transform: str | None = None) -> Self:
        """With "pandas" or "polars", return a table with the features' names, lazy if X is."""
        set_output(self, _checked_container(transform))
        return self

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if len(self._encoding.columns) != self.n_features_in_:
            raise ValueError("the encoding does not match n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _checked_container(container: str | None) -> str | None:
    if container not in (None, "default", "pandas", "polars"):
        raise ValueError(
            f'The output of TableEncoder is "default", "pandas" or "polars", not {container!r}.'
        )
    return container


def _position(labels: list[Hashable], width: int, parameter: str, column: Hashable) -> int:
    """Where a column that a parameter names is. A label comes before a position."""
    if column in labels:
        return labels.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < width:
        return int(column)
    raise ValueError(f"{parameter} names {column!r}, but X has the columns {labels or width}.")


def _as_polars(encode: EncodeRows, names: Array, X: Data) -> Data:
    if dask.is_dask_collection(X):
        raise ValueError('A Polars table cannot be lazy. For Dask input, set transform="pandas".')
    if len(names) > _POLARS_WIDTH and not encode.encoding.dense:
        raise ValueError(
            f"Polars has no sparse columns, and these {len(names):,} features are mostly zeros. "
            'Set transform="default" or "pandas".'
        )
    import polars as pl

    matrix = map_bands(encode, X, encode.schema)
    dense = matrix.toarray() if sp.issparse(matrix) else matrix
    return pl.DataFrame(dense, names.tolist(), orient="row")


def _as_frame(encode: EncodeRows, names: Array, X: Any) -> Frame:
    label = partial(_labelled, encode, names)
    if not dask.is_dask_collection(X):
        return label(X)
    import dask.dataframe as dd

    checks.check_columns(X, width_of(X), encode.schema)
    if not is_frame(X):
        X = dd.from_dask_array(X.rechunk({1: -1}), list(encode.schema.names or ()) or None)
    return X.map_partitions(label, meta=label(np.empty((0, 0))), enforce_metadata=False)


def _labelled(encode: EncodeRows, names: Array, chunk: Shaped) -> Frame:
    import pandas as pd

    matrix, index = encode([chunk]), getattr(chunk, "index", None)
    if not sp.issparse(matrix):
        return pd.DataFrame(matrix, index, names, copy=False)
    matrix = matrix.tocsc()
    arrays = (pd.arrays.SparseArray.from_spmatrix(matrix[:, [j]]) for j in range(len(names)))
    return pd.DataFrame(dict(zip(names, arrays, strict=True)), index)
