"""Rows of a lazy frame stay with their own targets, weights and predictions."""

import pickle
from contextlib import nullcontext

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.multiclass import OneVsRestClassifier

from daskml_cocoa import GBDTRegressor, LabelSpreading, LogisticRegression, Ridge, graph
from tests.catalogue import ALL, CLASSIFIERS, GLMS, make

pytestmark = pytest.mark.filterwarnings("error:.*persist")

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(400, 8)), columns=list("abcdefgh"))
TABLE = TABLE.assign(y=2 * TABLE.a - TABLE.b, k=rng.integers(50, size=400), id=range(400))
AB = ["a", "b"]


def merged(df):
    return df.merge(dd.from_pandas(pd.DataFrame({"k": range(50), "z": 1}), 4), on="k")


SHUFFLES = {
    "merge": merged,
    "sort": lambda df: df.sort_values("k"),
    "set_index": lambda df: df.set_index("k"),
}
THOROUGH = pytest.mark.thorough
MERGE_AND_TWINS = ["merge", *(pytest.param(step, marks=THOROUGH) for step in ("sort", "set_index"))]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(TABLE, 5).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def exact():
    return Ridge(alpha=1e-12).fit(TABLE[AB], TABLE.y)


def warns():
    return pytest.warns(UserWarning, match=r"df\.persist\(\)")


@pytest.mark.parametrize("name", ALL)
def test_every_estimator_predicts_where_dask_would_fuse_files(name, stored):
    X = stored[AB].fillna(0)
    y = stored.y > 0 if name in CLASSIFIERS else stored.y.abs() if name in GLMS else stored.y
    model = make(name).fit(X, y)
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        if hasattr(model, method):
            lazy = getattr(model, method)(X)
            assert isinstance(lazy, da.Array)
            assert_allclose(lazy.compute(), getattr(model, method)(TABLE[AB]), atol=1e-12)


@pytest.mark.parametrize("step", MERGE_AND_TWINS)
def test_assign_puts_each_prediction_beside_its_row(step, stored, exact, backend):
    df = SHUFFLES[step](stored[stored.c > -1])
    found = df.assign(p=exact.predict(df[AB]))[["id", "p"]].compute()
    assert sorted(found.id) == TABLE.id[TABLE.c > -1].tolist()
    assert_allclose(found.p, TABLE.y[found.id], atol=1e-9)


@pytest.mark.parametrize("step", SHUFFLES)
def test_head_and_tail_show_each_prediction_beside_its_row(step, stored, exact):
    df = SHUFFLES[step](stored)
    df = df.assign(p=exact.predict(df[AB].fillna(0)))
    for rows in (df.head(20), df.tail(20)):
        assert_allclose(rows.p, rows.y, atol=1e-9)


def test_what_is_made_of_each_prediction_stays_beside_its_row(stored):
    model = LogisticRegression().fit(TABLE[AB], np.where(TABLE.y > 0, "up", "down"))

    def with_columns(df):
        p = model.predict_proba(df[AB])[:, 1]
        df = df.reset_index(drop=True).assign(log=np.log(1 - p).astype("float32"))
        df["sure"] = np.where(p > 0.9, 1, 0)
        return df.assign(label=model.predict(df[AB]))[["id", "log", "sure", "label"]]

    found = with_columns(merged(stored)).compute().sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(found, with_columns(TABLE), check_dtype=False)


def test_predictions_that_were_written_to_are_assigned_as_written(exact):
    df = dd.from_pandas(TABLE, 3)
    predicted = exact.predict(df[AB])
    predicted[predicted < 0] = 0
    assert_allclose(df.assign(p=predicted).p.compute(), TABLE.y.clip(lower=0), atol=1e-9)


def test_predictions_mix_with_other_arrays(exact):
    X = da.from_array(TABLE[AB].to_numpy(), (150, 2))
    with pytest.warns(UserWarning, match="feature names"):
        p, y = exact.predict(X), da.from_array(TABLE.y.to_numpy(), 150)
    for zero in (p - y, y - p, y.compute() - p, np.subtract(y, p), np.stack([p, -y]).sum(axis=0)):
        assert isinstance(zero, da.Array)
        assert_allclose(zero.compute(), 0, atol=1e-9)
    assert_allclose(TABLE.assign(p=pickle.loads(pickle.dumps(p))).p, TABLE.y, atol=1e-9)
    assert_allclose(TABLE.assign(p=p).p, TABLE.y, atol=1e-9)


@pytest.mark.parametrize("use", [np.asarray, da.exp, lambda p: (p + 1).compute()])
def test_shuffled_predictions_warn_when_they_leave_their_rows(use, stored, exact):
    predicted = exact.predict(merged(stored)[AB])
    with warns():
        use(predicted)


def test_assigning_to_another_shuffle_warns(exact):
    df = dd.from_pandas(TABLE, 4).shuffle("k")
    predicted = exact.predict(df[AB].persist())
    with warns():
        df.assign(p=predicted)


@pytest.mark.parametrize("step", MERGE_AND_TWINS)
def test_the_remedy_works_and_does_not_warn(step, stored, backend):
    df = SHUFFLES[step](stored).persist()
    model = Ridge(alpha=1e-12).fit(df[AB].to_dask_array(), df.y.compute())
    assert_allclose(model.coef_, [2, -1])
    assert_allclose(model.predict(df[AB].to_dask_array()).compute(), df.y.compute(), atol=1e-9)


@pytest.mark.parametrize("frame", [False, pytest.param(True, marks=THOROUGH)])
def test_arrays_from_one_merge_are_paired(frame, backend):
    df = merged(dd.from_pandas(TABLE, 4))
    X, y = df[AB] if frame else df[AB].to_dask_array(), df.y.to_dask_array()
    model = Ridge(alpha=1e-12).fit(X, y, (df.c > 0).to_dask_array())
    assert_allclose(model.coef_, [2, -1])
    assert model.score(X, y) == pytest.approx(1)


def test_arrays_that_no_shuffle_made_are_paired(stored):
    df = stored[stored.c > 0]
    model = Ridge(alpha=1e-12).fit(df[["a", "b", "c", "d", "e"]].values, df.y.values)
    assert_allclose(model.coef_, [2, -1, 0, 0, 0], atol=1e-9)


DOUBTFUL = {
    "fused files": lambda df, model: Ridge().fit(df[AB], df.y.to_dask_array()),
    "y in memory": lambda df, model: Ridge().fit(df[AB], df.y.compute()),
    "weights": lambda df, model: Ridge().fit(df[AB], df.y, df.k.compute()),
    "score": lambda df, model: model.score(df[AB], df.y.compute()),
    "score of X in memory": lambda df, model: model.score(df[AB].compute(), df.y),
    "eval_set": lambda df, model: GBDTRegressor(n_estimators=1).fit(
        TABLE[AB], TABLE.y, eval_set=[(df[AB], df.y.compute())]
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_rows_that_may_not_pair_up_warn(case, stored, exact):
    with warns():
        DOUBTFUL[case](merged(stored), exact)


@pytest.mark.parametrize(
    "step",
    [*SHUFFLES.values(), lambda df: dd.from_pandas(pd.DataFrame({"k": range(50)}), 1).merge(df)],
)
def test_arrays_whose_files_are_fused_differently_are_paired_or_warn(step, stored, recwarn):
    df = step(stored)
    model = Ridge(alpha=1e-12).fit(df[list("abcdefg")].values, df.y.values)
    warned = any("persist" in str(warning.message) for warning in recwarn)
    assert warned != np.allclose(model.coef_[:2], [2, -1])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_intervals_as_labels_are_scored(name):
    y = pd.cut(TABLE.y, 3)
    model = make(name).fit(TABLE[AB], y)
    expected = np.mean(model.predict(TABLE[AB]) == np.asarray(y))
    for X in (TABLE[AB], dd.from_pandas(TABLE[AB], 2)):
        assert model.score(X, y) == pytest.approx(expected)


def test_one_vs_rest_takes_a_lazy_frame(stored):
    def predicted(df):
        df = df[df.c > 0]
        return OneVsRestClassifier(make("LinearSVC")).fit(df[AB], df.k % 3).predict(df[AB])

    assert_array_equal(predicted(stored), predicted(TABLE))


def test_label_spreading_finds_its_shuffled_rows_again(stored, backend):
    df = merged(stored)
    model = LabelSpreading(n_neighbors=5).fit(df[AB], (df.y > 0).astype(int))
    expected = LabelSpreading(n_neighbors=5).fit(TABLE[AB], (TABLE.y > 0).astype(int))
    found = df.assign(p=model.predict_proba(df[AB])[:, 1])[["id", "p"]].compute()
    assert_allclose(found.p, expected.predict_proba(TABLE[AB])[found.id, 1], atol=1e-6)
    assert model.score(df[AB], df.y > 0) == expected.score(TABLE[AB], TABLE.y > 0)


@pytest.mark.parametrize("arrays", [False, True])
def test_edges_from_a_merge_keep_their_two_ends(arrays):
    df = merged(dd.from_pandas(TABLE, 4))
    ends = [column.to_dask_array() if arrays else column for column in (df.id, df.k)]
    with warns() if arrays else nullcontext():
        found = graph.from_edges(*ends)
    if not arrays:
        expected = graph.from_edges(TABLE.id, TABLE.k)
        assert_array_equal(found.compute().toarray(), expected.toarray())
