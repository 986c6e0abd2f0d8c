"""Newton's method for a few rows with very many features."""

from functools import partial

from .newton.solver import Newton

RowSpace = partial(Newton, row_space=True)
