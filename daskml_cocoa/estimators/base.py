"""What all estimators share: reading data, fitting all or nothing, and predicting by block."""

import numbers
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Matrix, Predicted, Shaped
from daskml_cocoa.data import Dataset, Offset, Schema, few_rows
from daskml_cocoa.data.checks import as_features, check_columns
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.lazy.offsets import refuse_missing, width_of, without_zero
from daskml_cocoa.data.slabs import in_slabs
from daskml_cocoa.data.table import origins
from daskml_cocoa.runtime import Checkpoint

from .evaluation.scoring import usual_score
from .evaluation.summaries import Rows
from .persistence import SavableEstimator
from .progress import CallbackSupportMixin

dask = deferred("dask")

Predictor = Callable[[Matrix], Array]
Seed = int | np.random.RandomState | None
Task = Literal["regression", "multioutput", "classification"]
Constraints = dict[str, list[object]]  # on parameters, in scikit-learn's notation

COMMON_CONSTRAINTS: Constraints = {
    "random_state": ["random_state"],
    "verbose": ["verbose"],
    "checkpoint_dir": [str, os.PathLike, None],
}


class ColumnReader(SavableEstimator):
    """An estimator that remembers the columns of `fit`, and refuses any others."""

    _schema: Schema
    n_features_in_: int

    def _check_fitted(self) -> None:
        """scikit-learn's check builds all the tags, which takes as long as predicting a row."""
        if "_schema" not in self.__dict__:
            check_is_fitted(self)

    def _check_columns(self, X: Data, reset: bool) -> None:
        """scikit-learn's check of column names and number, which must not see a lazy X."""
        if dask.is_dask_collection(X):
            X = _without_rows(X, getattr(self, "n_features_in_", 1))
        validate_data(self, as_pandas(X), reset=reset, skip_check_array=True)

    def _check_lazy(self, X: Data) -> None:
        """Refuse the columns of a lazy X before any of it is computed."""
        X = as_features(X)
        self._check_columns(X, reset=False)
        if hasattr(self, "_schema"):
            check_columns(X, width_of(X), self._schema)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self._schema.n_features != self.n_features_in_:
            raise ValueError("the schema does not match n_features_in_")


class Estimator(CallbackSupportMixin, ColumnReader):
    """A subclass fits inside `_fitting`, and gives `_predictor`."""

    _raw: ClassVar[bool] = False  # whether X may hold NaN, strings and categories
    _reads_few_rows_quickly: ClassVar[bool] = True  # which leaves BLAS with all its threads
    _offset_name: ClassVar[str | None] = None  # the argument that adds to each row's margin
    _needs_offset: bool = False  # whether `fit` had one, which release 0.3 did not record
    random_state: Seed
    checkpoint_dir: str | os.PathLike[str] | None

    def predict(self, X: Data) -> Predicted:
        """Predict a value or label for each row of X.

        Returns
        -------
        ndarray or dask array
            A lazy dask array for Dask input, and NumPy for any other.
        """
        self._check_fitted()
        return self._map_rows(self._predictor(), X)

    def _check_offset(self, given: Data, argument: str | None = None) -> None:
        """Refuse to do without an offset that `fit` had. `argument` is where it was expected."""
        if given is None and self._needs_offset and (name := self._offset_name):
            refuse_missing(type(self).__name__, name, argument or name)

    def _offset(self, given: Data, width: int = 1) -> Offset | None:
        """The user's offset for `_map_rows` or `_score`, once `_check_offset` has passed it."""
        self._check_offset(given)
        return None if given is None else Offset(given, str(self._offset_name), width)

    def _store_parameters(self, arguments: dict[str, object]) -> None:
        """Keep each argument of `__init__` under its own name. `arguments` is its `locals()`.

        The signature of `type(self)` would not do, as a subclass may add or drop parameters.
        """
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    def _predictor(self) -> Predictor:
        """`predict` for one block. It holds arrays and not `self`, which a refit would change."""
        raise TypeError(f"{type(self).__name__} does not predict")

    @contextmanager
    def _fitting(
        self,
        X: Data,
        y: Data,
        sample_weight: Data,
        task: Task,
        like: Schema | None = None,
        extra: dict[str, Data] | None = None,
    ) -> Iterator[Dataset]:
        """Check parameters and data. If the block raises, the estimator is as it was before."""
        self._check_parameters()
        _check_magnitudes(self)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        extra = {
            name: without_zero(values) if name == self._offset_name else values
            for name, values in (extra or {}).items()
        }
        layout, X, before = origins.layout_of(X), as_pandas(X), dict(vars(self))
        try:
            with Dataset(
                X,
                y,
                sample_weight,
                task=task,
                raw=self._raw,
                like=like,
                extra=extra,
                estimator=type(self).__name__,
            ) as data:
                origins.remember(data, layout)
                self._check_columns(X, reset=True)
                self.n_features_in_, self._schema = data.n_features, data.schema
                if data.classes is not None:
                    self.classes_ = data.classes
                if self._offset_name:
                    self._needs_offset = self._offset_name in data.extra_shapes
                yield data
        except BaseException:
            self.__dict__ = before
            raise

    def _scoring(
        self, X: Data, y: Data, weight: Data, task: Task, extra: dict[str, Data] | None = None
    ) -> Dataset:
        """Data for the fitted model to be judged on."""
        check_is_fitted(self)
        X, like = as_pandas(X), self._expected_schema()
        data = Dataset(X, y, weight, task=task, raw=self._raw, like=like, extra=extra)
        self._check_columns(X, reset=False)
        return data

    def _score(self, X: Data, y: Data, weight: Data, offset: Offset | None) -> float:
        """A classifier's accuracy, or a regressor's R²."""
        return usual_score(self, Rows.of(X, y, weight, offset))

    def _map_rows(
        self, function: Callable[..., Array], X: Data, offset: Offset | None = None
    ) -> Data:
        self._check_fitted()
        if offset and offset.constant:
            function, offset = offset.bound_to(function), None
        X, schema = as_pandas(X), self._expected_schema()
        lazy_offset = offset and dask.is_dask_collection(offset.values)
        quick = self._reads_few_rows_quickly and not lazy_offset
        rows = few_rows.read(X, schema, self._raw) if quick else None
        if rows is not None:
            return function(rows, offset.in_memory(rows.shape[0])) if offset else function(rows)
        from daskml_cocoa.data import map_rows  # imports dask.array

        features = as_features(X)
        self._check_columns(X, reset=False)
        return map_rows(
            self._in_slabs(function),
            features,
            schema,
            raw=self._raw,
            threads=self._threads(),
            offset=offset,
        )

    def _in_slabs(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """Margins for many classes can be far larger than the labels that they decide."""
        n_classes = len(getattr(self, "classes_", ()))
        return partial(in_slabs, function, n_classes) if n_classes > 2 else function

    def _expected_schema(self) -> Schema:
        """The columns of `fit`, or those that a `coef_` set by hand implies."""
        if hasattr(self, "_schema") or not hasattr(self, "coef_"):
            return self._schema
        names = getattr(self, "feature_names_in_", None)
        return Schema(np.shape(self.coef_)[-1], None if names is None else tuple(names))

    def _saved_attributes(self) -> dict[str, object]:
        schema = self._expected_schema()
        return {
            "n_features_in_": schema.n_features,
            "_schema": schema,
        } | super()._saved_attributes()

    def _threads(self) -> int | None:
        """How many local threads `n_jobs` asks for. None means all."""
        n_jobs = getattr(self, "n_jobs", None)
        if n_jobs is None or n_jobs > 0:
            return n_jobs
        return max(1, dask.system.CPU_COUNT + 1 + n_jobs)

    def _seed(self) -> int:
        """None is seed 0, so that a fit is reproducible, and resumable, by default."""
        if self.random_state is None or isinstance(self.random_state, numbers.Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31))

    def _checkpoint(self, data: Dataset, seed: int, *more: object) -> Checkpoint | None:
        """This fit's checkpoint. `more` is what else decides the model, such as a warm start."""
        if self.checkpoint_dir is None:
            return None
        return Checkpoint(self.checkpoint_dir, [self, seed, data.fingerprint(), *more])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._raw
        return tags


def _check_magnitudes(model: Estimator) -> None:
    """Python's integers have no limit, so they pass the constraints for real numbers."""
    for name in getattr(model, "_parameter_constraints", ()):
        if isinstance(value := getattr(model, name, None), int) and abs(value) > sys.float_info.max:
            raise ValueError(f"{name} is too large for a float, whose limit is about 1e308.")


def _without_rows(X: Shaped, default_width: int) -> Shaped:
    """The columns of a lazy X, in memory."""
    if not hasattr(X, "columns"):
        return np.empty((0, X.shape[1] if np.isfinite(X.shape[1]) else default_width))
    import pandas as pd

    return pd.DataFrame(np.empty((0, len(X.columns))), columns=X.columns)


class Classifier(ClassifierMixin, Estimator):
    classes_: Array

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The weighted share of rows predicted right. For Dask X, the workers count."""
        return self._score(X, y, sample_weight, self._offset(None))


class Regressor(RegressorMixin, Estimator):
    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """R², averaged over targets. For Dask X, the workers reduce."""
        return self._score(X, y, sample_weight, self._offset(None))
