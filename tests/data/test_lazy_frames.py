"""Rows of a lazy frame stay with their own targets, weights and predictions."""

import gc
import pickle
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from daskml_cocoa import LabelSpreading, LogisticRegression, Ridge, TableEncoder, indexable
from tests.catalogue import ALL, CLASSIFIERS, GLMS, make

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


def refused():
    return pytest.raises(ValueError, match=r"df\.persist\(\)")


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


PLANS = {"files": lambda df: df, "filter": lambda df: df[df.c > -1], "merge": merged}


@pytest.mark.parametrize("plan", PLANS)
def test_predictions_are_operands_of_their_frames_columns(plan, stored, exact):
    def results(df):
        p, other = exact.predict(df[AB]), exact.predict(df[AB] / 2)
        columns = {
            "left": df.a - p,
            "right": p - df.a,
            "method": df.a.sub(p),
            "ufunc": np.subtract(p, df.a) + np.maximum(df.b, p),
            "compared": df.a < p,
            "two models": p - other,
            "centred": p - p.mean(),
            "less a number": p - df.a.mean(),
            "from a number": df.a.mean() - p,
            "chosen": np.where(p > 1, df.a, p),
            "binned": np.digitize(p, [1, 2]),
            "exp": (da if isinstance(p, da.Array) else np).exp(p),
        }
        return df.assign(**columns)[p > 0][["id", *columns]]

    found = results(PLANS[plan](stored)).compute().sort_values("id", ignore_index=True)
    expected = results(TABLE if plan == "merge" else PLANS[plan](TABLE))
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))


def test_a_predicted_column_is_a_feature_of_the_next_model(stored, exact):
    df = stored.copy()
    df["p"] = exact.predict(df[AB])
    df["q"] = Ridge(alpha=1e-12).fit(df[["p"]], 2 * df.y).predict(df[["p"]])
    assert_allclose(df.q.compute(), 2 * TABLE.y, atol=1e-9)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("step", ["look up", "reset_index"])
def test_a_filter_after_rows_are_renumbered_keeps_predictions_in_place(
    step, shuffle, stored, exact
):
    df, side = stored.shuffle("k") if shuffle else stored, pd.DataFrame({"k": range(50), "z": 1})
    df = df.merge(side, on="k", how="left") if step == "look up" else df.reset_index(drop=True)
    df = df[df.c > 0]
    p = exact.predict(df[AB].fillna(0))
    found = df.assign(p=p, residual=df.y - p)[["y", "p", "residual"]].compute()
    assert len(found) == (TABLE.c > 0).sum()
    assert_allclose(found.p, found.y, atol=1e-9)
    assert_allclose(found.residual, 0, atol=1e-9)


def test_residuals_of_several_targets(stored):
    model = Ridge(alpha=1e-12).fit(TABLE[AB], TABLE[["y", "a"]])
    residuals = (stored[["y", "a"]] - model.predict(stored[AB])).compute()
    assert list(residuals) == ["y", "a"]
    assert_allclose(residuals, np.zeros((400, 2)), atol=1e-9)


@pytest.mark.parametrize("plan", PLANS)
def test_reductions_over_each_rows_classes_are_columns(plan, stored):
    model = LogisticRegression().fit(TABLE[AB], TABLE.k % 3)

    def results(df):
        p = model.predict_proba(df[AB])
        columns = {"top": p.max(axis=1), "best": np.argmax(p, axis=-1), "mean": p @ np.arange(3)}
        columns["share"] = (p[:, 1:] / p[:, 1:].sum(axis=1, keepdims=True))[:, 0]
        return df.assign(**columns)[["id", *columns]]

    found = results(PLANS[plan](stored)).compute()
    assert len(found) == len(PLANS[plan](stored))
    assert_allclose(found, results(TABLE).loc[found.id], atol=1e-12)


@pytest.mark.parametrize("name", ["LogisticRegression", "GBDTClassifier", "LabelSpreading"])
def test_string_labels_are_written_as_a_string_column(name, stored, tmp_path):
    df = stored.assign(label=(stored.y > 0).map({True: "up", False: "down"}, meta=("label", str)))
    model = LabelSpreading() if name == "LabelSpreading" else make(name)
    p = model.fit(df[AB], df.label).predict(df[AB])
    df.assign(p=p, sure=np.where(p == "up", "yes", "no")).to_parquet(tmp_path)
    found = pd.read_parquet(tmp_path)
    assert found.p.tolist() == model.predict(TABLE[AB]).tolist()
    assert ((found.sure == "yes") == (found.p == "up")).all()


def test_predictions_of_a_shuffled_frame_carry_its_index(exact, backend):
    df = dd.from_pandas(TABLE, 4).shuffle("k")
    p = exact.predict(df[AB])
    together, y = dask.compute(p, df.y)
    assert_allclose(together.to_numpy(), y.to_numpy(), atol=1e-9)
    for found in (together, (p + 0).compute(), p.persist().compute()):
        assert_allclose(found.sort_index(), TABLE.y, atol=1e-9)


def test_reductions_of_shuffled_predictions_need_no_order(stored, exact):
    df = merged(stored)
    p = exact.predict(df[AB])
    for total in (p.sum(), np.sum(p), da.sum(p), 400 * p.mean(axis=0)):
        assert float(total) == pytest.approx(TABLE.y.sum())
    assert ((df.y - p) ** 2).mean().compute() < 1e-18
    assert len(p) == 400


APART = {
    "a metric": lambda df, p: r2_score(df.y, p),
    "NumPy": lambda df, p: TABLE.y.to_numpy() - p,
    "pandas": lambda df, p: TABLE.assign(p=p),
    "a dask array": lambda df, p: df.y.values - p,
    "a correlation": lambda df, p: np.corrcoef(p, df.y.values),
    "a mask": lambda df, p: p[df.y.values > 0],
    "another shuffle": lambda df, p: df.shuffle("id").assign(p=p),
    "the frame, persisted later": lambda df, p: df.persist().y - p,
    "a plain array made of them": lambda df, p: df.assign(p=da.where(p > 0, 1, 0)),
}


@pytest.mark.parametrize("case", APART)
def test_shuffled_predictions_are_not_paired_with_rows_computed_apart(case, stored, exact):
    df = merged(stored)
    p = exact.predict(df[AB])
    with refused():
        APART[case](df, p)


def test_predictions_are_not_assigned_to_their_rows_in_another_order(exact):
    df = dd.from_pandas(TABLE.set_index("id"), 4)
    with refused():
        df.shuffle("k").assign(p=exact.predict(df[AB]))
    by_k = df.map_partitions(pd.DataFrame.sort_values, "k", clear_divisions=False)
    with pytest.raises(ValueError, match="in another order"):
        by_k.assign(p=exact.predict(df[AB])).compute()


@pytest.mark.parametrize("step", ["set_index", "sort_values"])
def test_predictions_in_an_order_without_ties_are_an_array_like_any_other(step, stored, exact):
    df = getattr(stored, step)("c")
    assert r2_score(df.y, exact.predict(df[AB])) == pytest.approx(1)


def test_numpy_writes_predictions_into_its_own_memory(stored, exact):
    out = np.empty(400)
    np.clip(exact.predict(stored[AB]), 0, 1, out=out)
    assert_allclose(out, TABLE.y.clip(0, 1), atol=1e-9)


def test_the_synchronous_scheduler_is_honoured(backend):
    threads = set()

    def read(part):
        threads.add(threading.current_thread())
        return TABLE[100 * part : 100 * part + 100]

    df = dd.from_map(read, range(4), meta=TABLE[:0])
    with dask.config.set(scheduler="synchronous"):
        steps = make_pipeline(TableEncoder(), Ridge(alpha=1e-12)).fit(df[AB], df.y)
        assert steps.score(df[AB], df.y) == pytest.approx(1)
    assert threads == {threading.current_thread()}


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


@pytest.mark.parametrize("hold", [lambda X: X.persist(), lambda X: indexable(X)[0]])
@pytest.mark.parametrize("form", [da.from_array, lambda X, _: dd.from_pandas(pd.DataFrame(X), 3)])
def test_lazy_predictions_keep_their_persisted_rows_alive(form, hold, client):
    X = np.random.default_rng().random((60, 2))
    model = Ridge().fit(X, X[:, 0])
    predicted = model.predict(hold(form(X, (25, 2))))
    gc.collect()
    client.submit(int, pure=False).result()  # by when the scheduler has heard of any release
    assert_allclose(predicted.compute(), model.predict(X))
