"""Every kind of model predicts in onnxruntime what it predicts itself."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import (
    CalibratedClassifier,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    LinearSVC,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TableEncoder,
    TweedieRegressor,
    to_onnx,
)
from tests.catalogue import COLUMNS, SUPERVISED, clean_fit, table
from tests.export.running import assert_agrees, onnx, run, session_of

SMALL = {"n_estimators": 4, "max_depth": 3}
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 4))
Y = X[:, :3] + 0.3 * rng.normal(size=(300, 3))
HOLED = np.where(rng.random(X.shape) < 0.15, np.nan, X)


@pytest.mark.parametrize("name", SUPERVISED)
def test_every_estimator(name):
    found = assert_agrees(clean_fit(name), table(name)[0])
    assert list(found) in (["prediction"], ["label", "probabilities"], ["label", "scores"])


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"objective": "reg:squarederror"}, Y),
        ({"objective": "reg:absoluteerror"}, Y[:, 0]),
        ({"objective": "reg:pseudohubererror"}, Y[:, 0]),
        ({"objective": "reg:logistic"}, 1 / (1 + np.exp(Y[:, 0]))),
        ({"objective": "count:poisson"}, np.exp(Y[:, 0]).round()),
        ({"objective": "reg:gamma"}, np.exp(Y[:, 0])),
        ({"objective": "reg:tweedie"}, np.maximum(Y[:, 0], 0)),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.5, 0.55, 0.45]}, Y[:, 0]),
        ({"objective": lambda y, margin: (margin - y, np.ones(len(y)))}, Y[:, 0]),
    ],
    ids=lambda value: str(value["objective"])[:20] if isinstance(value, dict) else "",
)
def test_every_objective(settings, y):
    assert_agrees(GBDTRegressor(**SMALL, **settings).fit(HOLED, y), HOLED)


@pytest.mark.parametrize(
    "y",
    [Y[:, 0] > 0, np.array(["é", "b", "三"])[Y.argmax(1)], 2.0 * Y.argmax(1), 5 * (Y[:, 0] > 0)],
    ids=["booleans", "strings", "floats", "integers"],
)
def test_labels_keep_their_type(y):
    for model in GBDTClassifier(**SMALL), LogisticRegression(), LinearSVC():
        label = assert_agrees(model.fit(X, y), X)["label"]
        assert label.dtype == (object if y.dtype.kind == "U" else y.dtype)


def test_other_shapes_of_output():
    assert_agrees(GBDTClassifier(**SMALL).fit(HOLED, (Y > 0).astype(int)), HOLED)
    assert_agrees(GBDTClassifier(**SMALL, objective="multi:softprob").fit(X, Y[:, 0] > 0), X)
    assert_agrees(Ridge().fit(X, Y), X)
    assert_agrees(TweedieRegressor(power=1, link="identity").fit(X, 9 + Y[:, 0]), X)
    assert_agrees(LogisticRegression().fit(X, Y.argmax(1)).sparsify(), X)


def test_a_ranker_needs_no_queries():
    frame = pd.DataFrame(HOLED, columns=list("abcd"))
    model = GBDTRanker(**SMALL).fit(frame.assign(qid=np.arange(300) // 10), Y[:, 0] > 0)
    assert_agrees(model, frame)


def test_only_the_rounds_up_to_the_best_are_exported():
    model = GBDTRegressor(n_estimators=30, learning_rate=0.9, early_stopping_rounds=5)
    model.fit(X[:200], Y[:200, 0], eval_set=[(X[200:], Y[200:, 0])])
    assert model.best_iteration_ + 1 < len(model.evals_result_["validation_0"]["rmse"])
    assert_agrees(model, X)


@pytest.mark.parametrize("missing", [np.nan, -999.1, 0.0])
def test_values_on_and_beside_the_thresholds(missing):
    train = np.where(np.isnan(HOLED), missing, HOLED)
    model = GBDTRegressor(**SMALL, missing=missing).fit(train, Y.sum(1) + 3 * np.isnan(HOLED[:, 3]))
    cuts = model._forest.threshold[np.isfinite(model._forest.threshold)]
    near = [cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf), cuts.astype(np.float32)]
    special = [missing, np.float32(missing), np.nan, -0.0, 1e308, -1e308] * 5
    assert_agrees(model, np.random.default_rng(1).choice(np.hstack([*near, special]), (3000, 4)))


def test_trees_that_never_split():
    assert_agrees(GBDTRegressor(**SMALL, gamma=1e9).fit(X, Y), X)
    assert_agrees(GBDTRegressor(**SMALL).fit(X, np.column_stack([Y[:, 0], np.ones(300)])), X)
    assert_agrees(GBDTRegressor(n_estimators=20, max_depth=2, gamma=10).fit(X, Y[:, 0]), X)


def test_an_offset_is_one_more_input():
    counts, offset = np.exp(Y[:, 0]).round(), X[:, 3] / 2
    assert_agrees(PoissonRegressor().fit(X, counts, offset=offset), X, offset=offset)
    assert_agrees(LogisticRegression().fit(X, counts > 1, offset=offset), X, offset=offset)
    trees = GBDTRegressor(**SMALL, objective="count:poisson").fit(X, counts, base_margin=offset)
    assert_agrees(trees, X, base_margin=offset)
    classes = GBDTClassifier(**SMALL).fit(X, Y.argmax(1), base_margin=X[:, 1:])
    assert_agrees(classes, X, base_margin=X[:, 1:])


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize(
    ("model", "n_classes", "threshold"),
    [
        (GBDTClassifier(**SMALL), 2, "f1"),
        (GBDTClassifier(**SMALL, objective="multi:softprob"), 2, None),
        (GBDTClassifier(**SMALL), 3, None),
        (LinearSVC(), 2, 0.2),
        (make_pipeline(TableEncoder(), LogisticRegression()), 3, None),
        (LogisticRegression(), 2, "balanced_accuracy"),
    ],
)
def test_calibrated_models(model, n_classes, threshold, method):
    y = np.array(["a", "b", "c"])[Y[:, :n_classes].argmax(1)]
    model = clone(model).fit(X[:150], y[:150])
    final = CalibratedClassifier(model, method, threshold).fit(X[150:], y[150:])
    assert_agrees(final, np.vstack([X, 8 * X, X - 20]))


def test_a_calibrated_model_after_an_encoder_and_with_an_offset():
    y, offset = Y[:, 0] > 0, X[:, 3]
    encoder = TableEncoder().fit(HOLED)
    model = LogisticRegression().fit(encoder.transform(HOLED), y, offset=offset)
    final = CalibratedClassifier(model).fit(encoder.transform(HOLED), y, offset=offset)
    assert_agrees(make_pipeline(encoder, final), HOLED, offset=offset)


def test_a_column_keeps_a_name_that_the_graph_would_use():
    frame = pd.DataFrame(X, columns=["prediction", "offset", "_0", "größe ($)"])
    model = Ridge().fit(frame, Y[:, 0], offset=Y[:, 1])
    found = run(session_of(model), frame, offset_=Y[:, 1])
    assert_allclose(found["prediction_"], model.predict(frame, offset=Y[:, 1]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_linear_model_fails_on_what_predict_refuses(bad):
    rows = table("LogisticRegression")[0]
    rows[7, 4] = bad
    with pytest.raises(Exception, match="Input X contains NaN or infinity"):
        run(session_of(clean_fit("LogisticRegression")), rows)


def test_pipelines_may_nest_and_pass_through():
    frame = pd.DataFrame(HOLED)
    steps = [("a", make_pipeline(TableEncoder())), ("b", "passthrough"), ("c", Ridge())]
    assert_agrees(Pipeline(steps).fit(frame, Y[:, 0]), frame)
    assert_agrees(Pipeline(steps).fit(HOLED, Y[:, 0]), HOLED)


def test_refusals_name_the_cause():
    y = Y[:, 0]
    dates = np.array(["2020-01-01", "2021-01-01"], "M8[D]")[1 * (y > 0)]
    for model, message in [
        (make_pipeline(StandardScaler(), Ridge()).fit(X, y), "not this StandardScaler"),
        (clean_fit("LabelSpreading"), "not this LabelSpreading"),
        (TableEncoder().fit(X), "not this TableEncoder"),
        (GridSearchCV(Ridge(), {"alpha": [1]}, cv=2).fit(X, y), "best_estimator_"),
        (LogisticRegression().fit(X, dates), "no type for a class"),
        (Ridge().fit(pd.DataFrame(X, columns=["", "a", "b", "c"]), y), "name of its own"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_onnx(model)
    with pytest.raises(NotFittedError):
        to_onnx(make_pipeline(TableEncoder(), Ridge()))


def test_the_file_serves_a_process_that_has_only_onnxruntime(tmp_path):
    rows, y = table("GBDTRegressor")
    frame = pd.DataFrame(rows, columns=COLUMNS)
    model = GBDTRegressor(**SMALL).fit(frame, y)
    exported = to_onnx(model, tmp_path / "model.onnx")
    to_onnx(model, stream := io.BytesIO())
    assert onnx.load_from_string(stream.getvalue()) == exported
    code = (
        "import onnxruntime;"
        f"row = {{name: [[value]] for name, value in {frame.iloc[0].to_dict()}.items()}};"
        "print(onnxruntime.InferenceSession('model.onnx').run(None, row)[0][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(model.predict(frame)[0])
