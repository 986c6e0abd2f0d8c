"""`indexable` against pandas' and NumPy's own indexing, and inside scikit-learn's tools."""

import pickle

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn import model_selection as selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline

from daskml_cocoa import GBDTClassifier, LogisticRegression, Ridge, TableEncoder, indexable
from daskml_cocoa.data.indexing.take import Chunks, take

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def table(n=400):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "x": rng.integers(20, size=n).astype(float),
            "town": pd.array(rng.choice(["Ayr", "Bath", "Cork"], n), "string"),
            "plan": pd.Categorical(rng.choice(["a", "b"], n), ["b", "unused", "a"]),
            "key": np.arange(n) % 37,
        }
    )
    score = rows.x / 5 - 2 + np.where(rows.town == "Ayr", 1, 0) + rng.logistic(size=n)
    return rows.assign(y=pd.array(np.where(score > 0, "late", "early"), "string"))


FEATURES = ["x", "town", "plan"]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=40).filter(sum), st.booleans(), st.data())
def test_any_rows_of_any_chunks_come_in_the_order_asked(lengths, rising, data):
    values = np.arange(sum(lengths)) * 10
    rows = data.draw(st.lists(st.integers(-len(values), len(values) - 1), max_size=150))
    (lazy,) = indexable(da.from_array(values, (tuple(lengths),)))
    rows = sorted(row % len(values) for row in rows) if rising else rows
    taken = lazy[rows]
    assert taken.shape == (len(rows),)
    assert_array_equal(taken.compute(), values[rows])


def test_a_permutation_of_many_chunks_needs_far_fewer_tasks_than_all_to_all():
    chunks = Chunks({}, [[("chunk", i)] for i in range(100)], (1000,) * 100)
    moved = take(chunks, np.random.default_rng(0).permutation(100_000))
    assert len(moved.graph) < 2500
    assert moved.lengths == chunks.lengths


KEYS = [[399, 0, 7, 7, -2], np.arange(400) % 3 == 0, slice(90, 310), slice(None, None, -7), []]


def test_frames_keep_their_names_types_and_index(backend):
    rows = table()
    lazy = dd.from_pandas(rows, 4)
    X, y, other, nothing = indexable(lazy[FEATURES], lazy.y.repartition(npartitions=3), rows, None)
    assert other is rows
    assert nothing is None
    assert (X.shape, y.shape, len(X)) == ((400, 3), (400,), 400)
    assert_series_equal(X.dtypes, lazy[FEATURES].dtypes)
    expected = lazy.compute()
    for key in KEYS:
        assert_frame_equal(X.iloc[key].compute(), expected[FEATURES].iloc[key])
        assert_series_equal(y.iloc[key].compute(), expected.y.iloc[key])


def test_columns_of_an_indexable_frame_are_indexable():
    (X,) = indexable(dd.from_pandas(table(), 3))
    X["twice"] = 2 * X.x
    copy = pickle.loads(pickle.dumps(X))
    for column in (X.x, X["x"], X[["x"]], X.drop(columns=["y"]).x, X.iloc[:, 0], copy.twice):
        assert len(column.take([5, 300]).compute()) == 2
    assert_array_equal(X.iloc[[300, 5], [5]].compute().twice, 2 * table().x[[300, 5]])
    assert len(X[X.x > 9]) == (table().x > 9).sum()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
def test_arrays_may_be_sparse_and_cut_both_ways(form):
    values = np.random.default_rng(0).integers(3, size=(400, 5)).astype(float)
    (X,) = indexable(da.from_array(values, (150, 2)).map_blocks(form, meta=form(values[:0])))
    for key in KEYS[:2]:
        blocks = da.compute(X[key, ...].to_delayed().tolist())[0]
        assert sp.issparse(blocks[0][0]) == (form is not np.asarray)
        joined = sp.block_array([[sp.csr_array(block) for block in band] for band in blocks])
        assert_array_equal(joined.toarray(), values[key])


def test_bad_input_is_refused():
    lazy = dd.from_pandas(table(), 2)
    with pytest.raises(ValueError, match=r"inconsistent numbers of samples: \[400, 389\]"):
        indexable(lazy, lazy.y[lazy.key > 0])
    with pytest.raises(ValueError, match="Argument 2 has 3 dimensions"):
        indexable(lazy, da.ones((400, 2, 2)))
    (X,) = indexable(lazy)
    for key, message in (([400], "Row 400 is out"), ([True], "mask of 400"), (3, "list of")):
        with pytest.raises(IndexError, match=message):
            X.iloc[key]


def test_the_graph_runs_once_for_all_inputs_and_all_uses():
    calls = []

    def draw(part):
        calls.append(part)
        x = np.random.default_rng().normal(size=50)
        return pd.DataFrame({"x": x, "y": 2 * x})

    lazy = dd.from_map(draw, range(3), meta={"x": float, "y": float})
    X, y = indexable(lazy[["x"]], lazy.y)
    assert selection.cross_val_score(Ridge(1e-9), X, y, cv=2) == pytest.approx(1)
    assert sorted(calls) == [0, 1, 2]


def merged():
    side = dd.from_pandas(pd.DataFrame({"key": range(37), "z": 1}), 2)
    lazy = dd.from_pandas(table(), 3).merge(side, on="key", broadcast=False)
    return indexable(lazy[FEATURES], lazy.y)


SEARCHES = {
    "linear": (
        make_pipeline(TableEncoder(), LogisticRegression(tol=1e-10)),
        {"logisticregression__C": [0.01, 1]},
    ),
    "trees": (GBDTClassifier(n_estimators=3), {"max_depth": [1, 2]}),
}


@pytest.mark.parametrize(
    ("model", "backend"),
    [
        *((model, "threads") for model in SEARCHES),
        ("linear", "cluster"),
        pytest.param("trees", "cluster", marks=pytest.mark.thorough),
    ],
    indirect=["backend"],
)
def test_a_search_after_a_merge_scores_as_in_memory(model, backend, monkeypatch):
    X, y = merged()
    search = selection.GridSearchCV(
        *SEARCHES[model], cv=2, scoring="neg_log_loss", error_score="raise"
    )
    expected = search.fit(X.compute(), y.compute()).cv_results_["mean_test_score"]
    monkeypatch.setattr(dd.DataFrame, "compute", None)  # X may not come to the client
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected, atol=1e-5)


def test_a_split_is_the_one_made_in_memory(backend):
    X, y = merged()
    parts = selection.train_test_split(X, y, stratify=y, random_state=0)
    X, y = X.compute(), y.compute()
    for part, expected in zip(
        parts, selection.train_test_split(X, y, stratify=y, random_state=0), strict=True
    ):
        assert part.compute().equals(expected)


def test_scorers_weights_groups_and_other_tools():
    lazy, trees = (
        dd.from_pandas(table(), 3),
        GBDTClassifier(n_estimators=2, frequency_weights=False),
    )
    scorers = ["accuracy", "roc_auc", "f1_macro", "average_precision", "neg_brier_score"]

    def results(X, y, groups):
        scores = selection.cross_validate(
            trees,
            X,
            y,
            groups=groups,
            cv=selection.GroupKFold(2),
            scoring=scorers,
            params={"sample_weight": groups},
            error_score="raise",
        )
        yield from (scores[f"test_{scorer}"] for scorer in scorers)
        yield selection.cross_val_predict(trees, X, y, cv=2, method="predict_proba")
        yield selection.cross_val_predict(trees, X, y, cv=2)
        yield selection.learning_curve(trees, X, y, cv=2, train_sizes=[0.5], shuffle=False)[2]
        yield CalibratedClassifierCV(trees, cv=2).fit(X, np.asarray(y)).predict_proba(X)

    inputs = indexable(lazy[FEATURES], (lazy.y == "late").astype(int), lazy.key)
    in_memory = results(*(each.compute() for each in inputs))
    for found, expected in zip(results(*inputs), in_memory, strict=True):
        assert_allclose(np.asarray(found), expected, atol=1e-9)


@pytest.mark.thorough
def test_fits_may_run_as_tasks(client):
    X, y = merged()
    trees = SEARCHES["trees"][0]
    with joblib.parallel_config(backend="dask"):
        scores = selection.cross_val_score(trees, X, y, cv=2, n_jobs=2, error_score="raise")
    assert_array_equal(scores, selection.cross_val_score(trees, X.compute(), y.compute(), cv=2))
