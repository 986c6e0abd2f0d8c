"""The errors of several paths on every fold."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.runtime import Algorithm, Report, record

from .path import Paths, warn_if_short


@record
class CrossValidationState:
    errors: Array  # by path, point and fold; NaN until known
    coefs: Matrix  # the folds' mean, with a row for each point of each path


class CrossValidation(Algorithm[tuple[Array, Matrix]]):
    """A round is one path on one fold."""

    state: CrossValidationState

    def __init__(self, paths: Paths, penalties: Sequence[Sequence[Penalty]], n_folds: int) -> None:
        self._paths, self._penalties, self.shards = paths, penalties, paths.trainer.shards
        errors = np.full((len(penalties), len(penalties[0]), n_folds), np.nan)
        coefs = sp.csr_array((errors[..., 0].size, paths.trainer.shape.n_features))
        self.state = CrossValidationState(errors, coefs)

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        state = self.state
        n_paths, n_points, n_folds = state.errors.shape
        for path, fold in product(range(n_paths), range(n_folds)):
            if not np.isnan(state.errors[path, 0, fold]):
                continue
            points = [
                point._replace(coef=sp.csr_array(point.coef[None, :-1] / n_folds))
                for point in self._paths.trace(self._penalties[path], fold)
            ]
            warn_if_short(points)
            state.errors[path, :, fold] = errors = [point.error for point in points]
            place = sp.eye_array(n_paths * n_points, n_points, k=-path * n_points, format="csr")
            state.coefs = state.coefs + place @ sp.vstack([point.coef for point in points])
            yield [Report({"path": path + 1, "fold": fold + 1, "mse": min(errors)})]

    def result(self) -> tuple[Array, Matrix]:
        return self.state.errors, self.state.coefs
