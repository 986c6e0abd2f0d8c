"""What fitted trees do: predict, explain, report and export."""

import json
import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Offset
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.estimators.base import Predictor
from daskml_cocoa.estimators.persistence import load_model
from daskml_cocoa.trees.boosting.losses import Objective
from daskml_cocoa.trees.boosting.validation import History
from daskml_cocoa.trees.model import export
from daskml_cocoa.trees.model.contributions import Explainer
from daskml_cocoa.trees.model.forest import Forest

from .options import LOSSES, describe_objective
from .parameters import TreeParameters

dask = deferred("dask")

# Turns margins of shape (n_outputs, n_rows) into what a method returns.
Finish = Callable[[Array], Array]
Rounds = tuple[int, int] | None


class FittedTrees(TreeParameters):
    """A subclass says how margins become predictions. Older models lack what has a default here."""

    _raw = True
    _forest: Forest
    _objective: str  # as fitted, by XGBoost's name; for a callable, one with the same link
    _had_base_margin = False
    best_iteration_: int
    evals_result_: History

    @abstractmethod
    def _finish(self) -> Finish: ...

    def predict(
        self,
        X: Data,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Data = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Predict a value, label or score for each row of X.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
        output_margin : bool, default=False
            Return the sums of the trees, before the objective's link.
        validate_features : bool, default=True
            If False, a frame's columns are taken by position, whatever their names.
        base_margin : array or Series, in memory or Dask, optional
            The margin from which each row starts, in place of `intercept_`. With several outputs it
            has a column for each.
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
        self, X: Data, *, base_margin: Data = None, iteration_range: Rounds = None
    ) -> Any:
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
        explain = partial(_contributions, Explainer(forest), forest.base)
        return self._map_features(explain, X, base_margin)

    def apply(self, X: Data, iteration_range: Rounds = None) -> Any:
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

    def staged_predict(self, X: Data) -> Iterator[Any]:
        """Yield what `predict` would give after each round, up to `best_iteration_`."""
        self._check_fitted()
        return self._staged(self._finish(), X)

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

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `load_model` reads, without pickle.

        XGBoost cannot read that file: `to_xgboost` writes one that it can.
        """
        super().save_model(path)
        if Path(path).suffix.lower() in (".json", ".ubj"):
            warnings.warn(
                f"{path} is in daskml-cocoa's format, whatever its name, so load_model reads it "
                "but XGBoost cannot. Use to_xgboost to write a file for XGBoost.",
                stacklevel=2,
            )

    def load_model(self, path: str | os.PathLike[str]) -> None:
        """Become the model, parameters included, that `save_model` wrote to a file."""
        self.__dict__.update(vars(self._same_kind(path, "load_model")))

    def to_xgboost(self, path: str | os.PathLike[str]) -> None:
        """Write the trees that `predict` uses as a JSON model that XGBoost loads.

        XGBoost gives the same margins on dense input. It reads the absent entries of a sparse
        matrix as missing, where this model reads zeros unless `missing=0`.

        Raises
        ------
        ValueError
            If XGBoost cannot represent the model: a threshold or leaf does not fit in float32, a
            category is neither an integer nor ASCII text, a column holds times, or quantiles are
            sorted. Also if the path ends in ".ubj".
        """
        self._check_fitted()
        if Path(path).suffix.lower() == ".ubj":
            raise ValueError(
                f"to_xgboost writes JSON, but XGBoost would read {path} as UBJSON. Use a path that "
                'ends in ".json". XGBoost\'s own save_model can convert that file.'
            )
        # XGBoost before 3.1 reads only one base score, and it matters only beside a base margin.
        keep_base = self._forest.n_outputs == 1 or self._had_base_margin
        Path(path).write_text(self._exported(keep_base), encoding="utf-8")

    def get_booster(self) -> Any:
        """A new `xgboost.Booster` with the trees that `predict` uses, as from `to_xgboost`."""
        self._check_fitted()
        try:
            import xgboost
        except ImportError as error:
            raise ImportError("get_booster needs XGBoost: pip install xgboost.") from error
        booster = xgboost.Booster(model_file=bytearray(self._exported(keep_base=True).encode()))
        if hasattr(self, "best_score"):
            booster.set_attr(best_iteration=self.best_iteration, best_score=self.best_score)
        return booster

    def _exported(self, keep_base: bool) -> str:
        forest, declared = self._trees(), getattr(self, "_declared_levels", {})
        objective = describe_objective(self._options(), self._objective, forest.n_outputs)
        document = export.to_xgboost(forest, objective, self._schema, declared, keep_base)
        return json.dumps(document, ensure_ascii=False)

    def _same_kind(self, given: Any, argument: str) -> Any:
        """A fitted model with this one's task, from itself or from its file."""
        model = load_model(given) if isinstance(given, str | os.PathLike) else given
        ours = next(kind for kind in type(self).__mro__ if "_defaults" in vars(kind))
        if not isinstance(model, ours):
            raise ValueError(
                f"{argument} takes a fitted {ours.__name__}, or the file that its save_model "
                f"wrote, but got a {type(model).__name__}. Give the model itself in place of its "
                "get_booster(). Models that XGBoost trained cannot be read."
            )
        check_is_fitted(model)
        return model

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

    def _features(self, X: Data) -> Data:
        """The columns of X that the trees read."""
        return X

    def _map_features(self, function: Callable[..., Array], X: Data, margin: Data = None) -> Any:
        offset = None if margin is None else Offset(margin, "base_margin", self._forest.n_outputs)
        return self._map_rows(function, self._features(X), offset)

    def _finished(
        self, finish: Finish, X: Data, check_names: bool, margin: Data, iteration_range: Rounds
    ) -> Any:
        if not check_names and is_frame(X):
            X, labels = self._features(X).copy(), self._schema.names or self._schema.headers
            if len(X.columns) == self._schema.n_features:
                X.columns = list(labels or range(len(X.columns)))
        return self._map_features(self._through(finish, self._rounds(iteration_range)), X, margin)

    def _predictor(self) -> Predictor:
        return self._through(self._finish(), self._rounds())

    def _through(self, finish: Finish, rounds: range) -> Predictor:
        return partial(_predict, self._forest, rounds, finish)

    def _link(self) -> Objective:
        return LOSSES[self._objective]()

    def _staged(self, finish: Finish, X: Data) -> Iterator[Any]:
        forest = self._forest
        margin = forest.base[:, None]
        for number in self._rounds():
            if dask.is_dask_collection(X):
                yield self._map_features(self._through(finish, range(number + 1)), X)
            else:
                margin = margin + self._map_features(partial(_one_round, forest, number), X).T
                yield finish(margin.copy())

    def _check_loaded(self) -> None:
        super()._check_loaded()
        forest = self._forest
        if not (
            isinstance(forest, Forest)
            and forest.n_features == self._schema.n_features
            and 0 <= self.best_iteration_ < forest.n_rounds
            and self._objective in LOSSES
        ):
            raise ValueError("the forest does not match the other attributes")


def by_row(values: Array) -> Array:
    """From (n_outputs, n_rows) to a column for each output, or a vector if there is one."""
    return values[0] if len(values) == 1 else values.T


def _predict(
    forest: Forest, rounds: range, finish: Finish, X: Matrix, start: Array | None = None
) -> Array:
    return finish(forest.margin(X, rounds, start))


def _one_round(forest: Forest, number: int, X: Matrix) -> Array:
    return forest.margin(X, range(number, number + 1), np.zeros((X.shape[0], forest.n_outputs))).T


def _contributions(explain: Explainer, base: Array, X: Matrix, start: Array | None = None) -> Array:
    found = explain(X)
    if start is not None:
        found[..., -1] += start - base
    return found[:, 0] if len(base) == 1 else found
