"""A file with valid checksums, and one field that no fit could have written, is refused at load."""

import copy
import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    AutoGBDTClassifier,
    AutoGBDTRegressor,
    CalibratedClassifier,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    Lasso,
    Ridge,
    TableEncoder,
    load_model,
    save_model,
    solvers,
)
from daskml_cocoa.estimators.stored import ESTIMATORS, RECORDS
from tests.catalogue import ALL, clean_fit, make, response, table
from tests.estimators.test_table_terms import policies, study
from tests.fixtures import tables

# Each is wrong for most fields. Where one is valid, it must change no prediction, or be in `VALID`.
STRAYS = [None, True, -7, 10**30, 0.5, "int8", [], [-7], {"float": "nan"}, {"dict": [[-7, -7]]}]
ARRAY_FAULTS = {
    "text": lambda array: np.full(array.shape, "a"),
    "complex": lambda array: np.zeros(array.shape, complex),
    "NaN": lambda array: np.full(array.shape, np.nan),
    "another axis": lambda array: array[..., None, None],
    "empty": lambda array: array[:0],
    "longer": lambda array: np.concatenate([array, array[-1:]]),
    "negative": lambda array: np.full_like(array, -7) if array.dtype.kind == "i" else array[:0],
    "huge": lambda array: np.full_like(array, 2**30) if array.dtype.kind == "i" else array[:0],
}
# Strays that are within a field's range. They make another model, which nothing could tell.
NUMBERS = [-7, 10**30, 0.5]
VALID = {
    "intercept_": [*NUMBERS, [-7]],
    **dict.fromkeys(["mean", "power", "missing"], NUMBERS),
    "scale": [10**30, 0.5],
    **dict.fromkeys(["levels", "categories"], ("int8",)),
    **dict.fromkeys(["times", "zone"], (None,)),
    "_needs_offset": [True],
    "threshold_": [None, 0.5],
}
ALIEN = {"time": "12:00:00"}  # which no field can hold


def raw_fit(model, target=lambda y: y, **arguments):
    y = tables.ROWS // 40 + (tables.ROWS % 5 == 0) * 3 + tables.ROWS % 4
    return model.fit(tables.table(), target(y), **arguments), tables.table()[::10]


def plain_fit(model, name):
    X, y = table(name)
    return model.fit(X, y), X[:8]


TREES = {"n_estimators": 3, "max_depth": 4, "colsample_bynode": 0.6}
ROWS, TARGET = table("Lasso")
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.6, 0.4]}
MODELS = {
    **{name: lambda name=name: plain_fit(make(name), name) for name in ALL},
    "encoder": lambda: raw_fit(
        make_pipeline(TableEncoder(min_frequency=5, text=["note"], n_text_features=8), Ridge())
    ),
    "terms": lambda: (
        make_pipeline(study(), Ridge()).fit(policies(), policies().age ** 2),
        policies()[::30],
    ),
    "classes": lambda: raw_fit(GBDTClassifier(**TREES), lambda y: np.array(list("abc"))[y % 3]),
    **{
        method: lambda method=method: plain_fit(
            CalibratedClassifier(clean_fit("LinearSVC"), method, "f1"), "LinearSVC"
        )
        for method in ("sigmoid", "isotonic")
    },
    "auto": lambda: plain_fit(AutoGBDTRegressor(), "GBDTRegressor"),
    "auto classes": lambda: plain_fit(AutoGBDTClassifier(), "GBDTClassifier"),
    "quantiles": lambda: raw_fit(GBDTRegressor(**TREES, **QUANTILES)),
    "sparse": lambda: (
        GBDTRegressor(objective="reg:pseudohubererror", **TREES).fit(sp.csr_array(ROWS), TARGET),
        ROWS,
    ),
    "ranker": lambda: raw_fit(GBDTRanker(**TREES), lambda y: y % 4, qid=tables.ROWS // 12),
    **{
        name: lambda name=name: (
            Lasso().fit(ROWS, TARGET).set_params(solver=getattr(solvers, name)()),
            ROWS,
        )
        for name in ("CoCoA", "Strads", "Shotgun", "ParameterServer")
    },
}


@cache
def saved(name):
    """The model's document and arrays, some rows, and its answers to them."""
    model, X = MODELS[name]()
    save_model(model, file := io.BytesIO())
    with np.load(io.BytesIO(file.getvalue())) as archive:
        document = json.loads(archive["model.json"])
        arrays = [archive[str(n)] for n in range(document["n_arrays"])]
    return document, arrays, X, (response(model, X), model.predict(X))


def packed(document, arrays):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", json.dumps(document))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w") as entry:
                np.save(entry, array)
    return io.BytesIO(file.getvalue())


def fields(node, path=()):
    """(owner, section, name, path, value) for each field of each estimator and record."""
    if isinstance(node, dict):
        for section in ("parameters", "attributes", "fields"):
            for name, value in node.get(section, {}).items():
                owner = node.get("estimator") or node["class"]
                yield owner, section, name, (*path, section, name), value
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from fields(child, (*path, key))


def parts(node, path):
    """A value and what it holds, as far as the next record."""
    yield path, node
    if isinstance(node, dict) and not {"record", "array"} & node.keys():
        for key, child in node.items():
            yield from list(parts(child, (*path, key)))[1 if isinstance(child, list) else 0 :]
    elif isinstance(node, list):
        for key, child in enumerate(node[:4]):
            yield from parts(child, (*path, key))


def replaced(document, path, value):
    result = node = copy.copy(document)
    for key in path[:-1]:
        node[key] = copy.copy(node[key])
        node = node[key]
    node[path[-1]] = value
    return result


def faults(document, arrays, path, value):
    for place, node in parts(value, path):
        for stray in STRAYS:
            if json.dumps(stray) != json.dumps(node):
                yield place, stray, replaced(document, place, stray), arrays
        if isinstance(node, dict) and "array" in node and arrays[node["array"]].ndim:
            for label, spoil in ARRAY_FAULTS.items():
                spoilt = list(arrays)
                spoilt[node["array"]] = spoil(arrays[node["array"]])
                yield place, label, document, spoilt


def outcome(document, arrays, X, expected):
    try:
        model = load_model(packed(document, arrays))
    except ValueError:
        return "refused"
    try:
        answers = response(model, X), model.predict(X)
    except Exception as error:
        return repr(error)
    return "same" if all(map(np.array_equal, answers, expected)) else "other predictions"


def test_the_models_hold_every_class_that_a_file_can_name():
    documents = json.dumps([saved(name)[0] for name in MODELS])
    assert [name for name in [*ESTIMATORS, *RECORDS] if f'": "{name}"' not in documents] == []


@pytest.mark.parametrize("name", MODELS)
def test_every_field_has_a_type(name):
    document, arrays, *judge = saved(name)
    assert outcome(document, arrays, *judge) == "same"
    unchecked = [
        f"{owner}.{field}"
        for owner, _, field, path, _ in fields(document)
        if outcome(replaced(document, path, ALIEN), arrays, *judge) != "refused"
    ]
    assert not unchecked, unchecked


@pytest.mark.parametrize("name", [name for name in MODELS if "auto" not in name])  # newer classes
def test_an_old_file_opens_with_any_parameter_that_only_a_fit_reads(name):
    document, arrays, *judge = saved(name)
    outcomes = {
        field: outcome(replaced(document, path, ALIEN) | {"version": 1}, arrays, *judge)
        for _, section, field, path, _ in fields(document)
        if section == "parameters"
    }
    assert set(outcomes.values()) - {"refused"} == {"same"}, outcomes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of overflow, with another intercept
@pytest.mark.parametrize("share", [0.04, pytest.param(1, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", MODELS)
def test_a_stray_field_is_refused_or_changes_no_prediction(name, share):
    document, arrays, *judge = saved(name)
    rng, wrong = np.random.default_rng(0), []
    for owner, _, field, path, value in fields(document):
        for place, fault, *content in faults(document, arrays, path, value):
            if rng.random() >= share or fault in VALID.get(field, ()):
                continue
            if (found := outcome(*content, *judge)) not in ("refused", "same"):
                wrong.append(f"{owner}.{field}{list(place[len(path) :])} = {fault}: {found}")
    assert not wrong, "\n".join(wrong)
