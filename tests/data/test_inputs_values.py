"""Awkward labels, weights and columns, on one block and on several."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import LinearRegression

from daskml_cocoa.data import Dataset
from tests.catalogue import (
    ALL,
    CLASSIFIERS,
    COLUMNS,
    GLMS,
    LINEAR,
    SETTINGS,
    SUPERVISED,
    TIGHT,
    TREES,
    assert_same,
    clean_fit,
    make,
    response,
    table,
)
from tests.data.several_blocks import MANY_ROUNDS, Fit, every_fit
from tests.linear.reference import objective, optimum

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

LABELS = {
    "strings": pd.Series(["no", "yes"]),
    "booleans": pd.Series([False, True]),
    "nullable booleans": pd.Series([False, True], dtype="boolean"),
    "categories": pd.Series(pd.Categorical(["a", "b"], categories=["unused", "b", "a"])),
    "intervals": pd.Series(pd.interval_range(0, 2)).astype("category"),
    "signs": pd.Series([-1, 1]),
    "three and seven": pd.Series([3.0, 7.0]),
}
NEED_A_PENALTY = ["working_set", "dual", "strads", "shotgun", "parameter_server"]


def lazy(X):
    return da.from_array(X, (25, -1)[: X.ndim])


@every_fit(CLASSIFIERS, cases=LABELS)
def test_predictions_are_in_the_labels_given(fit, case, backend):
    if (fit.name, case) == ("LabelSpreading", "signs"):
        pytest.skip("To LabelSpreading, -1 means that a row has no label.")
    X, y = table(fit.name)
    clean = fit(X, y) if fit.family == "graph" else clean_fit(fit.name)
    labels = LABELS[case]
    given = dd.from_pandas(labels[y].reset_index(drop=True), 2)
    model = fit(lazy(X), given)
    assert model.classes_.tolist() == labels.tolist()
    expected = labels[clean.predict(X)]
    assert model.predict(lazy(X)).compute().tolist() == expected.tolist()
    assert model.score(lazy(X), given) == pytest.approx(clean.score(X, y))


@every_fit(CLASSIFIERS)
def test_each_block_may_see_one_class_of_three(fit, backend):
    X, target = table("Ridge")
    X, y = X[np.argsort(target)], np.repeat(["c", "a", "b"], 20)
    model = fit(da.from_array(X, (20, -1)), da.from_array(y, 20))
    assert model.classes_.tolist() == ["a", "b", "c"]
    clean = fit(X, y) if fit.family == "graph" else make(fit.name).fit(X, y)
    assert_same(fit.name, response(model, X), response(clean, X))
    if fit.name != "LinearSVC":
        probabilities = model.predict_proba(lazy(X))
        assert probabilities.shape == (60, 3)
        assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)


@every_fit(without=["graph"])
def test_a_column_of_targets_is_read_as_scikit_learn_reads_it(fit, backend):
    X, y = table(fit.name)
    if fit.name in ("Lasso", "ElasticNet", "Ridge", "RidgeCV", "LinearRegression"):
        model = fit(lazy(X), lazy(y[:, None]))
    else:
        with pytest.warns(DataConversionWarning):
            model = fit(lazy(X), lazy(y[:, None]))
    assert_same(fit.name, response(model, X), response(clean_fit(fit.name), X))


@every_fit(SUPERVISED)
def test_whole_weights_repeat_and_drop_rows(fit, backend):
    X, y = table(fit.name)
    weight = np.random.default_rng(1).integers(0, 4, len(y))
    weight[:25] = 0  # a whole block
    folds = {}, {}
    if fit.name.endswith("CV"):
        odd = np.arange(len(y)) % 2 == 1
        folds = [
            {"cv": [(np.flatnonzero(side), np.flatnonzero(~side))]}
            for side in (odd, odd.repeat(weight))
        ]
    weighted = fit(lazy(X), lazy(y), da.from_array(weight, 7), **folds[0])
    repeated = make(fit.name, **folds[1]).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_same(fit.name, response(weighted, X), response(repeated, X))


@pytest.mark.parametrize("name", ALL)
def test_boolean_features_are_zeros_and_ones(name):
    X, y = table(name)
    flags = X > 3
    expected = response(make(name).fit(flags.astype(float), y), flags.astype(float))
    assert_same(name, response(make(name).fit(lazy(flags), y), flags), expected)


@every_fit(SUPERVISED, without=["gram", "newton"], slow=MANY_ROUNDS)
def test_sparse_input_is_never_made_dense(fit, backend):
    """As a dense matrix this would take 13 GB."""
    rng = np.random.default_rng(0)
    n_rows, n_features = 40_000, 40_000
    signal = rng.integers(2, size=n_rows)
    columns = np.c_[signal, rng.integers(2, n_features, n_rows)].ravel()
    X = sp.csr_array(
        (np.ones(2 * n_rows), columns, 2 * np.arange(n_rows + 1)), (n_rows, n_features)
    )
    blocks = da.from_array(X, (n_rows // 2, -1), asarray=False)
    least = int(fit.name in GLMS)  # their targets are positive
    model = fit(blocks, signal + least, **({} if fit.name in TREES else {"tol": 1e-2}))
    assert_array_equal(model.predict(blocks).compute() > least + 0.5, signal)


def test_float32_rows_are_used_where_they_are():
    X = np.ones((60, 5), np.float32)
    with Dataset(X, np.ones(60)) as data:
        (recipe,) = data.row_blocks().recipes
        assert np.shares_memory(recipe.build_here().X, X)


@every_fit(without=["graph"])
def test_constant_zero_and_duplicated_columns_are_harmless(fit, backend):
    X, y = table(fit.name)
    # A second copy of a column halves a squared penalty, unless each copy is scaled by √½.
    by_l1 = fit.name in ("Lasso", "LassoCV", *TREES)
    copy = X[:, :1] * (1 if by_l1 else np.sqrt(0.5))
    twins = X[:, :1] if fit.name.startswith("ElasticNet") else np.c_[copy, copy]
    # LinearSVC and LinearSVR penalise the intercept, which a constant column would cheapen.
    constant = np.full(60, 0.0 if fit.name.startswith("LinearSV") else 3.0)
    padded = np.c_[twins, X[:, 1:], np.zeros(60), constant]
    if fit.name == "LabelSpreading":
        padded = np.c_[X, X, np.zeros(60), constant]  # keeps every tie between distances
    model = fit(lazy(padded), y)
    assert_same(fit.name, response(model, padded), response(clean_fit(fit.name), X))


@every_fit([name for name in ALL if not name.startswith("LinearSV")], without=["graph"])
def test_features_far_from_zero_give_the_same_model(fit, backend):
    X, y = table(fit.name)
    model = fit(lazy(X + 1e6), y)
    assert_same(fit.name, response(model, X + 1e6), response(clean_fit(fit.name), X))


@pytest.mark.parametrize("spoil", [lambda X: X * np.logspace(-3, 6, 5), lambda X: X + 1e6])
@pytest.mark.parametrize("name", [name for name in LINEAR if not name.endswith("CV")])
def test_badly_scaled_features_reach_a_certified_optimum(name, spoil, backend):
    X, y = table(name)
    X = spoil(X)
    model = make(name, tol=1e-6, max_iter=1000).fit(lazy(X), y)
    settings = {k: v for k, v in SETTINGS[name].items() if k not in TIGHT}
    primal = {"dual": False} if name.startswith("LinearSV") else {}
    theirs = objective(optimum(name, settings | primal, X, y), X, y)
    assert objective(model, X, y) <= theirs * (1 + 2e-6)
    assert model.dual_gap_ <= 2e-6 * theirs or name == "LinearRegression"  # which has no gap


@every_fit(["Lasso", "ElasticNet", "Ridge"], cases=[0, 1e-12], without=NEED_A_PENALTY)
def test_no_penalty_is_least_squares(fit, case, backend):
    X, y = table(fit.name)
    model = fit(lazy(X), y, alpha=case, tol=1e-4)
    atol = 1e-4 if fit.family == "primal" else 1e-6  # it stops at `tol`, where the others are exact
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, atol=atol)


@pytest.mark.parametrize("family", [family for family in NEED_A_PENALTY if family != "dual"])
def test_solvers_that_need_a_penalty_take_a_tiny_one(family):
    """The dual's steps shrink with the penalty, so it stops short, and warns."""
    X, y = table("ElasticNet")
    model = Fit("ElasticNet", family)(lazy(X), y, alpha=1e-12, tol=1e-4)
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, atol=1e-6)


@every_fit(["Lasso", "ElasticNet"])
def test_a_huge_penalty_leaves_the_mean(fit, backend):
    X, y = table(fit.name)
    model = fit(lazy(X), y, alpha=1e4)
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(y.mean())


@every_fit(TREES, cases=["str", "object", "category", "interval", "numbered"])
def test_partitions_with_different_categories_share_one_encoding(fit, case, backend):
    level = np.repeat([0, 1, 2, 3, 4, 5], 20)
    y = level % 2
    names = {"interval": pd.interval_range(0, 7), "numbered": np.arange(7) * 10}.get(
        case, np.array(list("fcadebz"))
    )

    def rows(levels):
        dtype = case if case in ("str", "object") else "category"
        return pd.DataFrame({"town": pd.Series(names[levels]).astype(dtype)})

    parts = [rows(part) for part in np.split(level, 3)]
    X = dd.from_map(lambda part: part, parts, meta=parts[0][:0], enforce_metadata=False)
    model = fit(X, y)
    assert_array_equal(model.predict(X).compute() > 0.5, y)
    assert_array_equal(
        response(model, X).compute(), response(make(fit.name).fit(rows(level), y), X)
    )
    unseen, missing = rows([6]), rows([0]).shift()
    assert_array_equal(response(model, unseen), response(model, missing))


@every_fit(TREES)
def test_gaps_take_a_learned_or_a_default_direction(fit, backend):
    X, _ = table(fit.name)
    y = (X[:, 0] > 4) | (X[:, 1] == 0)
    holed = np.c_[np.where(X[:, 1] == 0, np.nan, X[:, 0]), np.full(60, np.nan), X[:, 2]]
    nullable = dd.from_pandas(pd.DataFrame(holed).astype("Int64"), 3)
    for given in (lazy(holed), nullable, nullable.values):
        model = fit(given, y, max_depth=1)
        assert_array_equal(model.predict(given).compute() > 0.5, y)
    assert np.isfinite(response(clean_fit(fit.name), np.full((1, len(COLUMNS)), np.nan))).all()


@pytest.mark.parametrize("name", TREES)
def test_a_string_column_that_was_empty_in_fit_may_be_filled_later(name):
    X, y = table(name)
    df = pd.DataFrame(X, columns=COLUMNS).assign(note=pd.Series([None] * 60, dtype="string"))
    model = make(name).fit(df, y)
    assert_array_equal(response(model, df.assign(note="new")), response(clean_fit(name), X))


@every_fit(TREES)
def test_neighbouring_timestamps_stay_apart(fit, backend):
    seconds = 1.7e9 + np.arange(60.0)[:, None]
    y = np.arange(60) > 32
    for given in (lazy(seconds), dd.from_pandas(pd.DataFrame(seconds.astype(np.int64)), 3)):
        assert_array_equal(fit(given, y).predict(given).compute() > 0.5, y)


@every_fit(TREES)
def test_with_more_values_than_bins_chunking_moves_the_loss_little(fit, backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3))
    X[:20_000] = X[np.argsort(X[:20_000, 0])]  # so that chunks differ in distribution
    y = np.sin(2 * X[:, 0]) + np.abs(X[:, 1]) + X[:, 2] + rng.normal(size=len(X))
    y = y > 0 if fit.name in CLASSIFIERS else y
    losses = []
    for chunks in (-1, (3000, 2)):
        data = da.from_array(X[:20_000], chunks), y[:20_000]
        held_out = {"eval_set": [(X[20_000:], y[20_000:])]}
        model = fit(*data, fit_params=held_out, n_estimators=30, max_depth=4)
        (curve,) = model.evals_result_["validation_0"].values()
        losses.append(curve[-1])
    assert losses[0] == pytest.approx(losses[1], rel=0.005)


@every_fit(TREES)
def test_early_stopping_with_validation_rows_on_one_worker(fit, backend):
    X, y = table(fit.name)
    held_out = {"eval_set": [(da.from_array(X[:6]), 1 - y[:6])]}
    model = fit(lazy(X), lazy(y), fit_params=held_out, n_estimators=50, early_stopping_rounds=2)
    assert model.best_iteration_ == 0
    (curve,) = model.evals_result_["validation_0"].values()
    assert len(curve) == 3
