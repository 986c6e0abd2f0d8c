"""Trees that try one random cut of each numeric feature, as the Auto estimators grow them."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from daskml_cocoa import GBDTRegressor


class RandomCuts(GBDTRegressor):
    def _settings(self, *arguments):
        return replace(super()._settings(*arguments), random_cuts=True)


def test_cuts_are_spread_evenly_over_the_values():
    """The best cut of a line is always in its middle."""
    X = np.arange(100.0)[:, None]
    forest = RandomCuts(n_estimators=300, max_depth=1, learning_rate=1e-4).fit(X, X[:, 0])._forest
    cuts = forest.threshold[forest.tree_starts[:-1]]
    assert_allclose(np.quantile(cuts, [0.1, 0.5, 0.9]), [10, 50, 90], atol=8)


def test_every_cut_divides_the_rows_of_its_node():
    X = np.append(np.arange(15.0), np.nan)[:, None]
    y = np.random.default_rng(0).normal(size=16)
    model = RandomCuts(n_estimators=1, max_depth=15, learning_rate=1, reg_lambda=0).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-5)
