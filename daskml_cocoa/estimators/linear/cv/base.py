"""What the cross-validated estimators share."""

from abc import abstractmethod
from dataclasses import replace
from numbers import Integral, Real
from typing import Self

import dask
import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object

from daskml_cocoa._sklearn import Interval, own_request
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.indexing.indexable import indexable
from daskml_cocoa.estimators.linear.offset import WithOffset
from daskml_cocoa.estimators.progress import Reporter, reporting
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.fitters import folds_at_once
from daskml_cocoa.linear.selection.folds import CV, Folds
from daskml_cocoa.linear.selection.search import Search, SearchResults
from daskml_cocoa.runtime import Observer, drive

#: The values of a parameter to try, or how many.
GRID = [Interval(Integral, 1, None, closed="left"), "array-like"]


class CrossValidated(WithOffset):
    cv: CV

    def get_metadata_routing(self) -> MetadataRequest | MetadataRouter:
        """The metadata that this estimator asks for. By default, `groups` if its splitter does."""
        routing = super().get_metadata_routing()
        own = own_request(routing)
        if own.fit.requests.get("groups", False) is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            own.fit.add_request(param="groups", alias=wanted)
        return routing

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        groups: Data | None = None,
        offset: Data | None = None,
    ) -> Self:
        """Cross-validate, and then fit all the rows.

        Parameters
        ----------
        X : NumPy, SciPy sparse, pandas or Dask data of shape (n_samples, n_features)
        y, sample_weight : array-like or Dask data with a value for each row
        groups : array-like or Dask data of shape (n_samples,), default=None
            Rows of one group stay on one side of each fold.
        offset : array-like or Dask data of shape (n_samples,), default=None
            Added to Xw + b, and not fitted.
        """
        given, groups = (X, y, sample_weight), as_pandas(groups)
        if groups is not None and any(map(dask.is_dask_collection, (X, groups))):
            rows = None if isinstance(offset, Real) else offset
            X, y, sample_weight, groups, rows = indexable(X, y, sample_weight, groups, rows)
            offset = offset if rows is None else rows
        with (
            self._fitting(X, y, sample_weight, self._task, extra={"offset": offset}) as data,
            reporting(self, None, *given) as reporter,
        ):
            self._check_data(data)
            self._cross_validate(data, dask.compute(groups)[0], reporter)
        return self

    @abstractmethod
    def _cross_validate(self, data: Dataset, groups: Data, reporter: Reporter) -> None:
        """The groups are in memory, in the order of the rows."""

    def _search(
        self, search: Search, data: Dataset, folds: Folds, report: Reporter
    ) -> SearchResults:
        observer: Observer[SearchResults] = Observer(lambda now, _: report.show(now), live=False)
        checkpoint = self._checkpoint(data, search.seed, "folds", folds)
        found = drive(search, observer, checkpoint)
        if not np.isfinite(found.scores).all(axis=2).any():
            raise ValueError("No setting has a finite score on every fold. Use other folds.")
        return found


def widest_problem(problems: list[Problem], folds: Folds) -> Problem:
    """One with the penalties of all these, and outputs for the folds, to choose a solver by."""
    first = problems[0]
    penalties = tuple(problem.penalties[0] for problem in problems)
    spare = first.n_outputs * folds_at_once(first, len(folds.splits)) - len(penalties)
    return replace(first, penalties=penalties + first.penalties[:1] * spare)


def best_of(scores: Array) -> tuple[np.intp, ...]:
    """The index of the first highest score. NaN never wins."""
    return np.unravel_index(np.where(np.isnan(scores), -np.inf, scores).argmax(), scores.shape)
