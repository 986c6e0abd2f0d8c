"""How well scores put the rows of a class above the others: the areas under ROC and precision."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array

from .distribution import FINE, Distribution
from .metric import Scored


class RankTable(NamedTuple):
    """Distinct scores from the highest, with the weight of the negatives and positives at each."""

    scores: Array
    negative: Array
    positive: Array

    @property
    def has_both(self) -> bool:
        return bool(self.negative.any() and self.positive.any())

    def mirrored(self, total: float = 0.0) -> "RankTable":
        """The table of the other class, if a row's scores for the two add up to `total`."""
        return RankTable(total - self.scores[::-1], self.positive[::-1], self.negative[::-1])


class Ranking(NamedTuple):
    """One output's scores among the rows that lack its class, and among those that have it."""

    negative: Distribution
    positive: Distribution

    def table(self) -> RankTable:
        scores = np.union1d(self.negative.values, self.positive.values)
        weights = np.zeros((2, len(scores)))
        for own, side in zip(weights, self, strict=True):
            own[scores.searchsorted(side.values)] = side.weights
        return RankTable(scores[::-1], *weights[:, ::-1])


Area: TypeAlias = Callable[[RankTable], float]


@dataclass(frozen=True)
class Rankings:
    """Summarises each output's class against the rest."""

    by: Literal["margin", "prediction"]
    step: float = FINE

    def __call__(self, rows: Scored) -> tuple[Ranking, ...]:
        outputs = getattr(rows, self.by)
        return tuple(
            Ranking(*(_among(scores, rows.weight, side, self.step) for side in (~members, members)))
            for scores, members in zip(outputs, rows.memberships(len(outputs)), strict=True)
        )


def _among(scores: Array, weight: Array, chosen: Array, step: float = FINE) -> Distribution:
    rows = np.flatnonzero(chosen)  # which is quicker than indexing twice by a mask
    return Distribution.of(scores[rows], weight[rows], step=step)


def one_against_rest(area: Area, by_prevalence: bool, rankings: tuple[Ranking, ...]) -> float:
    """The mean area of the classes that have one. NaN if the rows have only one class."""
    tables = (ranking.table() for ranking in rankings)
    found = [(area(table), table.positive.sum()) for table in tables if table.has_both]
    return _mean(found, by_prevalence)


def by_class(rows: Scored) -> tuple[tuple[Distribution, ...], ...]:
    """Each class's probability among the rows of each class."""
    members = rows.memberships(len(rows.prediction))
    return tuple(tuple(_among(p, rows.weight, own) for own in members) for p in rows.prediction)


def one_against_one(by_prevalence: bool, scores: tuple[tuple[Distribution, ...], ...]) -> float:
    """The mean area under ROC over the pairs of classes (Hand and Till, 2001)."""
    pairs = permutations(range(len(scores)), 2)
    tables = (Ranking(scores[one][other], scores[one][one]).table() for one, other in pairs)
    found = [(area_under_roc(t), t.negative.sum() + t.positive.sum()) for t in tables if t.has_both]
    return _mean(found, by_prevalence)


def _mean(found: list[tuple[float, float]], weighted: bool) -> float:
    if not found:
        return np.nan
    areas, weights = np.transpose(found)
    return float(np.average(areas, weights=weights if weighted else None))


def area_under_roc(table: RankTable) -> float:
    negative, positive = (each / each.sum() for each in (table.negative, table.positive))
    return (negative * (positive.cumsum() - positive / 2)).sum()


def average_precision(table: RankTable) -> float:
    """As in scikit-learn, tied rows all have the precision at the end of their tie."""
    hits = table.positive.cumsum()
    return (hits / (hits + table.negative.cumsum()) * table.positive).sum() / hits[-1]


def area_under_precision(table: RankTable) -> float:
    """As in XGBoost, true and false positives grow in proportion within a tie."""
    _, negative, positive = table
    hits, misses = positive.cumsum() - positive, negative.cumsum() - negative
    hits, misses, negative, positive = (a[positive > 0] for a in (hits, misses, negative, positive))
    before, step = hits + misses, positive + negative
    share = positive / step
    growth = np.log1p(step / np.where(before > 0, before, np.inf))
    return (share * (positive + (hits - share * before) * growth)).sum() / positive.sum()
