"""New levels in warm starts, unused ones in files, and missing markers in narrow types."""

import copy
import pickle
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskml_cocoa import GBDTRegressor, load_model


def rows(levels, effects):
    df = pd.DataFrame({"c": pd.Categorical(levels * 100), "x": 0.0})
    return df, np.array(effects * 100, float)


@pytest.mark.parametrize("gap_effect", [0, 9])  # missing values join one side, then the other
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["b", "d", "f"], ["a", "e"]),
        ([10, 30, 50], [-1, 40]),
        ([10, 30, 50], [0.5, 40]),
        (list(pd.date_range("2020", periods=3)), list(pd.date_range("2019", periods=2))),
    ],
)
def test_a_warm_start_learns_new_levels_and_keeps_the_old_trees(old, new, gap_effect, tmp_path):
    model = GBDTRegressor(n_estimators=5, learning_rate=0.5, warm_start=True)
    model.fit(*rows([*old, None], [0, 9, 1, gap_effect]))
    df, y = rows([*old, None, *new], [0, 9, 1, gap_effect, -20, 20])
    before = model.predict(df)
    model.set_params(n_estimators=25).fit(df, y)
    np.testing.assert_allclose(list(model.staged_predict(df))[4], before, atol=1e-12)
    model.save_model(tmp_path / "model")
    np.testing.assert_allclose(load_model(tmp_path / "model").predict(df), y, atol=0.01)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_new_levels_are_found_in_every_partition(backend, method):
    df = pd.DataFrame({"c": np.repeat([*"mnaz"], 50), "empty": pd.array([None] * 200, "string")})
    y = np.repeat([0.0, 1, 5, -5], 50)
    model = GBDTRegressor(n_estimators=2, learning_rate=0.7, warm_start=True, tree_method=method)
    model.fit(df[:100], y[:100])
    df["empty"], y = ["p", "q"] * 100, y + [0, 3] * 100
    model.set_params(n_estimators=12).fit(dd.from_pandas(df, 4), y, X_val=df, y_val=y)
    np.testing.assert_allclose(model.predict(df), y, atol=0.01)
    assert model.evals_result_["validation_0"]["rmse"][-1] < 0.01


def test_a_refused_warm_start_keeps_the_old_levels():
    model = GBDTRegressor(n_estimators=3, warm_start=True).fit(*rows(["b", "c"], [0, 1]))
    df, y = rows(["a", "b", "c"], [5, 0, 1])
    before = model.predict(df)
    with pytest.raises(ValueError, match="at least the 3 rounds"):
        model.set_params(n_estimators=2).fit(df, y)
    np.testing.assert_array_equal(model.predict(df), before)
    assert model._schema.categories[0].tolist() == ["b", "c"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "container",
    [lambda df: df[["a"]].to_numpy(), lambda df: df, lambda df: dd.from_pandas(df, 3)],
    ids=["array", "frame", "lazy"],
)
def test_missing_is_compared_as_each_column_stored_it(dtype, container):
    # In float16 the marker is -1000, which in the wider column is an ordinary number.
    df = pd.DataFrame({"a": np.array([-999.9, 1, 2] * 60, dtype), "b": [-1000.0, np.nan] * 90})
    blank, y = df.assign(a=df.a.mask(df.a < 0)), np.add([9.0, 0, 8] * 60, [0, 3] * 90)
    expected = GBDTRegressor(n_estimators=3).fit(container(blank), y)
    model = GBDTRegressor(n_estimators=3, missing=-999.9).fit(container(df), y)
    for given in (df, blank):
        np.testing.assert_array_equal(
            model.apply(container(given)), expected.apply(container(blank))
        )
        assert model.score(container(given), y) == expected.score(container(blank), y)
    np.testing.assert_array_equal(model._forest.threshold, expected._forest.threshold)


def customers(guests):
    """Each address is on one row, unless `guests` share one, which is then worth a split."""
    rng = np.random.default_rng(0)
    mail = [f"person{row}@example.org" for row in range(900)]
    df = pd.DataFrame({"x": rng.normal(size=900), "mail": ["guest"] * guests + mail[guests:]})
    df["plan"] = pd.Categorical(["basic", "full"] * 450)
    df.loc[::50, "mail"] = None
    return df, (df.x > 0) + 5.0 * df.mail.isin(["guest"])


@pytest.mark.parametrize("guests", [0, 200])
@pytest.mark.parametrize("dtype", ["string", "category"])
def test_addresses_that_no_tree_uses_are_not_stored(dtype, guests, tmp_path):
    df, y = customers(guests)
    df["mail"] = df.mail.astype(dtype)
    model = GBDTRegressor(n_estimators=20, max_depth=1).fit(df, y)
    model.save_model(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"basic" in content
    assert (b"guest" in content) == (guests > 0)
    assert b"example.org" not in content + pickle.dumps(model)
    for stored in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(stored.predict(df), model.predict(df))
        with pytest.raises(ValueError, match=r"every level of column 'mail'.*levels="):
            stored.to_xgboost(tmp_path / "model.json")
        more, expected = (
            GBDTRegressor(n_estimators=3).fit(df, y, xgb_model=each) for each in (stored, model)
        )
        np.testing.assert_allclose(more.predict(df), expected.predict(df))
        more.to_xgboost(tmp_path / "model.json")
    copy.deepcopy(model).to_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("form", "n_people", "guests"),
    [
        ("{}@private.org", 8, 0),
        ("{}@private.org", 100, 0),
        ("private {}", 1000, 0),
        ("private {}", 150, 1700),
    ],
)
def test_identifiers_that_repeat_are_not_stored(form, n_people, guests):
    rng = np.random.default_rng(0)
    who = ["guest"] * guests + [form.format(n) for n in rng.integers(n_people, size=2000 - guests)]
    df = pd.DataFrame({"x": rng.normal(size=2000), "who": who})
    model = GBDTRegressor(n_estimators=2, max_depth=2).fit(df, df.x)
    assert b"private" not in pickle.dumps(model)
    more = GBDTRegressor(n_estimators=1, max_depth=2).fit(df[:20], df.x[:20], xgb_model=model)
    assert b"private" not in pickle.dumps(more)
