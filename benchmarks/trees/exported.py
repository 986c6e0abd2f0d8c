"""Trees in onnxruntime: `to_onnx` against XGBoost's export of the same trees, by onnxmltools.

python -m benchmarks.trees.exported
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxmltools
import onnxruntime
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from benchmarks.harness import interleaved
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import GBDTClassifier, to_onnx

N_TRAIN = 100_000
BATCHES = {1: 2000, 100: 100, 10_000: 2}  # rows in a call, and calls in a run


def problems():
    X, y, X_test, _ = load("events")
    yield "events, 100 trees of depth 6", (100, 6), X, y, X_test
    yield "events, 300 trees of depth 8", (300, 8), X, y, X_test
    X, y, X_test, _ = load("flights")
    y, numbers = binary("flights", y), X.select_dtypes("number").columns
    yield "flights, numbers only", (100, 6), X[numbers], y, X_test[numbers]
    few = X.columns.drop("tailnum")
    yield "flights, with three categories", (100, 6), X[few], y, X_test[few]


def converted(model):
    with tempfile.TemporaryDirectory() as folder:
        model.to_xgboost(path := Path(folder, "model.json"))
        (peer := xgboost.XGBClassifier()).load_model(path)
    peer.get_booster().feature_names = None  # which the converter does not take
    types = [("X", FloatTensorType([None, model.n_features_in_]))]
    return onnxmltools.convert_xgboost(peer, initial_types=types)


def session_of(exported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def feeds(model, X):
    """Ours reads the table's own columns. The peer is given a matrix, with the levels' codes."""
    if isinstance(X, np.ndarray):
        return {"X": X.astype(float)}, {"X": X}
    coded = {name: X[name].cat.codes for name in X.select_dtypes("category")}
    own = {name: X[[name]].to_numpy(object if name in coded else float) for name in X}
    return own, {"X": np.ascontiguousarray(X.assign(**coded), np.float32)}


def calls(session, batches):
    return [session.run(None, batch)[1] for batch in batches]


def main():
    rows = []
    for name, (n_trees, depth), X, y, X_test in problems():
        model = GBDTClassifier(n_estimators=n_trees, max_depth=depth).fit(X[:N_TRAIN], y[:N_TRAIN])
        sessions = [session_of(export(model)) for export in (to_onnx, converted)]
        for size, count in BATCHES.items():
            used, runs = X_test[: size * count], {}
            for side, session, feed in zip("ab", sessions, feeds(model, used), strict=True):
                batches = [
                    {key: values[first : first + size] for key, values in feed.items()}
                    for first in range(0, len(used), size)
                ]
                calls(session, batches[:1])
                runs[side] = partial(calls, session, batches)
            times, found = interleaved(runs)
            micros = [1e6 * np.median(each) / len(used) for each in times.values()]
            expected = model.predict_proba(used)
            errors = [np.abs(np.vstack(each) - expected).max() for each in found.values()]
            rows.append([name, size, *micros, ratio(times["b"], times["a"]), *errors])
    header = ["model", "rows in a call", "ours", "XGBoost's", "speed-up", "our error", "its error"]
    write_table("onnx", header, rows)


if __name__ == "__main__":
    main()
