import io
import json
import pickle
import zipfile

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import Ridge, TableEncoder, load_model, save_model
from daskml_cocoa._migrations import VERSION
from daskml_cocoa.io import model_file
from daskml_cocoa.solvers import CoCoA, ParameterServer, Shotgun, Strads
from tests.catalogue import ALL, clean_fit, make, response, table
from tests.fixtures.models import FOLDER, later_trees, pipeline, rows, unfitted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.cocoa"


def saved_and_loaded(model, path):
    model.save_model(path)
    return load_model(path)


@pytest.mark.parametrize("name", ALL)
def test_a_loaded_model_is_the_saved_one(name, path):
    X, y = rows(name)
    model = unfitted(name).fit(dd.from_pandas(X, 2), y)
    loaded = saved_and_loaded(model, path)
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() ^ vars(model).keys() <= {"_digests"}  # of rows that were lazy
    for attribute in ("classes_", "feature_names_in_", "history_", "evals_result_", "dual_gap_"):
        assert_equal(getattr(loaded, attribute, None), getattr(model, attribute, None))
    assert_array_equal(response(loaded, X), response(model, X))
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.fit(dd.from_pandas(X, 2), y).predict(X), model.predict(X))


@pytest.mark.parametrize("solver", [CoCoA(gamma=0.5), Strads(), Shotgun(), ParameterServer()])
def test_solver_objects_are_kept(solver, path):
    model = make("Lasso").fit(*table("Lasso")).set_params(solver=solver)
    loaded = saved_and_loaded(model, path).solver
    assert type(loaded) is type(solver)
    assert loaded.get_params() == solver.get_params()


def squared_error(y, margin):
    return margin - y, np.ones_like(margin)


def stand_still(subproblem, rng):
    return np.zeros_like(subproblem.variables)


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("GBDTRegressor", "objective", squared_error),
        ("LassoCV", "cv", KFold(2)),
        ("Lasso", "random_state", np.random.RandomState(0)),
    ],
)
def test_a_foreign_parameter_is_asked_for_again(name, parameter, value, path):
    X, y = table(name)
    model = make(name, **{parameter: value}).fit(X, y)
    loaded = saved_and_loaded(saved_and_loaded(model, path), path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    foreign = getattr(value, "__name__", type(value).__name__)
    with pytest.raises(ValueError, match=rf"{foreign}.*set_params\({parameter}="):
        loaded.fit(X, y)
    refitted = loaded.set_params(**{parameter: value}).fit(X, y)
    assert_allclose(refitted.predict(X), model.predict(X), atol=1e-4)


def test_a_callable_inside_a_solver_is_asked_for_again(path):
    X, y = table("Lasso")
    model = make("Lasso").fit(X, y).set_params(solver=CoCoA(local_solver=stand_still))
    with pytest.raises(ValueError, match=r"stand_still.*solver__local_solver="):
        saved_and_loaded(model, path).fit(X, y)


def test_unfitted_models_and_subclasses_are_not_saved(path):
    class Mine(Ridge): ...

    with pytest.raises(NotFittedError):
        Ridge().save_model(path)
    with pytest.raises(ValueError, match="subclass Mine"):
        Mine().fit(*table("Ridge")).save_model(path)
    assert not path.exists()


def test_a_loaded_pipeline_is_the_saved_one(path):
    steps, X, y = pipeline()
    steps = Pipeline([("inner", steps[:1]), ("idle", "passthrough"), steps.steps[1]]).fit(X, y)
    save_model(steps, path)
    loaded = load_model(path)
    assert repr(loaded) == repr(steps)
    assert_array_equal(loaded.predict_proba(X), steps.predict_proba(X))
    assert_array_equal(loaded[0].get_feature_names_out(), steps[0].get_feature_names_out())
    assert_array_equal(loaded.fit(X, y).predict_proba(X), steps.predict_proba(X))


def test_a_loaded_pipeline_still_passes_names_on(path):
    X, y = rows("Ridge")
    save_model(
        make_pipeline(TableEncoder(), Ridge()).set_output(transform="pandas").fit(X, y), path
    )
    assert list(load_model(path)[0].transform(X)) == list(X)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_versions_pipeline_predicts_as_it_did(version):
    expected = json.loads((FOLDER / f"pipelines/v{version}.json").read_text())
    loaded = load_model(FOLDER / f"pipelines/v{version}.cocoa")
    assert_allclose(loaded.decision_function(pipeline()[1][:8]), expected, rtol=1e-12)


@pytest.mark.parametrize("name", later_trees())
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_versions_later_trees_predict_as_they_did(version, name):
    expected = json.loads((FOLDER / f"trees/{name}-v{version}.json").read_text())
    loaded, X = load_model(FOLDER / f"trees/{name}-v{version}.cocoa"), later_trees()[name][1]
    assert_allclose(loaded.predict(X[::6]), expected, rtol=1e-12)


def test_foreign_or_unfitted_steps_are_not_saved(path):
    X, y = table("Ridge")
    with pytest.raises(ValueError, match=r"code of StandardScaler.*pickle"):
        save_model(make_pipeline(StandardScaler(), Ridge()).fit(X, y), path)
    with pytest.raises(ValueError, match=r"GridSearchCV.*best_estimator_"):
        save_model(GridSearchCV(Ridge(), {}, cv=2).fit(X, y), path)
    with pytest.raises(NotFittedError, match="TableEncoder"):
        save_model(make_pipeline(TableEncoder(), clean_fit("Ridge")), path)
    assert not path.exists()


def test_a_step_of_a_later_release_asks_for_an_upgrade(path):
    save_model(make_pipeline(clean_fit("Ridge")), path)
    rewrite(path, lambda document, _: document["steps"][0][1].update(estimator="Later"))
    with pytest.raises(ValueError, match=r"'Later'.*upgrade"):
        load_model(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    clean_fit("Ridge").save_model(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="allow_pickle"):
        model_file.write(path, {}, [np.ones(3), np.array([None])])
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def rewrite(path, change):
    """Edit the document and the arrays, leaving a sound archive."""
    document, arrays = model_file.read(path)
    change(document, arrays)
    model_file.write(path, document, arrays)


def test_foreign_and_newer_files_are_refused(path):
    archive = io.BytesIO()
    np.savez(archive, coef=np.ones(3))
    for content in (pickle.dumps(clean_fit("Ridge")), b'{"learner": {}}', archive.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a daskml-cocoa model file"):
            load_model(path)
    clean_fit("Ridge").save_model(path)
    rewrite(path, lambda document, _: document.update(version=99))
    with pytest.raises(ValueError, match=r"version 99, which is newer.*Upgrade"):
        load_model(path)


def test_a_file_cut_anywhere_is_refused(path):
    clean_fit("GBDTClassifier").save_model(path)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            load_model(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path):
    model, (X, _) = clean_fit("GBDTClassifier"), table("GBDTClassifier")
    model.save_model(path)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = load_model(path)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(response(loaded, X), response(model, X))
    assert refused > 150


@pytest.mark.parametrize("field", ["left", "feature", "tree_starts", "categories"])
@pytest.mark.parametrize("index", [-7, 1_000_000])
def test_a_stray_index_in_a_sound_archive_never_reaches_a_kernel(field, index, path):
    def spoil(document, arrays):
        fields = document["attributes"]["_forest"]["record"]["fields"]
        arrays[fields[field]["array"]][0] = index

    unfitted("GBDTRegressor").fit(*rows("GBDTRegressor")).save_model(path)
    rewrite(path, spoil)
    with pytest.raises(ValueError, match="damaged"):
        load_model(path)


@pytest.mark.parametrize("name", ALL)
def test_attributes_that_disagree_about_the_width_are_refused(name, path):
    def widen(document, _):
        document["attributes"]["n_features_in_"] = 6
        document["attributes"]["_schema"]["record"]["fields"]["n_features"] = 6

    clean_fit(name).save_model(path)
    rewrite(path, widen)
    with pytest.raises(ValueError, match="damaged"):
        load_model(path)


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "Pipeline"},
        {"parameters": {"alpha": {"record": {"class": "Counter", "fields": {}}}}},
        {"attributes": {"coef_": 1, "predict": 1}},
        {"attributes": {}},
    ],
)
def test_a_file_can_name_only_known_classes_and_attributes(change, path):
    clean_fit("Ridge").save_model(path)
    rewrite(path, lambda document, _: document.update(change))
    with pytest.raises(ValueError, match="damaged"):
        load_model(path)


def test_json_and_numpy_alone_read_a_file(path):
    clean_fit("Ridge").save_model(path)
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        index = json.loads(archive.read("model.json"))["attributes"]["coef_"]["array"]
        assert_array_equal(arrays[str(index)], clean_fit("Ridge").coef_)
