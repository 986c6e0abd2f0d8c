import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import config_context, linear_model
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline

from daskml_cocoa import ElasticNet, ElasticNetCV, Lasso, LassoCV
from daskml_cocoa.solvers import CoCoA
from tests.linear.reference import make_data

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X, y, WEIGHT = make_data("real", n=103)
GROUPS = np.arange(103) % 7
TIGHT = {"tol": 1e-11, "max_iter": 100_000}
THOROUGH = pytest.mark.thorough  # test_one_form_of_cocoa_serves_a_whole_grid is its twin
SOLVERS = ["gram", "newton", "working_set", pytest.param(CoCoA("primal", 2), marks=THOROUGH)]


def check_same(model, expected):
    for name in ("alphas_", "alpha_", "mse_path_", "coef_", "intercept_"):
        assert np.shape(getattr(model, name)) == np.shape(getattr(expected, name))
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("settings", [{}, {"fit_intercept": False}, {"positive": True}], ids=str)
def test_lasso_cv_is_scikit_learns(settings, solver, layout):
    settings = {"alphas": 6, "cv": 3, **TIGHT, **settings}
    model = LassoCV(solver=solver, **settings).fit(layout(X), y, WEIGHT)
    check_same(model, linear_model.LassoCV(**settings).fit(X, y, WEIGHT))
    assert model.coef_path_.shape == (6, 12)
    assert model.dual_gap_ <= 1e-11 * model.history_["primal"][-1]


@pytest.mark.parametrize("solver", ["gram", pytest.param(CoCoA("dual", 2), marks=THOROUGH)])
@pytest.mark.parametrize("alphas", [4, [0.01, 0.3, 0.05]], ids=str)
def test_elastic_net_cv_is_scikit_learns(alphas, solver):
    settings = {"alphas": alphas, "l1_ratio": [0.2, 0.8], "cv": 3, "eps": 0.02, **TIGHT}
    model = ElasticNetCV(solver=solver, **settings).fit(X, y)
    expected = linear_model.ElasticNetCV(**settings).fit(X, y)
    check_same(model, expected)
    assert model.l1_ratio_ == expected.l1_ratio_


@pytest.mark.parametrize("solver", ["gram", "working_set"])
@pytest.mark.parametrize(
    "cv",
    [
        KFold(4, shuffle=True, random_state=0),
        ShuffleSplit(3, test_size=0.3, train_size=0.5, random_state=0),
        TimeSeriesSplit(3),
        [(np.arange(80) // 2, np.arange(60, 103)), (np.arange(30, 103), np.arange(30))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(cv, solver):
    model = LassoCV(alphas=5, cv=cv, solver=solver, **TIGHT).fit(X, y)
    check_same(model, linear_model.LassoCV(alphas=5, cv=cv, **TIGHT).fit(X, y))


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize(
    "settings", [{"l1_ratio": [0.5, 1]}, {"l1_ratio": [0, 0.5]}, {"alphas": [0.1, 0]}], ids=str
)
def test_one_form_of_cocoa_serves_a_whole_grid(settings):
    settings = {"alphas": [0.1], "cv": 2, **settings}
    model = ElasticNetCV(solver="cocoa", tol=1e-8, **settings).fit(X, y + 1e6)
    expected = ElasticNetCV(solver="gram", **settings).fit(X, y + 1e6)
    np.testing.assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-3)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3)


def test_a_path_takes_scikit_learns_arguments_and_ignores_none(capsys, tmp_path):
    alphas, *_ = Lasso.path(X, y, l1_ratio=1.0, n_alphas=4, check_input=False, verbose=True)
    assert len(alphas) == 4
    assert "alpha=" in capsys.readouterr().err
    with pytest.raises(ValueError, match="keeps no checkpoints"):
        Lasso.path(X, y, checkpoint_dir=tmp_path)


def test_groups_on_a_cluster(client):
    groups = np.arange(103) % 7
    splits = list(GroupKFold(3).split(X, y, groups))
    lazy = [da.from_array(part, 40) for part in (X, y, WEIGHT, groups)]
    model = LassoCV(alphas=5, cv=GroupKFold(3)).fit(*lazy)
    check_same(model, linear_model.LassoCV(alphas=5, cv=splits, **TIGHT).fit(X, y, WEIGHT))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "cv",
    [KFold(3, shuffle=True), TimeSeriesSplit(), list(KFold(2).split(X))],
    ids=lambda cv: type(cv).__name__,
)
def test_groups_that_the_folds_would_ignore_are_refused(cv, routing):
    refusal = pytest.raises(ValueError, match=r"groups were given.*GroupKFold")
    with config_context(enable_metadata_routing=routing), refusal:
        LassoCV(cv=cv).fit(X, y, groups=GROUPS)


def test_a_number_of_folds_keeps_groups_together():
    expected = linear_model.LassoCV(alphas=5, cv=list(GroupKFold(3).split(X, y, GROUPS)), tol=1e-9)
    model = LassoCV(alphas=5, cv=3, tol=1e-9).fit(X, y, groups=GROUPS)
    assert_allclose(model.mse_path_, expected.fit(X, y).mse_path_, rtol=1e-4)


class OwnSplitter:
    def split(self, X, y, groups):
        return GroupKFold(3).split(X, y, groups)

    def get_n_splits(self, *_):
        return 3


def test_groups_suit_splits_made_from_them_and_a_splitter_that_declares_nothing():
    splits = list(GroupKFold(3).split(X, y, GROUPS))
    expected = linear_model.LassoCV(alphas=5, cv=splits, **TIGHT).fit(X, y)
    for cv in (splits, iter(splits), OwnSplitter()):
        check_same(LassoCV(alphas=5, cv=cv).fit(X, y, groups=GROUPS), expected)
    with pytest.raises(ValueError, match="groups has 102 rows, but X has 103"):
        LassoCV(cv=splits).fit(X, y, groups=GROUPS[1:])


@config_context(enable_metadata_routing=True)
@pytest.mark.parametrize("name", ["groups", "sites"])
def test_routing_takes_lazy_groups_through_a_pipeline(name):
    cv = GroupKFold(3) if name == "groups" else GroupKFold(3).set_split_request(groups=name)
    labels = pd.Series(GROUPS).astype(str)
    expected = linear_model.LassoCV(alphas=5, cv=cv, **TIGHT).fit(X, y, **{name: labels})
    for groups in (GROUPS, da.from_array(GROUPS, 30), dd.from_pandas(labels, 3)):
        pipeline = make_pipeline(LassoCV(alphas=5, cv=cv))
        check_same(pipeline.fit(da.from_array(X, 40), y, **{name: groups})[-1], expected)
    asked = LassoCV(alphas=5, cv=OwnSplitter()).set_fit_request(groups=name)
    check_same(make_pipeline(asked).fit(X, y, **{name: GROUPS})[-1], expected)


@config_context(enable_metadata_routing=True)
@pytest.mark.parametrize("inner", [GroupKFold(3), 3], ids=lambda cv: type(cv).__name__)
def test_nested_cross_validation_routes_groups_as_scikit_learn_does(inner):
    def fits(kind, groups):
        model = make_pipeline(kind(alphas=5, cv=inner, **TIGHT))
        options = {"cv": GroupKFold(2), "params": {"groups": groups}, "return_estimator": True}
        return [fit[-1] for fit in cross_validate(model, X, y, **options)["estimator"]]

    expected = fits(linear_model.ElasticNetCV, GROUPS)
    for groups in (GROUPS, da.from_array(GROUPS, 30)):
        for pair in zip(fits(ElasticNetCV, groups), expected, strict=True):
            check_same(*pair)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_path_returns_its_intercepts_last(solver):
    options = {"alphas": 3, "solver": solver, "return_intercept": True, **TIGHT}
    alphas, _, _, _, intercepts = Lasso.path(
        X + 2, y, sample_weight=WEIGHT, fit_intercept=True, return_n_iter=True, **options
    )
    fits = [linear_model.Lasso(alpha, **TIGHT).fit(X + 2, y, WEIGHT) for alpha in alphas]
    np.testing.assert_allclose(intercepts, [fit.intercept_ for fit in fits], atol=1e-4)
    assert ElasticNet.path(X, y, **options)[3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_paths_are_scikit_learns(solver):
    for ours, theirs in ((Lasso, linear_model.lasso_path), (ElasticNet, linear_model.enet_path)):
        alphas, coefs, gaps = ours.path(X, y, alphas=7, solver=solver, **TIGHT)
        expected = theirs(X, y, alphas=7, **TIGHT)
        np.testing.assert_allclose(alphas, expected[0])
        np.testing.assert_allclose(coefs, expected[1], atol=1e-4)
        assert gaps.max() < 1e-9


def test_each_point_on_a_path_starts_from_the_last():
    alphas, _, _, rounds = Lasso.path(X, y, alphas=30, solver=CoCoA(n_blocks=2), return_n_iter=True)
    cold = [
        Lasso(a, fit_intercept=False, solver=CoCoA(n_blocks=2)).fit(X, y).n_iter_ for a in alphas
    ]
    assert sum(rounds) < sum(cold)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ElasticNetCV(l1_ratio=0), "cannot be derived for l1_ratio=0"),
        (ElasticNetCV(l1_ratio=[0.5, 2]), r"must be in \[0, 1\]"),
        (LassoCV(alphas=[0.1, -1]), "zero or above"),
        (LassoCV(cv=200), "cv=200 asks for more folds than there are rows"),
        (LassoCV(cv=[]), "no splits"),
    ],
)
def test_bad_settings_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
