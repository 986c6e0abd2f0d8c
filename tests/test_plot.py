"""Each picture draws the model's own numbers."""

from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import sem
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import (
    CalibratedClassifier,
    GBDTClassifier,
    Lasso,
    LassoCV,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
    TableEncoder,
    load_model,
    plot,
)
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import COLUMNS, LINEAR, clean_fit, make, table


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bars(ax):
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    return dict(zip(names, [bar.get_width() for bar in ax.patches], strict=True))


def assert_bars(model, expected, rtol=1e-6, **options):
    drawn = bars(plot.feature_importance(model, **options))
    order = np.argsort(-np.abs(expected))[: np.count_nonzero(expected)]
    assert list(drawn) == [f"x{column}" for column in order]
    assert_allclose(list(drawn.values()), expected[order], rtol=rtol)


def test_convergence_compares_fits_on_one_pair_of_axes():
    model = make("Lasso", solver="cocoa", tol=1e-6).fit(*table("Lasso"))
    ax = plot.convergence(model, x="seconds")
    assert plot.convergence(clean_fit("Ridge"), x="seconds", label="exact", ax=ax) is ax
    assert legend(ax) == ["cocoa", "exact"]
    seconds, gap = ax.lines[0].get_data()
    assert_array_equal(seconds, model.history_["seconds"])
    assert_allclose(gap[0], 1 - model.history_["dual"][0] / model.history_["primal"][0])
    assert gap[-1] <= 1e-6


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 6}),
        ("LassoCV", {"alphas": 6, "cv": [(np.arange(45), np.arange(45, 60))]}),
        ("ElasticNetCV", {"alphas": 6, "l1_ratio": [0.1, 0.9]}),
        ("ElasticNetCV", {"alphas": [1, 0.1, 0.01], "l1_ratio": [0.1, 0.9]}),
        ("RidgeCV", {"alphas": [1, 100, 0.1], "cv": None}),
        ("RidgeCV", {"alphas": [1, 100, 0], "cv": 3, "scoring": "neg_mean_absolute_error"}),
        ("TweedieRegressorCV", {"alphas": 4, "l1_ratio": [0.1, 0.9]}),
    ],
)
def test_the_path_names_the_largest_and_marks_the_least_error(name, options):
    X, y = table(name)
    model = make(name, **options).fit(pd.DataFrame(X, columns=COLUMNS), y)
    ax = plot.regularization_path(model, top=2)
    assert sorted(legend(ax)[:2]) == ["a", "b"]
    alphas, errors = ax.figure.axes[1].lines[0].get_data()
    assert alphas[errors.argmin()] == model.alpha_
    (first,) = (line for line in ax.lines if line.get_label() == "a")
    assert first.get_ydata()[errors.argmin()] == pytest.approx(model.coef_[0], abs=0.1)


def error_band(ax):
    """The grid, the line's heights, and half of the band's width."""
    grid, means = ax.figure.axes[-1].lines[0].get_data()
    corners = pd.DataFrame(ax.figure.axes[-1].collections[0].get_paths()[0].vertices)
    return grid, means, corners.groupby(0)[1].agg(np.ptp).to_numpy() / 2


def assert_path(model, peer, X, y, scoring):
    """Against scikit-learn's fits on the same three folds."""
    ax = plot.regularization_path(model.fit(X, y))
    (line,) = (line for line in ax.lines if line.get_label() == "x1")
    for value, mean, error, height in zip(*error_band(ax), line.get_ydata(), strict=True):
        found = cross_validate(peer(value), X, y, cv=3, scoring=scoring, return_estimator=True)
        coef = np.mean([np.atleast_2d(each.coef_)[:, 1] for each in found["estimator"]], axis=0)
        expected = -found["test_score"].mean(), sem(found["test_score"])
        assert_allclose([mean, error], expected, rtol=2e-3)
        assert_allclose(height, coef[0] if len(coef) == 1 else np.abs(coef).sum(), atol=2e-3)


def test_the_band_is_the_standard_error_of_the_folds():
    data, scoring = table("Lasso"), "neg_mean_squared_error"
    assert_path(LassoCV(alphas=[1, 0.1], cv=3, tol=1e-9), linear_model.Lasso, *data, scoring)
    assert_path(RidgeCV([9, 1, 30], cv=3, scoring=scoring), linear_model.Ridge, *data, scoring)


@pytest.mark.parametrize(("n_classes", "legacy"), [(2, True), (3, True), (3, False)])
def test_a_logistic_path_in_either_layout(n_classes, legacy):
    X, y = table("Lasso")
    options = {"cv": 3, "tol": 1e-9, "use_legacy_attributes": legacy}
    model = LogisticRegressionCV(Cs=[0.5, 0.2], l1_ratios=[1, 0], **options)

    def peer(C):
        ratio = np.ravel(model.l1_ratio_)[0]
        options = {"solver": "saga", "tol": 1e-7, "max_iter": 9999, "random_state": 0}
        if linear_model.LogisticRegression().get_params().get("penalty") == "l2":  # before 1.8
            options["penalty"] = "elasticnet"
        return linear_model.LogisticRegression(C=C, l1_ratio=ratio, **options)

    assert_path(model, peer, X, pd.qcut(y, n_classes, labels=False), "neg_log_loss")


@pytest.mark.parametrize(("n_rows", "n_targets"), [(60, 1), (60, 2), (4, 1)])
def test_the_band_of_leave_one_out_is_that_of_the_rows(n_rows, n_targets, tmp_path):
    X, y = (each[:n_rows] for each in table("Ridge"))
    y, weight, alphas = np.c_[y, X[:, 3]][:, :n_targets], 1 + np.arange(n_rows) % 3, [0.1, 1, 50]
    RidgeCV(alphas).fit(da.from_array(X, (25, 5)), y, weight).save_model(tmp_path / "model")
    ax = plot.regularization_path(load_model(tmp_path / "model"))
    by_row = linear_model.RidgeCV(alphas, store_cv_results=True).fit(X, y, weight).cv_results_
    by_row = by_row.reshape(n_rows, n_targets, 3).mean(axis=1)
    assert_allclose(error_band(ax), [alphas, by_row.mean(axis=0), sem(by_row)], rtol=1e-6)
    drawn = [line.get_ydata() for line in ax.lines if line.get_label() == "x0"]
    coefs = [linear_model.Ridge(alpha).fit(X, y, weight).coef_.flat[0] for alpha in alphas]
    assert_allclose(drawn, [coefs] * ((n_rows, n_targets) == (60, 1)))


def test_a_pipeline_lends_its_names_which_stay_text():
    X, y = table("Lasso")
    X = pd.DataFrame({"$x^$": X[:, 0], "_plan": np.where(X[:, 1] > 0, "$5 to $9", "free")})
    model = make_pipeline(TableEncoder(drop="first"), LassoCV(alphas=3)).fit(X, y)
    names = [name.replace("$", r"\$") for name in model[0].get_feature_names_out()]
    assert sorted(bars(plot.feature_importance(model))) == names
    assert sorted(legend(plot.regularization_path(model))[:2]) == names
    assert legend(plot.convergence(model, label="$^$")) == [r"\$^\$"]


def test_importances_of_calibrated_trees_after_any_steps():
    X, y = table("GBDTClassifier")
    X = pd.DataFrame(X, columns=COLUMNS)
    model = make_pipeline(StandardScaler(), GBDTClassifier(n_estimators=2)).fit(X, y)
    drawn = bars(plot.feature_importance(CalibratedClassifier(model).fit(X, y)))
    expected = zip(COLUMNS, model[-1].feature_importances_, strict=True)
    assert drawn == {name: value for name, value in expected if value}


def test_learning_curves_show_each_set_and_the_best_round():
    X, y = table("GBDTClassifier")
    model = make("GBDTClassifier", eval_metric=["error", "logloss"], early_stopping_rounds=2)
    model.fit(X[:40], y[:40], eval_set=[(X[:40], y[:40]), (X[40:], y[40:])])
    ax = plot.learning_curves(model)
    assert legend(ax) == ["validation_0", "validation_1", f"best: {model.best_iteration_}"]
    assert_array_equal(ax.lines[1].get_ydata(), model.evals_result_["validation_1"]["logloss"])
    assert plot.learning_curves(model, metric="error").get_ylabel() == "error"
    with pytest.raises(ValueError, match="one that the fit recorded"):
        plot.learning_curves(model, metric="auc")


@pytest.mark.parametrize("name", ["GBDTRegressor", *LINEAR])
def test_bars_fall_from_the_most_important_feature(name):
    model = clean_fit(name)
    if name in LINEAR:
        values = np.ravel(model.coef_) * table(name)[0].std(axis=0)
    else:
        values = model.feature_importances_
    order = np.argsort(-np.abs(values))[:2]
    ax = plot.feature_importance(model, top=2, feature_names=COLUMNS)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [COLUMNS[j] for j in order]
    assert_allclose([bar.get_width() for bar in ax.patches], values[order])


def test_several_classes_add_up_their_magnitudes_also_when_sparsified():
    X, _ = table("LinearSVC")
    model = make("LinearSVC").fit(X, np.arange(60) % 3)
    expected = np.sort(np.abs(model.coef_).sum(axis=0) * X.std(axis=0))[::-1]
    ax = plot.feature_importance(model.sparsify())
    assert_allclose([bar.get_width() for bar in ax.patches], expected)


def mixed_units(n_rows):
    """Columns whose effects fall as their coefficients rise. The second has none."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)) * (rng.random((n_rows, 4)) < 0.6)
    X[:, 0] += np.linspace(10, 13, n_rows)  # so that blocks differ in their means
    return X * [1e3, 0, 1, 0.1], X @ [4, 0, -2, 1]


@pytest.mark.grid
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", ["gram", "working_set", CoCoA("primal", 4)], ids=str)
def test_bars_use_the_weighted_deviations_of_any_blocks(solver, layout, backend):
    X, y = mixed_units(90)
    weight = np.arange(90) % 3 * (np.arange(90) >= 30)  # the first block has none
    lazy = da.from_array(X, (30, 4)).map_blocks(layout)
    model = Lasso(0.001, solver=solver).fit(lazy, y, weight)
    assert_bars(model, model.coef_ * np.repeat(X, weight, axis=0).std(axis=0))


@pytest.mark.parametrize("solver", ["gram", "working_set"])
def test_a_sample_of_dense_rows_is_not_misled_by_their_order_or_origin(solver):
    X, y = mixed_units(65_536)
    X[:, 0] += 1e9
    X[:, 1] = np.arange(len(X)) % 2
    model = Lasso(0.001, solver=solver).fit(X, y + 6 * X[:, 1])
    assert_bars(model, model.coef_ * X.std(axis=0), rtol=0.05)


def test_the_path_names_features_whatever_their_units():
    model = LassoCV(alphas=[0.01, 0.001]).fit(*mixed_units(90))
    assert legend(plot.regularization_path(model, top=2))[:2] == ["x0", "x2"]


def test_scales_survive_a_model_file(tmp_path):
    X, y = mixed_units(90)
    Ridge().fit(X, y).save_model(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert_bars(model, model.coef_ * X.std(axis=0))
    assert plot.feature_importance(model).get_xlabel().endswith("standard deviation")
    assert_bars(model, model.coef_, scaled=False)


def test_a_model_without_scales_shows_coefficients_and_says_so():
    old = load_model(Path(__file__).parent / "fixtures/v1/Lasso.cocoa")
    by_hand, edited = Lasso(), Lasso(0.001).fit(*mixed_units(90))
    by_hand.coef_ = edited.coef_ = np.array([1.0, -3.0, 0.0, 2.0])
    for model in (old, by_hand, edited):
        ax = plot.feature_importance(model, feature_names=range(model.coef_.size))
        assert ax.get_xlabel() == "Coefficient (not scaled)"
        assert bars(ax) == {str(j): value for j, value in enumerate(model.coef_) if value}


def test_an_empty_model_has_no_bars():
    assert not plot.feature_importance(make("Lasso", alpha=1e4).fit(*table("Lasso"))).patches


def test_the_wrong_kind_of_model_is_refused():
    with pytest.raises(NotFittedError):
        plot.convergence(make("Lasso"))
    with pytest.raises(ValueError, match="needs a LassoCV"):
        plot.regularization_path(clean_fit("Lasso"))
    with pytest.raises(ValueError, match="Fit with eval_set"):
        plot.learning_curves(clean_fit("GBDTRegressor"))
    with pytest.raises(ValueError, match="2 feature_names for 5"):
        plot.feature_importance(clean_fit("Lasso"), feature_names=["a", "b"])


def test_bytes_add_up_over_the_rounds():
    model = make("Lasso", solver="cocoa", tol=1e-6).fit(*table("Lasso"))
    model.history_["bytes"][:] = 10
    sent, _ = plot.convergence(model, x="bytes").lines[0].get_data()
    assert sent.tolist() == list(range(10, 10 * model.n_iter_ + 1, 10))
