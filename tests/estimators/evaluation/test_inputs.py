"""`evaluate` reads any input once, keeps its rows paired, and names what it refuses."""

import pickle
import tracemalloc
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import linear_model, metrics, svm
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

import daskml_cocoa as dc
from daskml_cocoa import evaluate, get_scorer

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {"a": rng.normal(size=400), "b": rng.normal(size=400), "key": np.arange(400) % 37}
)
table["y"] = np.where(table.a + rng.normal(size=400) > 0, "yes", "no")
table["w"] = rng.uniform(0, 2, 400)
FEATURES = ["a", "b"]
X, y, w = table[FEATURES].to_numpy(), table.y.to_numpy(str), table.w.to_numpy()
model = linear_model.LogisticRegression().fit(X, y)
steps = make_pipeline(dc.TableEncoder(), dc.LogisticRegression())
AUC = metrics.roc_auc_score(y, model.decision_function(X), sample_weight=w)


def auc(model, X, y, w):
    return evaluate(model, X, y, sample_weight=w).scores["roc_auc"]


def test_arrays_of_every_kind(backend):
    for rows in [
        (X.tolist(), y.tolist(), w.tolist()),
        (sp.csr_array(X), pd.Series(y, dtype="category"), pl.Series(w)),
        (X, da.from_array(y, 70), w),
        (da.from_array(X, (90, 1)), da.from_array(y, 70), da.from_array(w, 400)),
        (da.from_array(X, ((0, 400), 2)).map_blocks(sp.csr_array), y, da.from_array(w, 50)),
    ]:
        assert auc(model, *rows) == pytest.approx(AUC)


def test_tables_stay_paired_and_are_read_once(backend, tmp_path):
    def logged(part):
        if len(part):
            (tmp_path / uuid.uuid4().hex).touch()
        return part

    steps.fit(table[FEATURES], y)
    expected = metrics.roc_auc_score(y, steps.decision_function(table[FEATURES]), sample_weight=w)
    frame = dd.from_pandas(table, npartitions=4).map_partitions(logged, meta=table)
    shuffled = frame.shuffle("key")
    for number, rows in enumerate(
        [
            (frame[FEATURES], frame.y, frame.w),
            (shuffled[FEATURES], shuffled.y, shuffled.w),
            (frame[FEATURES], y, table.w),
        ]
    ):
        assert auc(steps, *rows) == pytest.approx(expected)
        assert len(list(tmp_path.iterdir())) == 4 * (number + 1)
    assert auc(steps, pl.from_pandas(table[FEATURES]), y, w) == pytest.approx(expected)
    with pytest.raises(ValueError, match="cannot be paired"):
        auc(steps, shuffled[FEATURES], y, None)


def test_a_pipeline_of_text_and_a_search():
    text = pd.Series(np.where(X[:, 0] > 0, "good day", "bad day"))
    search = GridSearchCV(make_pipeline(CountVectorizer(), svm.SVC()), {"svc__C": [1]}, cv=2)
    expected = metrics.roc_auc_score(y, search.fit(text, y).decision_function(text))
    for rows in (text.tolist(), dd.from_pandas(text, npartitions=3)):
        report = evaluate(search, rows, y)
        assert report.scores["roc_auc"] == pytest.approx(expected)
        assert "neg_log_loss" not in report.scores
        assert report.calibration is None


def test_memory_does_not_grow_with_the_rows():
    def peak(n_chunks):
        rows = da.random.default_rng(0).normal(size=(n_chunks * 100_000, 2), chunks=(100_000, 2))
        target = rows[:, 1] > 0
        tracemalloc.start()
        with dask.config.set(scheduler="sync"):
            get_scorer("neg_log_loss")(fitted, rows, target)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    fitted = linear_model.LogisticRegression().fit(X, y == "yes")
    assert peak(30) < 1.5 * peak(3)


def test_scorers_serve_searches_with_weights_and_offsets():
    scoring = {
        name: pickle.loads(pickle.dumps(get_scorer(name))) for name in ("roc_auc", "accuracy")
    }
    searches = [
        GridSearchCV(model, {"C": [0.01, 1]}, scoring=each, cv=2, refit=False).fit(
            X, y, sample_weight=w
        )
        for each in (scoring, list(scoring))
    ]
    for name in scoring:
        ours, theirs = (each.cv_results_[f"mean_test_{name}"] for each in searches)
        assert ours == pytest.approx(theirs)

    counts, scorer = rng.poisson(np.exp(X[:, 0] + w)), get_scorer("d2_tweedie_score")
    with sklearn.config_context(enable_metadata_routing=True):
        ours, own = (
            cross_validate(
                dc.PoissonRegressor(), X, counts, scoring=each, cv=2, params={"offset": w}
            )
            for each in (scorer, None)
        )
    assert ours["test_score"] == pytest.approx(own["test_score"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scoring": "roc_auk"}, "'roc_auk' is unknown. Did you mean 'roc_auc'"),
        ({"scoring": "r2"}, "'r2' is not for a classifier of two classes"),
        ({"scoring": metrics.f1_score}, "given by its name"),
        ({"scoring": []}, "scoring is empty"),
        ({"y": np.full(400, "no")}, "'roc_auc' is not defined, because y has only one class, 'no'"),
        ({"y": np.append(y[1:], "maybe")}, "the label 'maybe', which the model has never seen"),
        ({"y": np.append(y[1:].astype(object), None)}, "y contains NaN"),
        ({"y": (y == "yes") * 1}, "Give y the type it had in fit"),
        ({"y": y[1:]}, "X has 400 rows and y has 399"),
        ({"sample_weight": -w}, "Negative values in sample_weight"),
        ({"sample_weight": 0 * w}, "at least one non-zero"),
        ({"offset": w}, "LogisticRegression takes none"),
        (
            {"estimator": svm.LinearSVC().fit(X, y), "scoring": "neg_log_loss"},
            "CalibratedClassifier",
        ),
        (
            {
                "estimator": linear_model.Ridge().fit(X, w),
                "y": w - 1,
                "scoring": "neg_mean_poisson_deviance",
            },
            "'neg_mean_poisson_deviance' needs y of 0 or above",
        ),
        (
            {"estimator": linear_model.Ridge().fit(X, X), "y": w},
            "y has 1 targets, but the model has 2",
        ),
    ],
)
def test_refusals(changes, message):
    given = {"estimator": model, "X": X, "y": y} | changes
    lazy = {
        name: da.from_array(values, (150, -1)[: values.ndim])
        for name, values in given.items()
        if isinstance(values, np.ndarray)
    }
    for arguments in (given, given | lazy, given | {"X": lazy["X"]}):
        with pytest.raises(ValueError, match=message):
            evaluate(**arguments)


def test_a_model_must_be_fitted_and_get_its_offset():
    with pytest.raises(NotFittedError):
        evaluate(dc.Ridge(), X, w)
    with pytest.raises(ValueError, match="Pass offset for"):
        evaluate(dc.PoissonRegressor().fit(X, w, offset=X[:, 0]), X, w)
    with pytest.raises(ValueError, match="'auc' is unknown"):
        get_scorer("auc")
