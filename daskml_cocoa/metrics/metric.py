"""What a metric reads, and what it is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from daskml_cocoa._typing import Array

#: The field of `Scored` that a metric judges.
Response: TypeAlias = Literal["margin", "prediction", "label"]


@dataclass(frozen=True)
class Scored:
    """Rows with a model's responses to them. A response that no metric reads may be empty.

    Attributes
    ----------
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        A class is its position among the model's.
    weight : ndarray of shape (n_rows,)
    margin, prediction : ndarray of shape (n_outputs, n_rows)
        The scores that rank the rows, and the predicted values or probabilities. Two classes have
        one output, which is that of the second.
    label : ndarray, shaped as `y`
        The predicted classes.
    exposure : ndarray of shape (n_outputs, n_rows), optional
        The factor by which an offset has multiplied each prediction.
    """

    y: Array
    weight: Array
    margin: Array
    prediction: Array
    label: Array | None = None
    exposure: Array | None = None

    @property
    def targets(self) -> Array:
        """`y`, of shape (n_targets, n_rows)."""
        return np.atleast_2d(self.y.T)

    def memberships(self, n_outputs: int) -> Array:
        """Whether each row has the class that each output stands for."""
        rivals = n_outputs > 1 and self.y.ndim == 1
        return self.y == np.arange(n_outputs)[:, None] if rivals else self.targets > 0.5


def from_margin(response: Response, margin: Array, rivals: bool) -> Array:
    """A classifier's response under a logistic link, or softmax if its outputs are rivals."""
    if response == "prediction":
        return special.softmax(margin, axis=0) if rivals else special.expit(margin)
    if response == "label":
        return margin.argmax(axis=0, keepdims=True) if rivals else (margin > 0).astype(np.intp)
    return margin


Summarise: TypeAlias = Callable[[Scored], object]


@dataclass(frozen=True)
class Metric:
    """`finish` of the sum of the blocks' `summarise` is the metric of all their rows.

    Metrics whose `summarise` are equal can share one summary. If the direction is not known,
    `maximise` is a function that finds it from such a sum.
    """

    name: str
    summarise: Summarise
    finish: Callable[..., float]
    maximise: bool | Callable[..., bool] = False
    gathers_rows: bool = False  # whether a summary is as large as its rows
    weighs_classes: bool = True  # whether held-out rows get the class weights of training
    reads: Response = "prediction"


def weighted_mean(sums: Array) -> float:
    """From each output's weighted sum, and then the total weight. NaN if there is none."""
    return float(sums[:-1].mean() / sums[-1]) if sums[-1] else np.nan


def weighted_sums(values: Array, weight: Array) -> Array:
    """What `weighted_mean` reads. It avoids BLAS, whose sums depend on its number of threads."""
    return np.append((values * weight).sum(axis=-1), weight.sum())
