"""Cross-validation folds as row weights, so that no fold copies the data."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils.metadata_routing import get_routing_for_object

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import Dataset

MOST_FOLDS = 10_000  # which allows leave-one-out on small data
_STRATIFIED = StratifiedKFold, StratifiedGroupKFold


class Splitter(Protocol):
    def split(self, X: Data, y: Data, groups: Data) -> Iterable[tuple[Array, Array]]: ...


CV: TypeAlias = int | Splitter | Iterable[tuple[Array, Array]] | None


@dataclass(frozen=True)
class _Consecutive:
    """Consecutive rows, or all the others. It takes no memory, however many rows there are."""

    span: range
    inside: bool

    def __call__(self, start: int, stop: int) -> Array:
        rows = np.arange(start, stop)
        return ((rows >= self.span.start) & (rows < self.span.stop)) == self.inside


@dataclass(frozen=True, eq=False)
class _Counted:
    """Any rows, each as often as it was drawn."""

    counts: Array

    @classmethod
    def of(cls, indices: Array, n_rows: int) -> "_Counted":
        counts = np.bincount(np.arange(n_rows)[indices], minlength=n_rows)
        return cls(counts.astype(np.min_scalar_type(counts.max())))

    def __call__(self, start: int, stop: int) -> Array:
        return self.counts[start:stop]


#: Some of the rows, as a function `(start, stop) -> how often each of those rows counts`.
Side: TypeAlias = _Consecutive | _Counted
ALL = _Consecutive(range(0), inside=False)


@dataclass(frozen=True, eq=False)
class Stacked:
    """Several sets of rows, as a line for each, which `factors` multiply."""

    sides: tuple[Side, ...]
    factors: Array | None = None

    def __call__(self, start: int, stop: int) -> Array:
        counts = np.array([side(start, stop) for side in self.sides])
        return counts if self.factors is None else self.factors[:, None] * counts


class Fold(NamedTuple):
    train: Side
    test: Side


class Folds(NamedTuple):
    splits: list[Fold]
    partition: bool  # whether each row is tested once, and trained on in every other fold

    def masks(self) -> list[Array]:
        return [side.counts for fold in self.splits for side in fold if isinstance(side, _Counted)]

    def check_classes(self, data: Dataset) -> None:
        """A class that a fold never trains on would have an infinite intercept."""
        assert data.classes is not None
        y, weight = data.targets()
        for number, fold in enumerate(self.splits, 1):
            counts = fold.train(0, len(y)) * (1.0 if weight is None else weight)
            lacking = (np.bincount(y, counts, len(data.classes)) == 0) & (data.class_totals > 0)
            if lacking.any():
                raise ValueError(
                    f"Fold {number} has no training rows of the class {data.classes[lacking][0]}. "
                    "Use stratified folds, and at least two rows of every class."
                )


def make_folds(cv: CV, data: Dataset, groups: Data | None = None) -> Folds:
    splitter, n = check_cv(cv), data.n_rows
    if isinstance(cv, Integral) and int(cv) > n:
        raise ValueError(f"cv={cv} asks for more folds than there are rows: n_samples={n}.")
    if cv is None or isinstance(cv, Integral):
        plain, grouped = (KFold, GroupKFold) if data.classes is None else _STRATIFIED
        splitter = (plain if groups is None else grouped)(splitter.n_splits)
    if groups is not None:
        _check_groups(cv, splitter, groups, n)
    if type(splitter) is KFold and not splitter.shuffle and (k := splitter.n_splits) <= n:
        _check_count(k)
        ends = [part * (n // k) + min(part, n % k) for part in range(k + 1)]
        spans = map(range, ends, ends[1:])
        return Folds(
            [Fold(_Consecutive(span, False), _Consecutive(span, True)) for span in spans], True
        )
    arguments = np.empty((n, 0)), data.targets()[0], groups
    if hasattr(splitter, "get_n_splits"):
        _check_count(splitter.get_n_splits(*arguments))
    pairs = splitter.split(*arguments)
    sides = [(_Counted.of(train, n), _Counted.of(test, n)) for train, test in pairs]
    if not sides:
        raise ValueError("cv gave no splits. A generator is used up by one fit: pass a list.")
    tested = sum(test.counts.astype(int) for _, test in sides)
    complete = all((train.counts + test.counts == 1).all() for train, test in sides)
    partition = complete and bool(np.all(tested == 1)) and len(sides) > 1
    return Folds([Fold(*pair) for pair in sides], partition)


def _check_count(n_folds: int) -> None:
    if n_folds > MOST_FOLDS:
        raise ValueError(
            f"cv asks for {n_folds:,} folds, and the limit is {MOST_FOLDS:,}. Use fewer, such as "
            "cv=10. RidgeCV does leave-one-out without folds, with cv=None."
        )


def _check_groups(cv: CV, splitter: Splitter, groups: Shaped, n_rows: int) -> None:
    """Refuse groups that the folds would ignore, since the errors would look too good."""
    if len(groups) != n_rows:
        raise ValueError(f"groups has {len(groups)} rows, but X has {n_rows}.")
    if isinstance(cv, Iterable):  # the splits may have been made from these groups
        labels, splits = np.ravel(groups), splitter.split(None, None, None)
        ignored = any(set(labels[train]) & set(labels[test]) for train, test in splits)
    else:  # a user's own splitter may read groups without declaring it
        declares = type(splitter).__module__.startswith("sklearn.")
        ignored = declares and "groups" not in get_routing_for_object(splitter).split.requests
    if ignored:
        name = "the splits in cv" if isinstance(cv, Iterable) else f"cv={cv!r}"
        raise ValueError(
            f"groups were given, but {name} would put rows of one group on both sides of a fold. "
            "Use a number of folds, or a splitter such as GroupKFold, or leave groups out."
        )
