"""Running an exported model in onnxruntime, and comparing it with the estimator."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from daskml_cocoa import to_onnx


def session_of(model):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def as_input(column, text):
    """A column as the manual says to give it."""
    if text:
        return np.array([["" if pd.isna(cell) else str(cell)] for cell in column], object)
    if column.dtype == "category":
        column = pd.Series(column.tolist())
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, unit="s", tz=column.dt.tz and "UTC").as_unit("s")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan)[:, None]


def run(session, X, **more):
    if isinstance(X, np.ndarray):
        feed = {"X": X.astype(float)}
    else:
        types = {each.name: each.type for each in session.get_inputs()}
        feed = {str(c): as_input(X[c], types[str(c)] == "tensor(string)") for c in X.columns}
    feed = {
        name: each.reshape(len(X), -1) if len(X) else each for name, each in (feed | more).items()
    }
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_agrees(model, X, tolerance=1e-9, **offset):
    """In one batch, and for the first row alone."""
    session = session_of(model)
    methods = {
        "label": "predict",
        "prediction": "predict",
        "probabilities": "predict_proba",
        "scores": "decision_function",
    }
    found = run(session, X, **offset)
    alone = run(session, X[:1], **{name: each[:1] for name, each in offset.items()})
    for name, values in found.items():
        expected = getattr(model, methods[name])(X, **offset)
        assert values.shape == expected.shape
        for own, wanted in (values, expected), (alone[name], expected[:1]):
            if name == "label":
                assert_array_equal(own, wanted)
            else:
                assert_allclose(own, wanted, rtol=tolerance, atol=tolerance)
    return found
