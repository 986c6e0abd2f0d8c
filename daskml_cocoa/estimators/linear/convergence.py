"""What becomes of a fit, a path or a search in which a solve ends short of `tol`."""

import inspect
import warnings
from functools import cache
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa.data import Schema
from daskml_cocoa.linear.certificate import Shortfall

from .penalty_factor import name_columns

# A model whose objective is certified to within this share of the optimum is still a right one.
_HARMLESS = 0.01


@cache
def _default_budget(kind: type) -> tuple[int | None, float]:
    """The package's own. A user's subclass may fix another in its signature, or have none there."""
    own = next(each for each in kind.__mro__ if each.__module__.startswith("daskml_cocoa."))
    defaults = inspect.signature(own).parameters
    return defaults["max_iter"].default, defaults["tol"].default


class Convergence:
    """Under default settings a model that may be wrong is refused. Any other shortfall warns.

    Someone who set `max_iter`, `tol` or `solver` has asked for what those give. The one warning
    comes when the context ends, however many solves fell short.
    """

    def __init__(self, model: BaseEstimator, schema: Schema) -> None:
        self._model, self._schema = model, schema
        self._shortfalls: list[Shortfall] = []

    @property
    def by_default(self) -> bool:
        """Whether the user left it to the package how to solve, and for how long."""
        model = self._model
        kind: type = type(model)
        max_iter, tol = _default_budget(kind)
        return model.solver == "auto" and model.max_iter in (None, max_iter) and model.tol == tol

    def fell_short(self, shortfall: Shortfall) -> None:
        if self.by_default and not shortfall.gap <= _HARMLESS:
            raise ValueError(
                f"{self._describe(shortfall)} The model may be far from the best one, so it is "
                f"not returned. {self._remedy(shortfall)}"
            )
        self._shortfalls.append(shortfall)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error or not self._shortfalls:
            return
        worst = max(self._shortfalls, key=lambda each: np.nan_to_num(each.gap, nan=np.inf))
        count = len(self._shortfalls)
        others = f" That is the worst of {count} fits that fell short." if count > 1 else ""
        message = f"{self._describe(worst)}{others} {self._remedy(worst)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _describe(self, shortfall: Shortfall) -> str:
        reached = f"at a duality gap of {shortfall.gap:.2g} of the objective"
        if np.isnan(shortfall.gap):
            reached = "with the gradient still too large"
        return (
            f"{type(self._model).__name__} stopped after {shortfall.rounds} rounds of "
            f"{shortfall.solver!r} {reached}, short of tol={self._model.tol}."
        )

    def _remedy(self, shortfall: Shortfall) -> str:
        if len(shortfall.columns):
            return (
                f"The cause is column {name_columns(self._schema, shortfall.columns)}: too nearly "
                "collinear, constant or large for the digits that a float has. Centre and scale "
                "such columns, replace one by its difference from another, or drop it."
            )
        if shortfall.rounds >= (self._model.max_iter or 0):
            return "Scale the features, use a stronger penalty, or raise max_iter or tol."
        return "Rounding error allows no less: scale the features, or raise tol."
