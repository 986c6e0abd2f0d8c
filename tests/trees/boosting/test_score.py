"""A regressor's score is the D² of its own objective."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.model_selection import GridSearchCV

from daskml_cocoa import GBDTRegressor
from tests.trees.helpers import table

X, y = table()
weight = np.random.default_rng(0).uniform(0, 2, len(y)) * (np.arange(len(y)) % 9 > 0)
claims = np.exp(y / 2) * (y > 0)


def d2(loss, y, predicted, sample_weight, constant):
    ours, baseline = (np.average(loss(y, p), weights=sample_weight) for p in (predicted, constant))
    return 1 - ours / baseline


def d2_proportion(y, predicted, sample_weight):
    def divergence(y, p):
        return special.rel_entr(y, p) + special.rel_entr(1 - y, 1 - p)

    return d2(divergence, y, predicted, sample_weight, np.average(y, weights=sample_weight))


def d2_huber(y, predicted, sample_weight):
    median = np.quantile(y, 0.5, weights=sample_weight, method="inverted_cdf")
    return d2(lambda y, p: special.pseudo_huber(2, y - p), y, predicted, sample_weight, median)


@pytest.mark.parametrize(
    ("options", "target", "expected"),
    [
        ({}, y, metrics.r2_score),
        ({"objective": "reg:absoluteerror"}, y, metrics.d2_absolute_error_score),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
            y,
            partial(metrics.d2_pinball_score, alpha=0.9),
        ),
        ({"objective": "reg:pseudohubererror", "huber_slope": 2}, y, d2_huber),
        (
            {"objective": "count:poisson"},
            claims.round(),
            partial(metrics.d2_tweedie_score, power=1),
        ),
        ({"objective": "reg:gamma"}, np.exp(y), partial(metrics.d2_tweedie_score, power=2)),
        (
            {"objective": "reg:tweedie", "tweedie_variance_power": 1.9},
            claims,
            partial(metrics.d2_tweedie_score, power=1.9),
        ),
        ({"objective": "reg:logistic"}, y.clip(0, 1), d2_proportion),
    ],
)
def test_it_equals_the_definition(options, target, expected):
    margin = np.linspace(-0.2, 0.2, len(y))
    model = GBDTRegressor(n_estimators=5, **options).fit(X, target, base_margin=margin)
    exposes = options.get("objective") in ("count:poisson", "reg:gamma", "reg:tweedie")
    for rows, w in ((X, None), (da.from_array(X, (400, -1)), weight)):
        for start in (margin, 0, 0.3)[exposes:]:
            predicted = model.predict(X, base_margin=start)
            found = model.score(rows, target, w, base_margin=start)
            assert found == pytest.approx(expected(target, predicted, sample_weight=w))


@pytest.mark.parametrize("objective", ["count:poisson", "reg:tweedie"])
def test_the_constant_gets_the_exposure_too(objective):
    exposure, power = np.linspace(0.1, 3, len(y)), 1 if objective == "count:poisson" else 1.5
    counts = (claims * exposure).round()
    model = GBDTRegressor(n_estimators=5, objective=objective)
    predicted = model.fit(X, counts, base_margin=np.log(exposure)).predict(X, base_margin=0)
    rates, weights = counts / exposure, exposure ** (2 - power)
    expected = metrics.d2_tweedie_score(rates, predicted, sample_weight=weights, power=power)
    assert model.score(X, counts, base_margin=np.log(exposure)) == pytest.approx(expected)


def test_several_quantiles_are_averaged(backend):
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.3, 0.7], n_estimators=5)
    pairs = zip(model.fit(X, y).predict(X).T, model.quantile_alpha, strict=True)
    each = [metrics.d2_pinball_score(y, p, sample_weight=weight, alpha=a) for p, a in pairs]
    for target in (y, y[:, None], np.column_stack([y, y])):
        found = model.score(da.from_array(X, (400, -1)), target, weight)
        assert found == pytest.approx(np.mean(each))
    with pytest.raises(ValueError, match="y has 3 targets, but the model has 2"):
        model.score(X, np.column_stack([y, y, y]))


def test_a_constant_target_scores_as_for_r2():
    model = GBDTRegressor(objective="reg:absoluteerror", n_estimators=1).fit(X, 0 * y + 3)
    assert [model.score(X, 0 * y + c) for c in (3, 4)] == [1, 0]


def test_a_search_chooses_a_good_model_of_a_high_quantile():
    noisy = y + np.random.default_rng(0).normal(size=len(y)) * np.exp(np.nan_to_num(X[:, 3]))
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=0.9, max_depth=2)
    search = GridSearchCV(model, {"n_estimators": [1, 40]}, cv=2).fit(X, noisy)
    assert search.best_params_ == {"n_estimators": 40}
