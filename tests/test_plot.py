"""Each picture draws the model's own numbers."""

from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from daskml_cocoa import GBDTClassifier, Lasso, LassoCV, Ridge, load_model, plot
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


def test_contributions_are_dots_coloured_by_rank():
    X, y = table("GBDTRegressor", 200)
    df = pd.DataFrame(X, columns=COLUMNS).astype({"b": "category"})
    model = GBDTClassifier(n_estimators=5).fit(df, np.digitize(y, [0, 4]))
    ax = plot.contributions(model, dd.from_pandas(df, 3), output=2, top=2, max_rows=50)
    expected = pd.DataFrame(model.predict_contributions(df[::4])[:, 2, :-1], columns=COLUMNS)
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    assert names == list(expected.abs().mean().nlargest(2).index)
    dots = dict(zip(names, ax.collections, strict=True))
    for name in "ab":
        assert_array_equal(dots[name].get_offsets()[:, 0], expected[name])
    assert_allclose(dots["a"].get_array(), (df.a[::4].rank() - 0.5) / 50)
    assert dots["b"].get_array().mask.all()
    with pytest.raises(ValueError, match="Set output from 0 to 2"):
        plot.contributions(model, df)
