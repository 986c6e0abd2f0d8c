"""Numbers that a prediction adds to each row, such as `offset` and `base_margin`."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple, NoReturn

import numpy as np

from daskml_cocoa._typing import Array, Data, Matrix, Shaped
from daskml_cocoa.data import checks
from daskml_cocoa.data.convert import is_frame, to_matrix
from daskml_cocoa.data.describe import ValueSummary, describe_numbers

_NO_DEFAULT = "has no default for it"


class Offset(NamedTuple):
    """Values for each row of X, or one number for all, with the fields of their `OffsetFormat`."""

    values: Data
    name: str
    width: int = 1

    @property
    def constant(self) -> bool:
        return isinstance(self.values, Real)

    def bound_to(self, function: Callable[[Matrix, Array], Array]) -> Callable[[Matrix], Array]:
        """`function` of rows alone. A constant offset needs no pairing with them."""
        row = OffsetFormat(self.name, self.width).read(np.full((1, self.width), self.values), 1)
        return partial(_with_constant, function, row)

    def checked(self) -> Data:
        return OffsetFormat(self.name, self.width).checked(self.values)

    def in_memory(self, n_rows: int) -> Array:
        """The checked values, of shape (n_rows, width)."""
        return OffsetFormat(self.name, self.width).read(self.checked(), n_rows)


@dataclass(frozen=True)
class OffsetFormat:
    """The user's name for the argument, and how many numbers a row must have."""

    name: str
    width: int = 1

    def check_width(self, width: int) -> None:
        if width != self.width:
            expected = "(n_rows,)" if self.width == 1 else f"(n_rows, {self.width})"
            raise ValueError(
                f"{self.name} has {width} column(s), but must have the shape {expected}: one "
                "number for each of the model's outputs."
            )

    def checked(self, values: Data) -> Data:
        values = checks.as_values(values, self.name)
        self.check_width(width_of(values))
        return values

    def read(self, chunk: Shaped, n_rows: int) -> Array:
        """Numbers of shape (n_rows, width), none of them NaN or +inf."""
        checks.check_values([describe_offsets(chunk)], self.name, n_rows, len(chunk))
        return to_matrix(chunk, np.float64).reshape(n_rows, self.width)


def describe_offsets(chunk: Shaped) -> ValueSummary:
    """-inf is no fault here, since it is the logarithm of an exposure of 0."""
    found = describe_numbers(chunk)
    if found.fault != "infinity":
        return found
    values = np.asarray(to_matrix(chunk, np.float64))
    return describe_numbers(np.where(np.isneginf(values), 0.0, values))


def _with_constant(function: Callable[[Matrix, Array], Array], row: Array, X: Matrix) -> Array:
    return function(X, row.repeat(X.shape[0], axis=0))


def without_zero(values: Data) -> Data:
    """The number 0 adds nothing, so it need not be laid out beside the rows."""
    return None if isinstance(values, Real) and values == 0 else values


def refuse_missing(model: str, name: str, argument: str) -> NoReturn:
    """A model that was fitted with `name` is used without `argument`, which should carry it."""
    # scikit-learn's searches turn an error in scoring into a warning and a score of NaN, and then
    # choose their first candidate. The warning quotes the error, so this one alone is made fatal.
    warnings.filterwarnings("error", f"(?s)Scoring failed.*{re.escape(_NO_DEFAULT)}", UserWarning)
    raise ValueError(
        f"This {model} was fitted with {name}, and {_NO_DEFAULT}. Pass {argument} for these rows "
        "too, or 0 for one unit of exposure. Searches and Pipeline.score pass it on after "
        "sklearn.set_config(enable_metadata_routing=True). Named scorers and cross_val_predict "
        "never do: use daskml_cocoa.get_scorer(name), or fit y / exposure with sample_weight in "
        "place of the offset."
    )


def width_of(values: Shaped) -> int:
    """The number of columns, without counting a lazy frame's rows."""
    if values.ndim == 1:
        return 1
    return len(values.columns) if is_frame(values) else values.shape[1]
