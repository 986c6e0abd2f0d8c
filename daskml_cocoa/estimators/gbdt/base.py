"""How the boosted-tree estimators fit."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from types import SimpleNamespace
from typing import ClassVar, Self

import numpy as np

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.checks import as_values
from daskml_cocoa.data.columns.levels import is_text, union
from daskml_cocoa.data.lazy.offsets import refuse_missing, width_of, without_zero
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.trees import survey
from daskml_cocoa.trees.boosting.booster import Boosted, Plan, boost
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.boosting.metric_functions import Function
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model import levels
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings

from . import inputs, refusals
from .constraints import guarded_columns
from .files import Model, StoredTrees
from .fitted import FittedTrees, Task
from .inputs import FIT_PARAMETERS, Examples
from .options import constant_start, default_learning_rate, make_settings, watched


class BoostedTrees(StoredTrees):
    """A subclass chooses its objective and metrics, and gives its `fit`'s arguments to `_boost`."""

    __metadata_request__fit: ClassVar = {BASE_MARGIN: True}
    _for_totals: ClassVar = "category_guard=0"

    @abstractmethod
    def _task(self, y: Data) -> Task:
        """How a `Dataset` is to read this target."""

    @abstractmethod
    def _choose_loss(self, options: SimpleNamespace, data: Dataset) -> tuple[str, Objective]: ...

    @abstractmethod
    def _metric(
        self, options: SimpleNamespace, loss: Objective, given: str | Function | None
    ) -> Metric:
        """The metric for one entry of `eval_metric`, or the objective's own for None."""

    def _class_weight(self, options: SimpleNamespace, data: Dataset) -> Array | None:
        return None

    def _boost(
        self,
        training: Examples,
        validation: Sequence[Examples],
        verbose: bool | int | None,
        xgb_model: Model | None,
        feature_weights: Shaped | None,
    ) -> None:
        self._check_parameters()
        options = self._options()
        if feature_weights is not None:
            if options.feature_weights is not None:
                raise ValueError("Give feature_weights as a parameter or to fit, but not both.")
            options.feature_weights = feature_weights
        _check_monitoring(options, validation, verbose)
        earlier = self._earlier_model(options, xgb_model)
        self._check_margins(training, validation, earlier)
        X, y, weight, *_ = training
        task, threads = self._task(y), self._threads()
        with ExitStack() as stack:
            like = earlier._schema if earlier else None
            data = stack.enter_context(self._fitting(X, y, weight, task, like, training.extra))
            self._needs_offset |= _had_margin(earlier)
            self._had_base_margin = training.margin is not None
            self._read_classes(data, earlier)
            start = self._read_columns(options, data, earlier)
            refusals.check_counts(options, data, threads, self._for_totals)
            start = self._forget_identifiers(options, data, earlier, start)
            settings = self._settings(options, data, earlier)
            n_earlier = start.n_rounds if start else 0
            n_rounds = int(options.n_estimators) + (0 if xgb_model is None else n_earlier)
            if earlier:
                self._check_continues(earlier, settings, n_rounds, xgb_model is None)
            elif options.base_score is not None:
                start = constant_start(options.base_score, settings)
            sets = [
                stack.enter_context(
                    Dataset(*each[:3], task=task, raw=True, like=data, extra=each.extra)
                )
                for each in validation
            ]
            refusals.check_validation(data, sets, validation, settings, threads)
            validates = bool(sets or options.validation_fraction)
            prints = [each.fingerprint() for each in sets] if self.checkpoint_dir else []
            prints += [] if feature_weights is None else [str(list(feature_weights))]
            plan = Plan(
                n_rounds=n_rounds,
                start=start,
                eval_sets=sets,
                metrics=self._metrics(options, settings.loss, validates),
                patience=options.early_stopping_rounds,
                checkpoint=self._checkpoint(data, settings.seed, start, prints),
                threads=threads,
                print_every=int(verbose or 0),
            )
            self._grow(training, data, settings, plan)

    def _grow(self, given: Examples, data: Dataset, settings: Settings, plan: Plan) -> None:
        self._learning_rate = settings.learning_rate
        n_new = plan.n_rounds - (plan.start.n_rounds if plan.start else 0)
        with reporting(self, n_new, *given[:3]) as report:
            boosted = boost(data, settings, plan, report.observer(fitted_attributes))
            refusals.check_weights_allow_splits(data, settings, boosted.forest)
            self.__dict__.update(fitted_attributes(boosted))

    def _check_margins(
        self, training: Examples, validation: Sequence[Examples], earlier: Self | None
    ) -> None:
        """Once a model has a base margin, all the rows that it meets need one."""
        if _had_margin(earlier) or without_zero(training.margin) is not None:
            for each in (training, *validation):
                if each.margin is None:
                    refuse_missing(type(self).__name__, BASE_MARGIN, each.margin_name)

    def _settings(self, options: SimpleNamespace, data: Dataset, earlier: Self | None) -> Settings:
        self._objective, loss = self._choose_loss(options, data)
        refusals.check_margin(data, BASE_MARGIN, loss.n_outputs)
        class_weight, seed = self._class_weight(options, data), self._next_seed(earlier)
        if options.learning_rate is None:
            options.learning_rate = default_learning_rate(options, data, self._threads())
        settings = make_settings(options, data, loss, class_weight, seed, self._had_base_margin)
        if not settings.validation_fraction or data.classes is None:
            return settings
        shares = survey.held_out_shares(data, settings, self._threads())
        return replace(settings, held_out_shares=shares)

    def _metrics(
        self, options: SimpleNamespace, loss: Objective, used: bool = True
    ) -> list[Metric]:
        given = options.eval_metric or None
        entries = given if isinstance(given, list | tuple) else [given]
        return watched(options, [self._metric(options, loss, each) for each in entries])

    def _earlier_model(self, options: SimpleNamespace, xgb_model: Model | None) -> Self | None:
        """The model whose trees this fit adds to, up to the round that it predicts with."""
        if xgb_model is not None:
            return self._same_kind(xgb_model, "xgb_model")[:]
        return self[:] if options.warm_start and hasattr(self, "_forest") else None

    def _next_seed(self, earlier: Self | None) -> int:
        seed = self._seed()
        if not isinstance(self.random_state, Integral | None):
            seed = getattr(earlier, "_last_seed", seed)  # or other rows would be held out
        self._last_seed = seed
        return seed

    def _read_classes(self, data: Dataset, earlier: Self | None) -> None:
        """A batch for more rounds need not have every class."""
        known = getattr(earlier, "classes_", None)
        if known is None or data.classes is None:
            return
        if set(data.classes.tolist()) < set(known.tolist()):
            data.widen_classes(known)
            self.classes_ = known

    def _read_columns(
        self, options: SimpleNamespace, data: Dataset, earlier: Self | None
    ) -> Forest | None:
        """Complete the schema, and return the earlier trees as they read that schema."""
        schema, start = data.schema, None
        if earlier:
            schema, start = levels.with_new_levels(data, earlier._forest)
        missing = float(options.missing)
        marker = None if np.isnan(missing) else missing
        self._schema = data.schema = replace(schema, missing=marker)
        declared = getattr(earlier, "_declared_levels", {})
        self._declared_levels = levels.declared_levels(data, declared)
        self._sparse_gaps = None
        known = earlier._sparse_gaps if earlier else np.zeros(0, np.intp)
        if data.sparse and marker != 0 and known is not None:  # so all the trees saw sparse rows
            gaps = survey.columns_with_gaps(data, missing, self._threads())
            self._sparse_gaps = np.union1d(gaps, known)
        return start

    def _forget_identifiers(
        self, options: SimpleNamespace, data: Dataset, earlier: Self | None, start: Forest | None
    ) -> Forest | None:
        """Read identifiers as missing, like the new ones that `predict` will meet.

        They become merely declared, for the export. Levels of earlier trees stay.
        """
        found = survey.identifiers(data, bool(options.frequency_weights), self._threads())
        self._identifiers = tuple(
            sorted(found.columns.union(earlier._identifiers if earlier else ()))
        )
        columns = [] if options.frequency_weights else guarded_columns(options, data.schema)
        lone = {column: found.lone[column] for column in columns if column in found.lone}
        if not lone:
            return start
        categories, sources = dict(data.schema.categories), {}
        for column, dropped in lone.items():
            dropped[: len(earlier._schema.categories.get(column, ())) if earlier else 0] = False
            known = categories[column]
            declared = self._declared_levels.setdefault(column, known)
            if is_text(known):  # integers come from a dtype, which declares them all in their type
                self._declared_levels[column] = union([known, declared])
            categories[column], sources[column] = known[~dropped], np.flatnonzero(~dropped)
        self._schema = data.schema = replace(data.schema, categories=categories)
        return start and start.recoded(sources)

    def _check_continues(self, earlier: Self, settings: Settings, total: int, warm: bool) -> None:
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

    __metadata_request__fit: ClassVar = {BASE_MARGIN: True, "base_margin_val": True}

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        eval_set: Sequence[tuple[Data, Data]] | None = None,
        sample_weight_eval_set: Sequence[Data] | None = None,
        *,
        base_margin: Data | None = None,
        base_margin_eval_set: Sequence[Data] | None = None,
        X_val: Data | None = None,
        y_val: Data | None = None,
        sample_weight_val: Data | None = None,
        base_margin_val: Data | None = None,
        verbose: bool | int | None = None,
        xgb_model: Model | None = None,
        feature_weights: Data | None = None,
    ) -> Self:
        sets = inputs.eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        sets += inputs.validation_set(X_val, y_val, sample_weight_val, base_margin_val)
        training = Examples(X, y, sample_weight, base_margin)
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
        X_val, y_val, sample_weight_val, base_margin_val : optional
            One more validation set, after those of `eval_set`. A `Pipeline` can transform it, with
            `transform_input=["X_val"]`.
        {FIT_PARAMETERS}

        Returns
        -------
        self
        """


def has_several_columns(y: Data) -> bool:
    return y is not None and width_of(as_values(y, "y")) > 1


def _had_margin(model: FittedTrees | None) -> bool:
    """Whether it was fitted with a base margin other than 0, in this release or an earlier one."""
    return model is not None and (
        model._needs_offset or (model._had_base_margin and not model._forest.on_margin)
    )


def _check_monitoring(
    options: SimpleNamespace, validation: Sequence[Examples], verbose: object
) -> None:
    if options.early_stopping_rounds and not (validation or options.validation_fraction):
        raise ValueError(
            "early_stopping_rounds needs an eval_set, X_val and y_val, or a validation_fraction."
        )
    if not (verbose is None or (isinstance(verbose, Integral | np.bool_) and int(verbose) >= 0)):
        raise ValueError(f"verbose must be True, False or a number of rounds, not {verbose!r}.")


def fitted_attributes(boosted: Boosted) -> dict[str, object]:
    return {
        "_forest": boosted.forest,
        "best_iteration_": boosted.best_round,
        "evals_result_": boosted.history,
        "n_iter_": boosted.forest.n_rounds,
    }
