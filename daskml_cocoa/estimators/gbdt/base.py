"""What the two boosted-tree estimators share."""

import json
import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Estimator, Predictor
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.trees.boosting.booster import Boosted, Plan, boost
from daskml_cocoa.trees.boosting.losses import Objective
from daskml_cocoa.trees.model import export
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage import levels

from . import parameters

# Turns margins of shape (n_outputs, n_rows) into what a method returns.
Finish = Callable[[Array], Array]


class BoostedTrees(Estimator):
    """A subclass names its objective, and says how margins become predictions."""

    _raw = True
    _forest: Forest
    _objective: str  # as fitted, by XGBoost's name; for a callable, one with the same link
    _declared_levels: dict[int, Array]  # for the export; older models lack it
    best_iteration_: int

    n_estimators: int
    base_score: float | None
    early_stopping_rounds: int | None
    validation_fraction: float | None
    importance_type: str
    warm_start: bool
    missing: float

    @abstractmethod
    def _choose_loss(self, data: Dataset) -> tuple[str, Objective]: ...

    @abstractmethod
    def _finish(self) -> Finish: ...

    def _class_weight(self, data: Dataset) -> Array | None:
        return None

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        eval_set: Sequence[tuple[Data, Data]] | None = None,
        sample_weight_eval_set: Sequence[Data] | None = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
    ) -> Self:
        """Grow the trees, on the current Dask client or else on local threads.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
            May hold NaN, and string or category columns.
        y, sample_weight : array or Series, in memory or Dask
        eval_set : list of (X, y), optional
            Data to work out `eval_metric` on after each round.
        sample_weight_eval_set : list of weights, optional
            One entry, which may be None, for each of `eval_set`.
        X_val, y_val, sample_weight_val : optional
            One more validation set, after those of `eval_set`. A `Pipeline` can transform it, with
            `transform_input=["X_val"]`.

        Returns
        -------
        self
        """
        self._check_parameters()
        evaluations = _evaluations(eval_set, sample_weight_eval_set)
        evaluations += _validation_set(X_val, y_val, sample_weight_val)
        if self.early_stopping_rounds and not (evaluations or self.validation_fraction):
            raise ValueError(
                "early_stopping_rounds needs an eval_set, X_val and y_val, or a "
                "validation_fraction."
            )
        task: Any = "classification" if is_classifier(self) else "regression"
        warm = self.warm_start and hasattr(self, "_forest")
        known_classes = getattr(self, "classes_", None)
        with ExitStack() as stack:
            like = self._schema if warm else None
            data = stack.enter_context(self._fitting(X, y, sample_weight, task, like))
            start = self._read_columns(data, warm)
            objective, loss = self._choose_loss(data)
            seed = self._seed()
            if warm and isinstance(self.random_state, np.random.RandomState):
                seed = getattr(self, "_last_seed", seed)  # or other rows would be held out
            self._last_seed = seed
            settings = parameters.make_settings(self, data, loss, self._class_weight(data), seed)
            if warm:
                self._check_warm_start(objective, settings, data.classes, known_classes)
            elif self.base_score is not None:
                start = parameters.constant_start(self.base_score, loss, settings)
            sets = [
                stack.enter_context(Dataset(*each, task=task, raw=True, like=data))
                for each in evaluations
            ]
            prints = [each.fingerprint() for each in sets] if self.checkpoint_dir else []
            plan = Plan(
                n_rounds=int(self.n_estimators),
                start=start,
                eval_sets=sets,
                metrics=parameters.make_metrics(self, loss, is_classifier(self)),
                patience=self.early_stopping_rounds,
                checkpoint=self._checkpoint(data, seed, start, prints),
                threads=self._threads(),
            )
            self._objective = objective
            n_new = plan.n_rounds - (start.n_rounds if start else 0)
            with reporting(self, n_new, X, y, sample_weight) as report:
                boosted = boost(data, settings, plan, report.observer(_attributes))
                self.__dict__.update(_attributes(boosted))
        return self

    def _read_columns(self, data: Dataset, warm: bool) -> Forest | None:
        """Complete the schema, and return the trees of a warm start as they read that schema."""
        schema, start = levels.with_new_levels(data, self._forest) if warm else (data.schema, None)
        marker = None if np.isnan(self.missing) else float(self.missing)
        self._schema = data.schema = replace(schema, missing=marker)
        earlier = getattr(self, "_declared_levels", {}) if warm else {}
        self._declared_levels = levels.declared_levels(data, earlier)
        return start

    def _check_warm_start(
        self, objective: str, settings: Settings, classes: Any, known_classes: Any
    ) -> None:
        forest = self._forest
        changed = {
            "the classes": classes is not None and not np.array_equal(classes, known_classes),
            "objective": objective != self._objective,
            "the number of outputs": settings.loss.n_outputs != forest.n_outputs,
            "missing": not np.array_equal(settings.missing, forest.missing, equal_nan=True),
        }
        if causes := [name for name, differs in changed.items() if differs]:
            raise ValueError(
                f"warm_start cannot continue after a change to {causes[0]}. Undo the change, or "
                "set warm_start=False."
            )
        if self.n_estimators < forest.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators={self.n_estimators} is the total, so it must be "
                f"at least the {forest.n_rounds} rounds already fitted."
            )
        if self.n_estimators == forest.n_rounds:
            warnings.warn(
                f"warm_start adds no trees, because n_estimators={self.n_estimators} is the total "
                "and that many rounds are already fitted. Raise n_estimators.",
                stacklevel=3,
            )

    @property
    def feature_importances_(self) -> Array:
        """The importance of each feature by `importance_type`, in the trees that predict."""
        check_is_fitted(self)
        return self._forest.rounds(0, self.best_iteration_ + 1).importances(self.importance_type)

    def apply(self, X: Data) -> Any:
        """The leaf that each row reaches in each tree that `predict` uses.

        Returns
        -------
        ndarray or dask array of shape (n_rows, n_trees)
            Node numbers, as in the file that `to_xgboost` writes. With several outputs, a round's
            trees are adjacent.
        """
        check_is_fitted(self)
        return self._map_rows(partial(self._forest.apply, n_rounds=self.best_iteration_ + 1), X)

    def staged_predict(self, X: Data) -> Iterator[Any]:
        """Yield what `predict` would give after each round, up to `best_iteration_`."""
        check_is_fitted(self)
        return self._staged(self._finish(), X)

    def to_xgboost(self, path: str | os.PathLike[str]) -> None:
        """Write the trees that `predict` uses as a JSON model that XGBoost loads.

        XGBoost gives the same margins on dense float32 input. It reads the absent entries of a
        sparse matrix as missing, where this model reads zeros unless `missing=0`.

        Raises
        ------
        ValueError
            If XGBoost cannot represent the model: a threshold or leaf does not fit in float32, or
            a category is neither an integer nor ASCII text. Also if the path ends in ".ubj".
        """
        check_is_fitted(self)
        if Path(path).suffix.lower() == ".ubj":
            raise ValueError(
                f"to_xgboost writes JSON, but XGBoost would read {path} as UBJSON. Use a path that "
                'ends in ".json". XGBoost\'s own save_model can convert that file.'
            )
        forest, schema = self._forest.rounds(0, self.best_iteration_ + 1), self._schema
        objective = parameters.describe_objective(self, self._objective, forest.n_outputs)
        declared = getattr(self, "_declared_levels", {})
        document = export.to_xgboost(forest, objective, schema, declared)
        Path(path).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")

    def _predictor(self) -> Predictor:
        return self._through(self._finish())

    def _through(self, finish: Finish, n_rounds: int | None = None) -> Predictor:
        return partial(_predict, self._forest, n_rounds or self.best_iteration_ + 1, finish)

    def _link(self) -> Objective:
        return parameters.LOSSES[self._objective]()

    def _staged(self, finish: Finish, X: Data) -> Iterator[Any]:
        forest = self._forest
        margin = forest.base[:, None]
        for number in range(self.best_iteration_ + 1):
            if dask.is_dask_collection(X):
                yield self._map_rows(self._through(finish, number + 1), X)
            else:
                margin = margin + self._map_rows(partial(_one_round, forest, number), X).T
                yield finish(margin.copy())

    def _check_loaded(self) -> None:
        super()._check_loaded()
        forest = self._forest
        if not (
            isinstance(forest, Forest)
            and forest.n_features == self._schema.n_features
            and 0 <= self.best_iteration_ < forest.n_rounds
            and self._objective in parameters.LOSSES
        ):
            raise ValueError("the forest does not match the other attributes")


def _evaluations(eval_set: Any, weights: Any) -> list[tuple[Data, Data, Data]]:
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and pair[1] is not None for pair in pairs
    ):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
    weights = [None] * len(pairs) if weights is None else weights
    if not isinstance(weights, list | tuple) or len(weights) != len(pairs):
        raise ValueError(
            f"sample_weight_eval_set must be a list with one entry for each of the {len(pairs)} "
            "in eval_set."
        )
    return [(X, y, weight) for (X, y), weight in zip(pairs, weights, strict=True)]


def _validation_set(X: Data, y: Data, weight: Data) -> list[tuple[Data, Data, Data]]:
    if X is None and y is None and weight is None:
        return []
    if X is None or y is None:
        raise ValueError("A validation set needs both X_val and y_val.")
    return [(X, y, weight)]


def _attributes(boosted: Boosted) -> dict[str, Any]:
    return {
        "_forest": boosted.forest,
        "best_iteration_": boosted.best_round,
        "evals_result_": boosted.history,
        "n_iter_": boosted.forest.n_rounds,
    }


def _predict(forest: Forest, n_rounds: int, finish: Finish, X: Matrix) -> Array:
    return finish(forest.margin(X, n_rounds))


def _one_round(forest: Forest, number: int, X: Matrix) -> Array:
    step = np.zeros((forest.n_outputs, X.shape[0]))
    forest.add_rounds(X, range(number, number + 1), step)
    return step.T
