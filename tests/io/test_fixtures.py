"""Files saved by earlier releases still load, and predict what they did."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from daskml_cocoa import Lasso, load_model, save_model
from daskml_cocoa._migrations import VERSION
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import ALL, CLASSIFIERS, TREES, response
from tests.disturbance import AtRound
from tests.fixtures import tables
from tests.fixtures.models import FOLDER, rows
from tests.fixtures.release import INTERRUPTED, exact_rows, query

SAVED = [
    path for kind in ("cocoa", "pickle") for path in sorted(FOLDER.glob(f"release-*/*.{kind}"))
]
OF_TABLES = [path for path in sorted(FOLDER.glob("release-*/tables/*")) if path.suffix != ".json"]
FIRST_SAVED = {"TweedieRegressorCV": 2}  # the version, for estimators that came later
CHECKPOINTS = sorted(FOLDER.glob("release-*/*.checkpoints"))


def place(path):
    return str(path.relative_to(FOLDER))


def opened(path):
    return load_model(path) if path.suffix == ".cocoa" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for name in ALL for version in range(FIRST_SAVED.get(name, 1), VERSION + 1)],
)
def test_a_saved_model_predicts_what_it_did(version, name):
    model = load_model(FOLDER / f"v{version}/{name}.cocoa")
    expected = json.loads((FOLDER / f"v{version}/{name}.json").read_text())
    X = pd.DataFrame(expected["rows"])
    assert type(model).__name__ == name
    assert model.feature_names_in_.tolist() == list(X)
    assert_allclose(response(model, X), expected["response"], rtol=1e-12, atol=1e-12)
    if name in CLASSIFIERS:
        assert model.predict(X).tolist() == expected["predict"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", SAVED, ids=place)
def test_a_released_model_predicts_clones_refits_and_saves(path, tmp_path):
    model = opened(path)
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    name = expected["rows_of"]
    X = query(name)
    assert_allclose(response(model, X), expected["response"], rtol=1e-12, atol=1e-12)
    if name in CLASSIFIERS:
        assert model.predict(X).tolist() == expected["predict"]
    if path.stem != "pipeline":  # whose scaler is scikit-learn's
        save_model(model, tmp_path / "again")
        assert_array_equal(response(load_model(tmp_path / "again"), X), response(model, X))

    if path.stem == "loaded":
        model.set_params(cv=2)
    refitted = response(clone(model).fit(*rows(name)), X)
    assert_array_equal(response(model.fit(*rows(name)), X), refitted)
    if name not in TREES:  # a later release may grow better trees, but an optimum stays
        assert_allclose(refitted, expected["response"], atol=0.05)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", OF_TABLES, ids=place)
def test_a_released_model_reads_a_table_as_it_did(path, tmp_path):
    model, X = opened(path), tables.query()
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    save_model(model, tmp_path / "again")
    for each in (model, load_model(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        assert_allclose(response(each, X), expected, rtol=1e-12, atol=1e-12)
        assert_allclose(response(each, X[:4]), expected[:4], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=place)
def test_a_fit_goes_on_from_a_released_checkpoint(folder, tmp_path):
    name = folder.stem
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    X, y = exact_rows()

    def scores(model):
        return model.coef_ if name == "LinearSVC" else model.predict_proba(X)

    cold, counter = INTERRUPTED[name]().fit(X, y), AtRound({})
    resumed = INTERRUPTED[name]().set_params(checkpoint_dir=tmp_path).set_callbacks(counter)
    resumed.fit(X, y)
    assert not list(tmp_path.iterdir())
    if name in TREES:
        with np.load(next(folder.iterdir())) as saved:
            n_saved = len(saved["model/tree_starts"]) - 1
            leaves = saved["model/tree_starts"][:-1] + resumed[:n_saved].apply(X).astype(int)
            margins = saved["model/base"] + saved["model/value"][leaves].sum(axis=1)
        assert_allclose(resumed[:n_saved].predict(X, output_margin=True), margins)
        assert counter.rounds == cold.n_estimators - n_saved + 1  # the fit's end is reported too
    else:
        assert_allclose(scores(resumed), scores(cold), atol=0.01)
        assert resumed.history_["primal"][0] < 0.9 * cold.history_["primal"][0]


def test_parameters_that_a_pickle_lacks_take_their_defaults():
    model = Lasso(0.5, solver=CoCoA(n_blocks=2))
    expected = repr(model.get_params())
    del model.positive, model.solver.damping
    assert repr(pickle.loads(pickle.dumps(model)).get_params()) == expected
