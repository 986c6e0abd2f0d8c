"""How the boosted-tree estimators fit."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.checks import as_values
from daskml_cocoa.data.lazy.offsets import OffsetFormat, width_of
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.trees.boosting.booster import Boosted, Plan, boost
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.boosting.losses import Objective
from daskml_cocoa.trees.boosting.metrics import Metric
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage import levels

from . import inputs
from .fitted import FittedTrees
from .inputs import FIT_PARAMETERS, Examples
from .options import constant_start, make_settings, watched


class BoostedTrees(FittedTrees):
    """A subclass chooses its objective and metrics, and gives its `fit`'s arguments to `_boost`."""

    _declared_levels: dict[int, Array]  # for the export; older models lack it

    @abstractmethod
    def _task(self, y: Data) -> Any:
        """How a `Dataset` is to read this target."""

    @abstractmethod
    def _choose_loss(self, options: Any, data: Dataset) -> tuple[str, Objective]: ...

    @abstractmethod
    def _metric(self, options: Any, loss: Objective, given: Any) -> Metric:
        """The metric for one entry of `eval_metric`, or the objective's own for None."""

    def _class_weight(self, options: Any, data: Dataset) -> Array | None:
        return None

    def _boost(
        self,
        training: Examples,
        validation: Sequence[Examples],
        verbose: Any,
        xgb_model: Any,
        feature_weights: Data,
    ) -> None:
        self._check_parameters()
        options = self._options()
        if feature_weights is not None:
            if options.feature_weights is not None:
                raise ValueError("Give feature_weights as a parameter or to fit, but not both.")
            options.feature_weights = feature_weights
        _check_monitoring(options, validation, verbose)
        earlier = self._earlier_model(options, xgb_model)
        X, y, weight, extra = training
        task = self._task(y)
        with ExitStack() as stack:
            like = earlier._schema if earlier else None
            data = stack.enter_context(self._fitting(X, y, weight, task, like, extra))
            start = self._read_columns(options, data, earlier)
            self._objective, loss = self._choose_loss(options, data)
            self._had_base_margin = BASE_MARGIN in data.extra_shapes
            class_weight, seed = self._class_weight(options, data), self._next_seed(earlier)
            settings = make_settings(options, data, loss, class_weight, seed)
            n_earlier = start.n_rounds if start else 0
            n_rounds = int(options.n_estimators) + (0 if xgb_model is None else n_earlier)
            if earlier:
                self._check_continues(earlier, settings, n_rounds, xgb_model is None)
            elif options.base_score is not None:
                start = constant_start(options.base_score, loss, settings)
            sets = [
                stack.enter_context(Dataset(*each, task=task, raw=True, like=data, extra=extra))
                for *each, extra in validation
            ]
            _check_shapes(data, sets, loss.n_outputs)
            prints = [each.fingerprint() for each in sets] if self.checkpoint_dir else []
            prints += [] if feature_weights is None else [str(list(feature_weights))]
            plan = Plan(
                n_rounds=n_rounds,
                start=start,
                eval_sets=sets,
                metrics=self._metrics(options, loss, bool(sets or options.validation_fraction)),
                patience=options.early_stopping_rounds,
                checkpoint=self._checkpoint(data, seed, start, prints),
                threads=self._threads(),
                print_every=int(verbose or 0),
            )
            with reporting(self, n_rounds - n_earlier, X, y, weight) as report:
                boosted = boost(data, settings, plan, report.observer(_attributes))
                self.__dict__.update(_attributes(boosted))

    def _metrics(self, options: Any, loss: Objective, used: bool = True) -> list[Metric]:
        given = options.eval_metric or None
        entries = given if isinstance(given, list | tuple) else [given]
        return watched(options, [self._metric(options, loss, each) for each in entries])

    def _earlier_model(self, options: Any, xgb_model: Any) -> Any:
        """The model whose trees this fit adds to, as it is before the fit."""
        if xgb_model is not None:
            return copy.copy(self._same_kind(xgb_model, "xgb_model"))
        return copy.copy(self) if options.warm_start and hasattr(self, "_forest") else None

    def _next_seed(self, earlier: Any) -> int:
        seed = self._seed()
        if not isinstance(self.random_state, Integral | None):
            seed = getattr(earlier, "_last_seed", seed)  # or other rows would be held out
        self._last_seed = seed
        return seed

    def _read_columns(self, options: Any, data: Dataset, earlier: Any) -> Forest | None:
        """Complete the schema, and return the earlier trees as they read that schema."""
        schema, start = data.schema, None
        if earlier:
            schema, start = levels.with_new_levels(data, earlier._forest)
        marker = None if np.isnan(options.missing) else float(options.missing)
        self._schema = data.schema = replace(schema, missing=marker)
        declared = getattr(earlier, "_declared_levels", {})
        self._declared_levels = levels.declared_levels(data, declared)
        return start

    def _check_continues(self, earlier: Any, settings: Settings, total: int, warm: bool) -> None:
        forest = earlier._forest
        now, then = (getattr(each, "classes_", ()) for each in (self, earlier))
        changed = {
            "the classes": not np.array_equal(now, then),
            "objective": self._objective != earlier._objective,
            "the number of outputs": settings.loss.n_outputs != forest.n_outputs,
            "missing": not np.array_equal(settings.missing, forest.missing, equal_nan=True),
        }
        if causes := [name for name, differs in changed.items() if differs]:
            name, remedy = (
                ("warm_start", "set warm_start=False") if warm else ("xgb_model", "leave it out")
            )
            raise ValueError(
                f"{name} cannot continue after a change to {causes[0]}. Undo the change, or "
                f"{remedy}."
            )
        if total < forest.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators={total} is the total, so it must be at least the "
                f"{forest.n_rounds} rounds already fitted."
            )
        if total == forest.n_rounds:
            warnings.warn(
                f"warm_start adds no trees, because n_estimators={total} is the total and that "
                "many rounds are already fitted. Raise n_estimators.",
                stacklevel=4,
            )


class RowwiseTrees(BoostedTrees):
    """Trees for a loss that takes each row by itself, which is any but a ranker's."""

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        eval_set: Sequence[tuple[Data, Data]] | None = None,
        sample_weight_eval_set: Sequence[Data] | None = None,
        *,
        base_margin: Data = None,
        base_margin_eval_set: Sequence[Data] | None = None,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
        verbose: bool | int | None = None,
        xgb_model: Any = None,
        feature_weights: Data = None,
    ) -> Self:
        sets = inputs.eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        sets += inputs.validation_set(X_val, y_val, sample_weight_val)
        training = Examples.of(X, y, sample_weight, base_margin)
        self._boost(training, sets, verbose, xgb_model, feature_weights)
        return self

    fit.__doc__ = f"""Grow the trees, on the current Dask client or else on local threads.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
            May hold NaN, and string, category, date or duration columns.
        y : array, Series or DataFrame, in memory or Dask
            Several columns are several targets, which for a classifier hold 0 or 1.
        sample_weight : array or Series, in memory or Dask, optional
        X_val, y_val, sample_weight_val : optional
            One more validation set, after those of `eval_set`. A `Pipeline` can transform it, with
            `transform_input=["X_val"]`.
        {FIT_PARAMETERS}

        Returns
        -------
        self
        """


def has_several_columns(y: Data) -> bool:
    return y is not None and width_of(as_values(y, "y")) > 1


def check_targets(name: str, loss: Objective, data: Dataset) -> None:
    """Refuse targets outside the objective's range."""
    (low, high), (least, most) = loss.domain, data.target_range
    if least < low or most > high or (least == low and not loss.takes_lowest):
        raise ValueError(
            f"objective={name!r} needs y within {'[' if loss.takes_lowest else '('}{low}, "
            f"{high}], but y runs from {least} to {most}. Transform y, or choose another "
            "objective."
        )


def _check_monitoring(options: Any, validation: Sequence[Examples], verbose: Any) -> None:
    if options.early_stopping_rounds and not (validation or options.validation_fraction):
        raise ValueError(
            "early_stopping_rounds needs an eval_set, X_val and y_val, or a validation_fraction."
        )
    if not (verbose is None or (isinstance(verbose, Integral | np.bool_) and int(verbose) >= 0)):
        raise ValueError(f"verbose must be True, False or a number of rounds, not {verbose!r}.")


def _check_shapes(data: Dataset, sets: Sequence[Dataset], n_outputs: int) -> None:
    for each in (data, *sets):
        if (shape := each.extra_shapes.get(BASE_MARGIN)) is not None:
            name = BASE_MARGIN if each is data else "base_margin_eval_set"
            OffsetFormat(name, n_outputs).check_width(int(np.prod(shape)))
        if each.target_shape != data.target_shape:
            found, expected = (int(np.prod(d.target_shape)) for d in (each, data))
            raise ValueError(f"A validation y has {found} column(s), but y has {expected}.")


def _attributes(boosted: Boosted) -> dict[str, Any]:
    return {
        "_forest": boosted.forest,
        "best_iteration_": boosted.best_round,
        "evals_result_": boosted.history,
        "n_iter_": boosted.forest.n_rounds,
    }
