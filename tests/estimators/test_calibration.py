import io
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn import ensemble, linear_model, metrics, svm
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskml_cocoa as dc
from daskml_cocoa import CalibratedClassifier

METHODS = ["sigmoid", "isotonic"]


def rows(n_rows, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    signal = X[:, 0] + X[:, 1] ** 2 / 2 + rng.normal(size=n_rows)
    return X, np.array(["a", "b", "c"])[np.digitize(signal, [1.5, 2.5][: n_classes - 1])]


X, y = rows(1000)
weight = np.random.default_rng(1).uniform(0, 2, len(y))
model = svm.LinearSVC().fit(*rows(300, seed=1))


class AsIn110(ClassifierMixin, BaseEstimator):
    """Gives any release of scikit-learn the scores that its release 1.10 calibrates."""

    def __init__(self, inner, method):
        self.inner, self.method = inner, method

    def fit(self, X, y):
        self.classes_ = self.inner.classes_
        return self

    def predict(self, X):
        return self.inner.predict(X)

    def decision_function(self, X):
        if not hasattr(self.inner, "predict_proba"):
            return self.inner.decision_function(X)
        p, eps = self.inner.predict_proba(X), np.finfo(float).eps
        p = p[:, 1] if p.shape[1] == 2 else p
        return logit(p.clip(eps, 1 - eps)) if self.method == "sigmoid" else p


@pytest.mark.filterwarnings("ignore:Since FrozenEstimator")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("inner", "n_classes"),
    [
        *((svm.LinearSVC(), n) for n in (2, 3)),
        *((ensemble.RandomForestClassifier(5, max_depth=3), n) for n in (2, 3)),
        (dc.LogisticRegression(), 3),
    ],
)
def test_it_equals_scikit_learns(inner, n_classes, method):
    inner, (X, y) = clone(inner).fit(*rows(300, n_classes, seed=1)), rows(1000, n_classes)
    frozen = FrozenEstimator(AsIn110(inner, method).fit(X, y))
    theirs = CalibratedClassifierCV(frozen, method=method).fit(X, y, weight)
    ours = CalibratedClassifier(inner, method).fit(da.from_array(X, (300, -1)), y, weight)
    new, _ = rows(500, seed=2)
    assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=2e-5)
    assert_array_equal(ours.predict(new), theirs.predict(new))


@pytest.mark.parametrize("method", METHODS)
def test_long_data_with_outliers_loses_nothing(method):
    X, y = rows(100_000)
    X[:3] *= 1e9
    ours = CalibratedClassifier(model, method).fit(X, y).predict_proba(X)
    theirs = CalibratedClassifierCV(FrozenEstimator(model), method=method).fit(X, y)
    assert metrics.log_loss(y, ours) < 1.0005 * metrics.log_loss(y, theirs.predict_proba(X))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["f1", "accuracy", "balanced_accuracy", "matthews_corrcoef"])
def test_no_threshold_beats_the_chosen_one(name, method):
    truth, w = y[:60] == "b", weight[:60]
    inner = svm.LinearSVC().fit(X, y == "b")
    final = CalibratedClassifier(inner, method, name).fit(X[:60], truth, w)
    p, score = final.predict_proba(X[:60])[:, 1], metrics.get_scorer(name)._score_func
    best = max(score(truth, p >= each, sample_weight=w) for each in {*p, 2})
    assert score(truth, final.predict(X[:60]), sample_weight=w) == pytest.approx(best)
    found = dc.evaluate(final, X[:60], truth, scoring=name, sample_weight=w).scores
    assert found[name] == pytest.approx(best)


@pytest.mark.parametrize("threshold", ["f1", 0.2])
def test_a_threshold_for_the_first_class_equals_that_for_its_flag(threshold):
    flag, named = y == "b", np.where(y == "b", "left", "stayed")
    expected = CalibratedClassifier(svm.LinearSVC().fit(X, flag), threshold=threshold).fit(X, flag)
    inner = svm.LinearSVC().fit(X, named)
    final = CalibratedClassifier(inner, threshold=threshold, pos_label="left").fit(X, named)
    assert_array_equal(final.predict(X) == "left", expected.predict(X))
    assert final.threshold_ == pytest.approx(1 - expected.threshold_)


@pytest.mark.parametrize("method", METHODS)
def test_a_pipeline_predicts_lazily_and_is_saved(method, backend):
    table = pd.DataFrame(X, columns=list("uvw")).assign(
        town=np.where(X[:, 1] > 0, "Ayr", None), y=y
    )
    columns, frame = list(table)[:-1], dd.from_pandas(table, npartitions=3).shuffle("town")
    steps = make_pipeline(dc.TableEncoder(), dc.LinearSVC()).fit(table[columns], y)
    final = CalibratedClassifier(steps, method, 0.3).fit(frame[columns], frame.y)
    p = final.predict_proba(table[columns])
    assert_allclose(p, clone(final).fit(table[columns], y).predict_proba(table[columns]), atol=1e-9)
    lazy = final.predict_proba(frame[columns])
    assert isinstance(lazy, da.Array)
    found = frame.assign(p=lazy[:, 1], label=final.predict(frame[columns])).compute().sort_index()
    assert_allclose(found.p, p[:, 1])
    assert_array_equal(found.label, np.where(p[:, 1] >= 0.3, "b", "a"))

    dc.save_model(final, file := io.BytesIO())
    for twin in (dc.load_model(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(final))):
        assert_array_equal(twin.predict_proba(table[columns]), p)
        assert twin.score(table[columns], y) == np.mean(found.label == y)


def test_an_offset_reaches_the_classifier():
    inner = dc.LogisticRegression().fit(X, y, offset=weight)
    final = CalibratedClassifier(inner).fit(X, y, offset=weight)
    lazy = final.predict_proba(da.from_array(X, (300, -1)), offset=weight)
    assert_allclose(lazy.compute(), inner.predict_proba(X, offset=weight), atol=0.15)
    assert not np.allclose(lazy.compute(), final.predict_proba(X, offset=0), atol=0.15)
    with pytest.raises(ValueError, match="Pass offset for"):
        final.predict(da.from_array(X))


def test_the_classifier_stays_as_it_was_fitted():
    inner = clone(model).fit(X[:100], y[:100])
    search = GridSearchCV(CalibratedClassifier(inner), {"method": METHODS}, cv=2).fit(X, y)
    assert_array_equal(search.best_estimator_.estimator_.coef_, inner.coef_)
    before = search.predict_proba(X)
    inner.fit(-X, y)
    assert_array_equal(search.predict_proba(X), before)
    with pytest.raises(ValueError, match="estimator__C would have no effect"):
        CalibratedClassifier(inner).set_params(estimator__C=2)


def test_refusals():
    three = clone(model).fit(*rows(300, 3))
    for final, target, message in [
        (
            CalibratedClassifier(model),
            np.full(len(y), "a"),
            "only one class, and no row of the class 'b'",
        ),
        (CalibratedClassifier(three), y, "no row of the class 'c'"),
        (CalibratedClassifier(model), rows(1000, 3)[1], "the label 'c', which the model has never"),
        (CalibratedClassifier(three, threshold=0.5), y, "threshold is for two classes"),
        (CalibratedClassifier(model, threshold="roc_auc"), y, "No threshold changes 'roc_auc'"),
        (CalibratedClassifier(model, threshold="f2"), y, "'f2' is unknown"),
        (CalibratedClassifier(linear_model.Ridge().fit(X, weight)), y, "Only a classifier"),
    ]:
        with pytest.raises(ValueError, match=message):
            final.fit(X, target)
    with pytest.raises(NotFittedError, match="Fit it first"):
        CalibratedClassifier(clone(model)).fit(X, y)
    with pytest.raises(ValueError, match="cannot hold the code of LinearSVC"):
        dc.save_model(CalibratedClassifier(model).fit(X, y), io.BytesIO())


class OnTheSameRows(CalibratedClassifier):
    """The checks each bring their own columns and classes, which no fitted model could know."""

    def fit(self, X, y, sample_weight=None):
        fitted = clone(self.estimator).fit(X, y, sample_weight)
        plain = CalibratedClassifier(fitted, self.method, self.threshold).fit(X, y, sample_weight)
        vars(self).update({name: v for name, v in vars(plain).items() if name.endswith("_")})
        return self


@parametrize_with_checks(
    [OnTheSameRows(dc.LogisticRegression(tol=1e-12), each) for each in METHODS]
)
def test_common_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    check(estimator)
