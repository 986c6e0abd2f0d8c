"""The estimators inside scikit-learn's and dask-ml's tools."""

import pickle
import re
from functools import partial

import dask.array as da
import dask.bag
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from dask_ml.feature_extraction.text import HashingVectorizer
from dask_ml.preprocessing import MinMaxScaler, StandardScaler
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.callback import FitCallback, ProgressBar
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from daskml_cocoa import load_model
from tests.catalogue import (
    ALL,
    CLASSIFIERS,
    COLUMNS,
    GLMS,
    SUPERVISED,
    TREES,
    assert_same,
    clean_fit,
    make,
    response,
    table,
)
from tests.estimators.test_progress import logged, scoring_monitor


def lazy(array):
    return da.from_array(array, (25, -1)[: array.ndim])


@pytest.mark.grid
@pytest.mark.parametrize("name", ALL)
def test_a_cluster_fit_keeps_names_clones_and_pickles(name, cluster):
    X, y = table(name)
    df = pd.DataFrame(X, columns=COLUMNS)
    with Client(cluster):
        model = make(name).fit(dd.from_pandas(df, 3), y)
        expected, pickled = response(model, df), pickle.dumps(model)
    assert model.feature_names_in_.tolist() == COLUMNS
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "n_features_in_")
    assert_array_equal(response(pickle.loads(pickled), df), expected)


def test_a_column_transformer_and_a_search_agree_with_scikit_learn():
    X, y = table("Lasso")
    df = pd.DataFrame(X, columns=COLUMNS).assign(e=list("xyz") * 20)
    encode = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["e"]), remainder=preprocessing.StandardScaler()
    )
    ours, theirs = (
        GridSearchCV(make_pipeline(encode, lasso), {"lasso__alpha": [0.01, 0.3, 3]}).fit(df, y)
        for lasso in (make("Lasso"), linear_model.Lasso(tol=1e-12))
    )
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, theirs)), 1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("form", [np.asarray, lazy])
@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression", "GBDTRegressor", "LabelSpreading"])
def test_more_fits_than_threads_on_joblibs_dask_backend(name, form, client):
    X, y = table(name)
    expected = cross_val_score(make(name), X, y, cv=KFold(3))
    with joblib.parallel_config(backend="dask"):
        scores = cross_val_score(
            make(name), form(X), y, cv=KFold(3), n_jobs=-1, error_score="raise"
        )
    assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.thorough
def test_a_grid_search_on_joblibs_dask_backend(client):
    X, y = table("LinearSVC")
    grid = {"C": [1e-4, 0.05]}
    with joblib.parallel_config(backend="dask"):
        ours = GridSearchCV(make("LinearSVC"), grid, cv=3, n_jobs=-1).fit(lazy(X), lazy(y))
    theirs = GridSearchCV(svm.LinearSVC(tol=1e-10), grid, cv=3).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("form", [np.asarray, lazy])
def test_calibration_agrees_with_scikit_learn(form):
    X, y = table("LinearSVC")
    ours = CalibratedClassifierCV(make("LinearSVC"), cv=3).fit(form(X), y)
    theirs = CalibratedClassifierCV(svm.LinearSVC(C=0.05, tol=1e-10), cv=3).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["LogisticRegression", "LinearSVC", "GBDTClassifier"])
def test_one_vs_rest_and_calibration_take_dask_arrays(name, n_classes):
    X, y = table("Ridge")
    y = np.argsort(np.argsort(y)) * n_classes // len(y)
    for wrapper, labels in (
        (OneVsRestClassifier(make(name)), lazy(y)),
        (CalibratedClassifierCV(make(name), cv=2), y),
    ):
        found, expected = clone(wrapper).fit(lazy(X), labels), wrapper.fit(X, y)
        assert_array_equal(found.predict(lazy(X)), expected.predict(X))
        assert_allclose(response(found, lazy(X)), response(expected, X), atol=1e-3)


@pytest.mark.parametrize(
    "scoring",
    ["accuracy", "f1", "balanced_accuracy", "roc_auc", "neg_log_loss", "neg_brier_score", "r2"],
)
def test_scorers_take_a_lazy_frame(scoring):
    name = "Ridge" if scoring == "r2" else "LogisticRegression"
    X, y = table(name)
    df = pd.DataFrame(X, columns=COLUMNS).assign(y=np.roll(y, 1))
    model, scorer = make(name).fit(df[COLUMNS], y), sklearn.metrics.get_scorer(scoring)
    found, expected = (
        scorer(model, rows[COLUMNS], rows.y, sample_weight=rows.b)
        for rows in (each[each.a > 0] for each in (dd.from_pandas(df, 3), df))
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "LinearSVR", "LinearSVC", "LogisticRegression"])
def test_coefficients_set_by_hand_predict_score_and_save(name, tmp_path):
    X, y = table(name)
    ours, theirs = make(name), getattr(svm if "SV" in name else linear_model, name)()
    for model in (ours, theirs):
        model.coef_, model.intercept_ = np.array([1.0, -1, 0.5, 0, 0]), -1.25
        if name in CLASSIFIERS:
            model.coef_, model.intercept_ = model.coef_[None], np.array([model.intercept_])
            model.classes_ = np.array([0, 1])
    ours.save_model(tmp_path / "model")
    for model, form in ((ours, np.asarray), (ours, lazy), (load_model(tmp_path / "model"), lazy)):
        assert_allclose(model.predict(form(X)), theirs.predict(X))
        assert model.score(form(X), y) == pytest.approx(theirs.score(X, y))
    with pytest.raises(ValueError, match="expecting 5 features"):
        ours.predict(X[:, :4])


@pytest.mark.parametrize("name", SUPERVISED)
def test_selection_and_permutation_find_the_features_that_matter(name):
    X, y = table(name, 500)
    selector = SelectFromModel(make(name), threshold=-np.inf, max_features=3).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]
    found = permutation_importance(selector.estimator_, X, y, n_repeats=2, random_state=0)
    assert set(np.argsort(found.importances_mean)[-2:]) == {0, 1}


@pytest.mark.parametrize("name", SUPERVISED)
def test_weights_are_routed_to_fit_and_score(name):
    X, y = table(name)
    weight = np.random.default_rng(0).uniform(0, 3, 60)
    train, test = np.arange(40), np.arange(40, 60)
    direct = make(name).fit(X[train], y[train], weight[train])
    with sklearn.config_context(enable_metadata_routing=True):
        model = make(name).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        routed = cross_validate(
            make_pipeline(model), X, y, cv=[(train, test)], params={"sample_weight": weight}
        )
    assert routed["test_score"] == pytest.approx(direct.score(X[test], y[test], weight[test]))


def forget_transfers(client):
    client.run(lambda dask_worker: dask_worker.transfer_outgoing_log.clear())


def bytes_sent_to_client(client):
    """What the workers have served to anyone who is not a worker."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    return sum(entry["total"] for log in logs.values() for entry in log if entry["who"] not in logs)


@pytest.mark.parametrize(
    ("name", "scaler"),
    [("Ridge", StandardScaler), ("GBDTRegressor", MinMaxScaler)],
)
def test_rows_stay_on_the_cluster_behind_dask_mls_scalers(name, scaler, client):
    X = da.random.default_rng(0).normal(size=(1_000_000, 3), chunks=(500_000, -1))
    y = (X[:, 0] > 0).astype(int)
    forget_transfers(client)
    pipeline = make_pipeline(scaler(), make(name, **({} if name in TREES else {"tol": 1e-3}))).fit(
        X, y
    )
    assert isinstance(pipeline.predict(X), da.Array)
    assert pipeline.score(X, y) > 0.6
    assert 0 < bytes_sent_to_client(client) < X.nbytes / 10


def test_text_stays_on_the_cluster_behind_a_hashing_vectorizer(client):
    def post(number):
        words = np.random.default_rng(number).integers(100, 400, 100)
        return " ".join([*map(str, words), *["good", "bad"][number % 2 :][:1] * 5])

    posts = dask.bag.range(4000, npartitions=4).map(post)
    y = np.arange(4000) % 2
    forget_transfers(client)
    model = make("LinearSVC", solver="cocoa", tol=1e-2)
    pipeline = make_pipeline(HashingVectorizer(n_features=256), model)
    assert pipeline.fit(posts, y).score(posts, y) > 0.95
    assert bytes_sent_to_client(client) < 4000 * 100 * 12 / 4
    assert isinstance(pipeline.predict(posts), da.Array)


@pytest.mark.grid
@pytest.mark.parametrize("name", ALL)
def test_a_lazy_weighted_score_is_scikit_learns(name, backend):
    X, y = table(name)
    y, weight = np.roll(y, 1), np.arange(60.0)
    metric = sklearn.metrics.accuracy_score if y.dtype == int else sklearn.metrics.r2_score
    if name in GLMS:
        metric = partial(sklearn.metrics.d2_tweedie_score, power=clean_fit(name).power)
    expected = metric(y, clean_fit(name).predict(X), sample_weight=weight)
    assert clean_fit(name).score(lazy(X), y, da.from_array(weight, 7)) == pytest.approx(expected)


class StopAfter(FitCallback):
    def __init__(self, rounds):
        self.rounds, self.figures = rounds, []

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "round":
            self.figures.append(context.figures)
        return len(self.figures) >= self.rounds


def iterative(name, **params):
    return make(
        name, **params, **({} if name in (*TREES, "LabelSpreading") else {"solver": "cocoa"})
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ALL)
def test_the_bar_shows_rounds_and_a_callback_can_stop_them(name, capsys):
    X, y = table(name)
    callback = StopAfter(2)
    model = iterative(name, verbose=True).set_callbacks(callback).fit(X, y)
    assert len(callback.figures) == 2
    # A search moves the bar for each penalty: on each of two folds, or on both at once.
    searched = {"LassoCV": 6, "ElasticNetCV": 6, "RidgeCV": 2, "LogisticRegressionCV": 2}
    searched["TweedieRegressorCV"] = 2
    last = re.findall(rf"{name}: round (\d+)", capsys.readouterr().err)[-1]
    assert int(last) == searched.get(name, 0) + 2
    assert np.isfinite(response(model, X)).all()


@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression", *TREES])
def test_scoring_monitor_scores_every_round(name, backend):
    X, y = table(name)
    monitor = scoring_monitor({"score": lambda model, X, y: model.score(X, y)})
    model = iterative(name, **({} if name in TREES else {"tol": 1e-3}))
    model.set_callbacks(monitor).fit(lazy(X), y)
    scores = [row["score"] for row in logged(monitor) if row["task_name"] == "round"]
    assert len(scores) == (3 if name in TREES else np.max(model.n_iter_))
    assert scores[-1] == pytest.approx(model.score(X, y))


def test_scikit_learns_progress_bar_reaches_fits_inside_a_search(capsys):
    search = GridSearchCV(make("Lasso"), {"alpha": [0.1, 1]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(*table("Lasso"))
    assert "Lasso - fit" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["Lasso", "GBDTClassifier", "LabelSpreading"])
def test_tasks_have_readable_names(name, client):
    X, y = table(name)
    with get_task_stream(client) as stream:
        output = response(make(name).fit(lazy(X), y), lazy(X)).compute()
    assert_same(name, output, response(clean_fit(name), X))
    names = {dask.utils.key_split(task["key"]) for task in stream.data}
    assert {"describe-chunk", "model"} <= names
    assert any("predict" in n for n in names)
    assert not {n for n in names if n.startswith(("_", "lambda", "partial", "call", "Other"))}
