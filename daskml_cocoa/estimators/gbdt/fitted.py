"""What fitted trees do: predict, explain and report."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Matrix, Predicted
from daskml_cocoa.data import Dataset, Offset
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.data.lazy.offsets import OffsetFormat, without_zero
from daskml_cocoa.estimators.base import Predictor
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.boosting.validation import History
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model.contributions import Explainer
from daskml_cocoa.trees.model.forest import Forest

from .inputs import Examples
from .options import LOSSES
from .parameters import TreeParameters

dask = deferred("dask")

# Turns margins of shape (n_outputs, n_rows) into what a method returns.
Finish = Callable[[Array], Array]
Rounds = tuple[int, int] | None
Task = Literal["regression", "multioutput", "classification"]


class FittedTrees(TreeParameters):
    """A subclass says how margins become predictions. Older models lack what has a default here."""

    _raw = True
    _offset_name = BASE_MARGIN
    # A base margin that is given is always meant for the model, so routing needs no request for it.
    __metadata_request__predict: ClassVar = {BASE_MARGIN: True}
    __metadata_request__score: ClassVar = {BASE_MARGIN: True}
    _forest: Forest
    _objective: str  # as fitted, by XGBoost's name; for a callable, one with the same link
    _had_base_margin = False
    _learning_rate: float | None = None
    best_iteration_: int
    evals_result_: History
    n_iter_: int
    learning_rate: float

    @abstractmethod
    def _finish(self) -> Finish: ...

    def predict(
        self,
        X: Data,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Data | None = None,
        iteration_range: Rounds = None,
    ) -> Predicted:
        """Predict a value, label or score for each row of X.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
        output_margin : bool, default=False
            Return the sums of the trees, before the objective's link.
        validate_features : bool, default=True
            If False, a frame's columns are taken by position, whatever their names.
        base_margin : array or Series, in memory or Dask, optional
            Each row's margin as in `fit`, or one number for all. A model that was fitted with one
            needs one, and 0 asks for one unit of exposure. In any other model it takes the place of
            `intercept_`, as in XGBoost.
        iteration_range : (int, int), optional
            Use the rounds from the first number up to, but not including, the second. By default,
            or if the second is 0, they run through `best_iteration_`.

        Returns
        -------
        ndarray or dask array
            A lazy dask array for Dask input, and NumPy for any other.
        """
        self._check_fitted()
        finish = by_row if output_margin else self._finish()
        return self._finished(finish, X, validate_features, base_margin, iteration_range)

    def predict_contributions(
        self, X: Data, *, base_margin: Data | None = None, iteration_range: Rounds = None
    ) -> Predicted:
        """Exact SHAP values: how much each feature adds to each row's margin.

        They are those of XGBoost's `pred_contribs`. The arguments are as in `predict`.

        Returns
        -------
        ndarray or dask array of shape (n_rows, n_features + 1)
            The last column is the bias, so that a row adds up to its margin. With several outputs
            the shape is (n_rows, n_outputs, n_features + 1).
        """
        self._check_fitted()
        forest = self._trees(iteration_range)
        explain = partial(_contributions, Explainer(forest), forest)
        return self._map_features(explain, X, self._margin(base_margin))

    def apply(self, X: Data, iteration_range: Rounds = None) -> Predicted:
        """The leaf that each row reaches in each tree that `predict` uses.

        Returns
        -------
        ndarray or dask array of shape (n_rows, n_trees)
            Node numbers, as in the file that `to_xgboost` writes. With several outputs, a round's
            trees are adjacent.
        """
        self._check_fitted()
        forest = self._trees(iteration_range)
        return self._map_features(partial(forest.apply, n_rounds=forest.n_rounds), X)

    def staged_predict(self, X: Data, *, base_margin: Data | None = None) -> Iterator[Predicted]:
        """Yield what `predict` would give after each round, up to `best_iteration_`."""
        self._check_fitted()
        return self._staged(self._finish(), X, self._margin(base_margin))

    def __getitem__(self, rounds: slice) -> Self:
        """A model of some of the rounds: `model[:n]` predicts as `iteration_range=(0, n)` does.

        An open or negative end is counted from the last round that `predict` uses.
        """
        self._check_fitted()
        if not isinstance(rounds, slice) or rounds.step not in (None, 1):
            raise TypeError(f"Give a run of rounds, as in model[:10], not {rounds!r}.")
        fitted, used = self._forest.n_rounds, self.best_iteration_ + 1
        start, stop, _ = rounds.indices(fitted if (rounds.stop or 0) > 0 else used)
        if start >= stop:
            raise ValueError(f"This slice has no rounds. The model has {fitted}, and uses {used}.")
        part = copy.copy(self)
        part._forest = self._forest.rounds(start, stop)
        part.n_iter_, part.best_iteration_ = stop - start, stop - start - 1
        part.evals_result_ = {  # which is of other models, if the first rounds are left out
            name: {metric: values[:stop] for metric, values in own.items()}
            for name, own in self.evals_result_.items()
            if not start
        }
        return part

    __iter__ = None  # or Python would iterate by `__getitem__`

    @property
    def learning_rate_(self) -> float:
        """The learning rate that the last fit used."""
        self._check_fitted()
        return self._learning_rate or self.learning_rate

    @property
    def feature_importances_(self) -> Array:
        """The importance of each feature by `importance_type`, in the trees that predict."""
        self._check_fitted()
        return self._trees().importances(self._options().importance_type)

    @property
    def intercept_(self) -> Array:
        """The prediction before any tree, or for more than two classes the margin."""
        self._check_fitted()
        base = self._forest.base.copy()
        return base if self._objective.startswith("multi:") else self._link().predict(base)

    @property
    def coef_(self) -> Array:
        """Trees have no coefficients, so this raises `AttributeError`."""
        raise AttributeError("Trees have no coef_. Use feature_importances_.")

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, that early stopping chose."""
        self._check_fitted()
        if not (self._options().early_stopping_rounds and self.evals_result_):
            raise AttributeError(
                "best_iteration and best_score exist only after a fit with early_stopping_rounds. "
                "Use best_iteration_ and evals_result()."
            )
        return self.best_iteration_

    @property
    def best_score(self) -> float:
        """The metric that early stopping watched, in the round that it chose."""
        best = self.best_iteration
        *_, last_set = self.evals_result_.values()
        *_, watched = last_set.values()
        return watched[best]

    def evals_result(self) -> History:
        """The metrics of each round: `{"validation_0": {metric: values}, ...}`."""
        self._check_fitted()
        if not self.evals_result_:
            raise ValueError("No metric was recorded. Fit with eval_set or validation_fraction.")
        return self.evals_result_

    def _rounds(self, iteration_range: Rounds = None) -> range:
        if iteration_range is None:
            return range(self.best_iteration_ + 1)
        ends, n_rounds = np.ravel(iteration_range).tolist(), self._forest.n_rounds
        if len(ends) == 2 and all(isinstance(end, Integral) for end in ends):
            start, stop = ends[0], ends[1] or self.best_iteration_ + 1
            if 0 <= start < stop <= n_rounds:
                return range(start, stop)
        raise ValueError(
            f"iteration_range must be two rising numbers from 0 to the {n_rounds} rounds fitted, "
            f"not {iteration_range}."
        )

    def _trees(self, iteration_range: Rounds = None) -> Forest:
        rounds = self._rounds(iteration_range)
        return self._forest.rounds(rounds.start, rounds.stop)

    def _features(self, X: Data) -> Any:
        """The columns of X that the trees read."""
        return X

    def _margin(self, given: Data) -> Offset | None:
        """The user's base margin. The number 0 does not cost a model without one its intercept."""
        given = given if self._had_base_margin else without_zero(given)
        return self._offset(given, self._forest.n_outputs)

    def _map_features(
        self, function: Callable[..., Array], X: Data, margin: Offset | None = None
    ) -> Predicted:
        return self._map_rows(function, self._features(X), margin)

    @contextmanager
    def _judged(self, examples: Examples, task: Task) -> Iterator[tuple[Dataset, Forest]]:
        """Rows to score and the trees that predict, with one base margin for all moved to these."""
        forest, margin = self._trees(), self._margin(examples.margin)
        if margin and margin.constant:
            start = OffsetFormat(BASE_MARGIN).read(np.full(1, margin.values), 1)[0]
            forest, margin = replace(forest, base=forest.origin(start.repeat(margin.width))), None
        extra = examples._replace(margin=margin and margin.checked()).extra
        with self._scoring(examples.X, examples.y, examples.weight, task, extra) as data:
            yield data, forest

    def _finished(
        self, finish: Finish, X: Data, check_names: bool, margin: Data, iteration_range: Rounds
    ) -> Predicted:
        if not check_names and is_frame(X := as_pandas(X)):
            X, labels = self._features(X).copy(), self._schema.names or self._schema.headers
            if len(X.columns) == self._schema.n_features:
                X.columns = list(labels or range(len(X.columns)))
        predict = self._through(finish, self._rounds(iteration_range))
        return self._map_features(predict, X, self._margin(margin))

    def _predictor(self) -> Predictor:
        return self._through(self._finish(), self._rounds())

    def _through(self, finish: Finish, rounds: range) -> Predictor:
        return partial(_predict, self._forest, rounds, finish)

    def _link(self) -> Objective:
        return LOSSES[self._objective]()

    def _staged(self, finish: Finish, X: Data, start: Offset | None) -> Iterator[Predicted]:
        if dask.is_dask_collection(X):
            for number in self._rounds():
                yield self._map_features(self._through(finish, range(number + 1)), X, start)
            return
        margin = self._map_features(self._through(np.transpose, range(0)), X, start)
        for number in self._rounds():
            margin = margin + self._map_features(partial(_one_round, self._forest, number), X)
            yield finish(margin.T.copy())


def by_row(values: Array) -> Array:
    """From (n_outputs, n_rows) to a column for each output, or a vector if there is one."""
    return values[0] if len(values) == 1 else values.T


def _predict(
    forest: Forest, rounds: range, finish: Finish, X: Matrix, start: Array | None = None
) -> Array:
    return finish(forest.margin(X, rounds, start))


def _one_round(forest: Forest, number: int, X: Matrix) -> Array:
    margin = np.zeros((forest.n_outputs, X.shape[0]))
    forest.add_rounds(X, range(number, number + 1), margin)
    return margin.T


def _contributions(
    explain: Explainer, forest: Forest, X: Matrix, start: Array | None = None
) -> Array:
    found = explain(X)
    if start is not None:
        found[..., -1] += forest.origin(start) - forest.base
    return found[:, 0] if forest.n_outputs == 1 else found
