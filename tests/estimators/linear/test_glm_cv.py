"""TweedieRegressorCV against scikit-learn's fits of each fold, and against glum."""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GroupKFold, KFold

from daskml_cocoa import TweedieRegressor, TweedieRegressorCV
from daskml_cocoa.linear.trainer import Trainer
from tests.linear.reference import make_amounts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ALPHAS, GROUPS = [1.0, 0.1, 0.001], np.arange(150) % 11


def held_out_deviance(power, alpha, train, test):
    """scikit-learn has no offset, but under a log link rates with these weights are the same."""
    X, y, weight, offset = make_amounts(power)
    exposure = np.exp(offset)
    heavy = (weight * exposure ** (2 - power))[train]
    peer = linear_model.TweedieRegressor(
        power=power, alpha=alpha * weight[train].sum() / heavy.sum(), tol=1e-12,
        solver="newton-cholesky",
    ).fit(X[train], (y / exposure)[train], heavy)  # fmt: skip
    means = exposure[test] * peer.predict(X[test])
    return mean_tweedie_deviance(y[test], means, sample_weight=weight[test], power=power)


@pytest.mark.parametrize(
    ("power", "solver", "form"),
    [(1, "auto", np.asarray), (1.4, "quasi_newton", sp.csr_array), (2, "cocoa", np.asarray)],
)
def test_each_fold_of_whole_groups_has_scikit_learns_deviance(power, solver, form):
    X, y, weight, offset = make_amounts(power)
    model = TweedieRegressorCV(power=power, alphas=ALPHAS, cv=3, solver=solver, tol=1e-10)
    model.set_params(max_iter=20_000).fit(form(X), y, weight, offset=offset, groups=GROUPS)
    folds = list(GroupKFold(3).split(X, y, GROUPS))
    expected = [[held_out_deviance(power, alpha, *fold) for fold in folds] for alpha in ALPHAS]
    assert_allclose(model.deviance_path_, expected, rtol=1e-4)
    assert model.alpha_ == ALPHAS[np.mean(expected, axis=1).argmin()]
    alone = TweedieRegressor(power=power, alpha=model.alpha_, tol=1e-10).fit(X, y, weight, offset)
    assert_allclose(model.predict(X, offset), alone.predict(X, offset), rtol=1e-4)


def test_an_elastic_net_path_matches_glums():
    glum = pytest.importorskip("glum")
    X, y, _, offset = make_amounts(1)
    settings = {"alphas": ALPHAS, "l1_ratio": [0.5, 1.0], "cv": KFold(3)}
    peer = glum.GeneralizedLinearRegressorCV(family="poisson", gradient_tol=1e-9, **settings)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(X, y, offset=offset)
    model = TweedieRegressorCV(power=1, tol=1e-10, **settings).fit(X, y, offset=offset)
    assert_allclose(model.deviance_path_, np.moveaxis(peer.deviance_path_, 0, -1), rtol=1e-4)
    assert (model.alpha_, model.l1_ratio_) == (peer.alpha_, peer.l1_ratio_)
    assert_allclose(model.coef_, peer.coef_, atol=1e-4)


@pytest.mark.parametrize("power", [0, 1, 2])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_the_default_grid_spans_the_penalties_that_matter_at_any_scale(power, l1_ratio):
    X, y, weight, offset = make_amounts(power or 1)
    X, y, family = X * np.geomspace(0.01, 100, 12), 1000 * y, {"power": power, "tol": 1e-10}
    model = TweedieRegressorCV(alphas=3, l1_ratio=l1_ratio, cv=2, **family)
    first, _, last = model.fit(X, y, weight, offset=offset).alphas_

    def fitted(alpha):
        return TweedieRegressor(alpha=alpha, l1_ratio=l1_ratio, **family).fit(X, y, weight, offset)

    free = fitted(0)
    errors = free.coef_table(X, y, weight, offset, weight_type="frequency").se[1:]
    assert (np.abs(fitted(last).coef_ - free.coef_) < 0.5 * errors).all()
    if l1_ratio:
        assert not fitted(1.001 * first).coef_.any()
        assert fitted(0.99 * first).coef_.any()
    else:
        assert (X @ fitted(first).coef_).std() < 0.15 * (X @ free.coef_).std()


def test_the_folds_share_each_solve_and_workers_give_the_same_bits(client, monkeypatch):
    X, y, weight, offset, groups = (da.from_array(a, 40) for a in (*make_amounts(1), GROUPS))
    model, outputs, solve = TweedieRegressorCV(power=1, alphas=4, cv=3), [], Trainer.solve

    def counted(self, problem, *arguments):
        outputs.append(problem.n_outputs)
        return solve(self, problem, *arguments)

    monkeypatch.setattr(Trainer, "solve", counted)
    path = model.fit(X, y, weight, offset=offset, groups=groups).deviance_path_
    assert outputs == [3, 3, 3, 3, 1]
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(model.fit(X, y, weight, groups, offset).deviance_path_, path)


def test_a_fold_without_any_event_is_refused():
    X, y = np.arange(12.0)[:, None], np.repeat([2.0, 0, 0], 4)
    with pytest.raises(ValueError, match="Fold 1 has no training rows with y above 0"):
        TweedieRegressorCV(power=1, cv=3).fit(X, y)
