"""RidgeCV, LogisticRegressionCV and LinearRegression against scikit-learn's."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import get_scorer, log_loss, mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit

from daskml_cocoa import LinearRegression, LogisticRegressionCV, PoissonRegressor, Ridge, RidgeCV
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.auto import choose
from daskml_cocoa.linear.objectives import elastic_net
from daskml_cocoa.linear.objectives.tweedie import Poisson
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.choice import path_fitter
from daskml_cocoa.linear.selection.folds import make_folds
from daskml_cocoa.linear.selection.scorers import by_loss
from daskml_cocoa.linear.selection.search import Search
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import drive
from daskml_cocoa.solvers import CoCoA
from tests.data.several_blocks import several_blocks
from tests.linear.reference import make_amounts, make_data
from tests.linear.solvers.rough import rough_hessians
from tests.thresholds import checkpoint_every_round

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ALPHAS, CS = [3.0, 0.1, 300.0, 30.0], [0.3, 0.08, 3.0]


def theirs(name, parameters, *data):
    # Our default shapes were scikit-learn's until 1.10, which always has an axis for the ratios.
    legacy = name == "LogisticRegressionCV" and "use_legacy_attributes" not in parameters
    shapes = {"use_legacy_attributes": True} if legacy else {}
    with warnings.catch_warnings(action="ignore"):
        model = getattr(linear_model, name)(**parameters, **shapes).fit(*data)
    if legacy and "l1_ratios" not in parameters and model.n_iter_.ndim == 4:
        model.n_iter_ = model.n_iter_.squeeze(3)
        for by_class in (model.scores_, model.coefs_paths_):
            by_class.update({label: each.squeeze(2) for label, each in by_class.items()})
    return model


def assert_same(ours, expected, names, atol=1e-8):
    for name in names.split():
        mine, other = getattr(ours, name), getattr(expected, name)
        if isinstance(other, dict):
            assert list(mine) == list(other)
            mine, other = list(mine.values()), list(other.values())
        assert np.shape(mine) == np.shape(other), name
        assert_allclose(mine, other, atol=atol, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(150, 12), (30, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {}),
        ("real", {"fit_intercept": False, "scoring": "neg_mean_absolute_error"}),
        ("targets", {"alpha_per_target": True}),
        ("targets", {"scoring": "r2"}),
    ],
)
def test_leave_one_out_is_scikit_learns(kind, parameters, shape, layout):
    X, y, weight = make_data(kind, *shape)
    parameters = {"alphas": ALPHAS, "store_cv_results": True} | parameters
    with several_blocks():
        ours = RidgeCV(**parameters).fit(layout(X), y, weight + 0.5)
    expected = theirs("RidgeCV", parameters, X, y, weight + 0.5)
    assert_same(ours, expected, "alpha_ best_score_ cv_results_ coef_ intercept_")


@pytest.mark.parametrize("shape", [(25, 6), (14, 30)], ids=["tall", "wide"])
def test_leave_one_out_with_factors_is_a_fit_without_each_row(shape, backend):
    X, y, weight = make_data("real", *shape)
    X, factors = X + 1e4, np.r_[0, 0.2, 5, np.ones(shape[1] - 3)]
    model = RidgeCV([2.0, 0.5], scoring="r2", store_cv_results=True, penalty_factor=factors)
    model.fit(da.from_array(X, (10, 4)), y, weight)
    for row in (0, 1, 2, weight.argmin()):
        without = Ridge(0.5, penalty_factor=factors).fit(X, y, weight * (np.arange(len(y)) != row))
        assert model.cv_results_[row, 1] == pytest.approx(without.predict(X[[row]])[0], abs=1e-6)


@pytest.mark.grid
@pytest.mark.parametrize(
    "solver", ["gram", "newton", "quasi_newton", CoCoA("primal", 2), CoCoA("dual", 2)], ids=str
)
@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {"cv": 3}),
        ("targets", {"cv": ShuffleSplit(9, random_state=0), "fit_intercept": False}),
        ("real", {"cv": 2, "scoring": "neg_median_absolute_error"}),
    ],
)
def test_ridge_on_folds_is_scikit_learns(kind, parameters, solver):
    X, y, weight = make_data(kind)
    parameters = {"alphas": ALPHAS[::3]} | parameters
    ours = RidgeCV(**parameters, solver=solver, tol=1e-11).fit(X, y, weight)
    expected = theirs("RidgeCV", parameters, X, y, weight)
    assert_same(ours, expected, "alpha_ best_score_ coef_ intercept_", 1e-4)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("kind", "parameters", "solver"),
    [
        ("binary", {}, "auto"),
        ("binary", {"scoring": "roc_auc", "class_weight": "balanced", "refit": False}, "newton"),
        ("binary", {"scoring": "neg_log_loss", "l1_ratios": [0, 0.5]}, CoCoA("dual", 2)),
        ("binary", {"l1_ratios": [1.0], "use_legacy_attributes": False}, "working_set"),
        ("binary", {"l1_ratios": [0, 1.0], "fit_intercept": False}, CoCoA("primal", 2)),
        # From 1.10, scikit-learn weighs the test rows by class too, which leaves an AUC as it is.
        (
            "binary",
            {"scoring": "roc_auc", "l1_ratios": [0, 0.5], "class_weight": {"a": 2}},
            "quasi_newton",
        ),
        ("classes", {"scoring": "neg_log_loss"}, "auto"),
        ("classes", {"l1_ratios": [0.5, 0], "use_legacy_attributes": False}, "auto"),
    ],
)
def test_logistic_on_folds_is_scikit_learns(kind, parameters, solver):
    X, y, weight = make_data(kind)
    y, parameters = np.array(list("abc"))[y], {"Cs": CS, "cv": 3, "tol": 1e-10} | parameters
    parameters.setdefault("scoring", "accuracy")
    ours = LogisticRegressionCV(**parameters, solver=solver).fit(X, y, weight)
    serial = {"solver": "saga" if "l1_ratios" in parameters else "newton-cg", "max_iter": 10**5}
    expected = theirs("LogisticRegressionCV", parameters | serial, X, y, weight)
    assert_same(ours, expected, "Cs_ C_ scores_ coefs_paths_ coef_ intercept_", 2e-4)
    assert ours.n_iter_.shape == expected.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(expected.score(X, y), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "parameters"),
    [
        ("binary", "f1", {"solver": "newton", "class_weight": {0: 3}}),
        ("binary", "average_precision", {"l1_ratios": [1.0], "solver": "working_set"}),
        ("classes", "roc_auc_ovo", {}),
        ("targets", "explained_variance", {}),
        ("real", "d2_absolute_error_score", {"solver": CoCoA("primal", 2)}),
    ],
)
def test_the_workers_score_folds_as_a_callable_would(kind, name, parameters, backend, monkeypatch):
    X, y, _ = make_data(kind)
    X, folds = da.from_array(X, (40, -1)), ShuffleSplit(2, test_size=0.4, random_state=0)

    def scores(scoring):
        if kind in ("real", "targets"):
            return RidgeCV([3.0], cv=folds, scoring=scoring, **parameters).fit(X, y).best_score_
        model = LogisticRegressionCV(Cs=[0.3], cv=folds, scoring=scoring, **parameters).fit(X, y)
        return [*model.scores_[1].flat, model.score(X, y)]

    with several_blocks():
        expected = scores(get_scorer(name))
        monkeypatch.delattr("daskml_cocoa.estimators.linear.cv.scoring.by_judge")
        assert_allclose(scores(name), expected, rtol=1e-9)


def test_a_search_takes_the_names_that_evaluate_does():
    X, y, _ = make_data("real")
    model = RidgeCV([3.0], scoring="neg_mean_pinball_loss@0.5", cv=3).fit(X, y)
    whole = theirs("RidgeCV", {"alphas": [3], "cv": 3, "scoring": "neg_mean_absolute_error"}, X, y)
    assert model.best_score_ == pytest.approx(whole.best_score_ / 2)
    with pytest.raises(ValueError, match=r"'r22' is unknown\. Did you mean 'r2'"):
        RidgeCV(scoring="r22").fit(X, y)


def test_the_folds_of_two_classes_share_one_solve(backend, monkeypatch):
    X, y, _ = make_data("binary")
    parameters = {"Cs": CS, "cv": GroupKFold(4), "scoring": "neg_log_loss", "tol": 1e-8}
    groups, outputs, solve = np.arange(150) // 7, [], Trainer.solve
    splits = {"cv": list(GroupKFold(4).split(X, y, groups))}
    expected = theirs("LogisticRegressionCV", parameters | splits, X, y)

    def counted(trainer, problem, *args):
        outputs.append(problem.n_outputs)
        return solve(trainer, problem, *args)

    monkeypatch.setattr(Trainer, "solve", counted)
    with several_blocks():
        ours = LogisticRegressionCV(**parameters).fit(da.from_array(X, (40, -1)), y, groups=groups)
    assert outputs == [4, 4, 4, 1]
    assert_same(ours, expected, "scores_", 2e-4)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_reused_hessians_serve_groups_of_folds_of_any_size(layout, monkeypatch):
    X, y, _ = make_data("binary", n=400)
    parameters = {"Cs": CS[:2], "cv": 19, "scoring": "neg_log_loss", "tol": 1e-10}
    expected = LogisticRegressionCV(**parameters).fit(X, y)
    rough_hessians(monkeypatch)
    ours = LogisticRegressionCV(**parameters, solver="newton").fit(layout(X), y)
    assert_same(ours, expected, "scores_ coef_", 2e-4)


def test_a_search_resumes_after_the_points_that_it_finished(tmp_path, monkeypatch):
    X, y, _ = make_data("binary")
    checkpoint_every_round(monkeypatch)
    expected, calls, solve = LogisticRegressionCV(Cs=CS, cv=2).fit(X, y), [], Trainer.solve

    def interrupted(*args):
        calls.append(None)
        if len(calls) == 3:
            raise InterruptedError
        return solve(*args)

    monkeypatch.setattr(Trainer, "solve", interrupted)
    model = LogisticRegressionCV(Cs=CS, cv=2, checkpoint_dir=tmp_path)
    with pytest.raises(InterruptedError):
        model.fit(X, y)
    assert_same(model.fit(X, y), expected, "scores_ coefs_paths_ coef_", 0)
    assert len(calls) == 5  # and then the last point, and the fit on all the rows


@pytest.mark.parametrize("parameters", [{}, {"fit_intercept": False}, {"positive": True}])
@pytest.mark.parametrize(("kind", "shape"), [("real", (150, 12)), ("targets", (40, 9))])
def test_linear_regression_is_scikit_learns(kind, shape, parameters):
    data = make_data(kind, *shape)
    expected = theirs("LinearRegression", parameters, *data)
    assert_same(LinearRegression(**parameters).fit(*data), expected, "coef_ intercept_")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (RidgeCV([1, 0]), {}, "above 0"),
        (RidgeCV(cv=3, store_cv_results=True), {}, "needs leave-one-out"),
        (RidgeCV(), {"groups": np.arange(150)}, "would ignore groups"),
        (LogisticRegressionCV(Cs=[1, -1]), {}, "Cs must be"),
        (LogisticRegressionCV(l1_ratios=[2]), {}, "l1_ratios must be"),
        (LogisticRegressionCV(cv=KFold(2)), {}, "Fold 2 has no training rows of the class 1"),
    ],
)
def test_bad_settings_are_named(model, options, message):
    X, y, _ = make_data("binary")
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.sort(y), **options)


def test_log_loss_chooses_by_default_where_accuracy_would_choose_the_empty_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = 0.6 * X[:, 0] + rng.logistic(size=1500) > 3
    parameters = {"Cs": [1e-4, 0.1], "tol": 1e-9, "use_legacy_attributes": False}
    ours = LogisticRegressionCV(**parameters).fit(X, y)
    expected = theirs("LogisticRegressionCV", parameters | {"scoring": "neg_log_loss"}, X, y)
    assert_same(ours, expected, "C_ scores_ coef_", 1e-4)
    assert ours.C_ == 0.1 != LogisticRegressionCV(**parameters, scoring="accuracy").fit(X, y).C_
    assert ours.score(X, y) == np.mean(ours.predict(X) == y)


def test_the_default_score_takes_folds_that_lack_a_class_and_counts_class_weights():
    X, y, _ = make_data("classes")
    y[:3], weights = 3, {0: 2.0, 1: 1.0, 2: 1.0, 3: 5.0}
    folds = [(np.arange(1, 100), np.arange(100, 150)), (np.arange(2, 100), np.r_[0, 100:150])]
    parameters = {"Cs": [0.1], "cv": folds, "tol": 1e-9, "use_legacy_attributes": False}
    scores = LogisticRegressionCV(**parameters, class_weight=weights).fit(X, y).scores_
    for score, (train, test) in zip(scores.flat, folds, strict=True):
        model = linear_model.LogisticRegression(C=0.1, tol=1e-9, class_weight=weights)
        chances = model.fit(X[train], y[train]).predict_proba(X[test])
        weight = [weights[label] for label in y[test]]
        expected = log_loss(y[test], chances, sample_weight=weight, labels=range(4))
        assert -score == pytest.approx(expected, rel=1e-4)


def test_folds_of_a_mean_deviance_with_an_offset_can_share_their_passes():
    X, y, weight, offset = make_amounts(1)
    splits, alphas = list(KFold(4).split(X)), [0.3, 0.01]
    path = [Problem(Poisson(), (elastic_net(alpha, 0, False),), 1.0) for alpha in alphas]
    with Dataset(X, y, weight, extra={"offset": offset}) as data:
        plan = choose("newton", path[0], Shape.of(data))
        with Trainer(data, path[0], plan, tol=1e-10, max_iter=100, seed=0) as trainer:
            folds = make_folds(splits, data)
            fitter = path_fitter(trainer, path[0], None, folds, averaged=True, together=True)
            scores = drive(Search(fitter, by_loss(fitter), [path])).scores[0]
    assert fitter.at_once == 4
    for alpha, own in zip(alphas, scores, strict=True):
        for score, (a, b) in zip(own, splits, strict=True):
            model = PoissonRegressor(alpha=alpha, tol=1e-10).fit(X[a], y[a], weight[a], offset[a])
            means = model.predict(X[b], offset[b])
            expected = mean_poisson_deviance(y[b], means, sample_weight=weight[b])
            assert -2 * score == pytest.approx(expected, rel=1e-5)


def test_groups_stay_with_their_rows_after_a_shuffle(client):
    X, y, _ = make_data("real", p=2)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, group=np.arange(150) // 10)
    lazy = dd.from_pandas(table.assign(key=np.arange(150) % 11), 4).shuffle("key")
    expected, ours = (
        RidgeCV(cv=GroupKFold(3)).fit(each[["x0", "x1"]], each.y, groups=each.group)
        for each in (table, lazy)
    )
    assert ours.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize("solver", ["gram", "newton"])
def test_r2_on_folds_of_one_row_is_refused(solver):
    X, y, _ = make_data("real", 12, 2)
    with pytest.raises(ValueError, match="R² is not defined"):
        RidgeCV(cv=LeaveOneOut(), solver=solver).fit(X, y)
    assert RidgeCV(cv=3, solver=solver).fit(X, 0 * y + 0.1).predict(X) == pytest.approx(0.1)


def test_a_fold_whose_columns_are_nearly_collinear_trains_on_its_own_rows():
    rng = np.random.default_rng(0)
    X, hidden = rng.standard_normal((300, 3)), rng.standard_normal(300)
    twin = X[:, 0] + 1e-7 * hidden + (np.arange(300) >= 280)  # only the last fold sees no gap
    X, y = np.column_stack([X, twin]), X[:, 1] + hidden + 0.1 * rng.standard_normal(300)
    errors = [
        np.mean((linear_model.Ridge(1e-12, solver="svd").fit(X[a], y[a]).predict(X[b]) - y[b]) ** 2)
        for a, b in KFold(3).split(X)
    ]
    model = RidgeCV([1e-12], cv=3, scoring="neg_mean_squared_error").fit(X, y)
    assert -model.best_score_ == pytest.approx(np.mean(errors), rel=0.05)
