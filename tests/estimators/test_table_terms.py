"""TableEncoder's splines, interactions and base levels, against scikit-learn, patsy and NumPy."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from daskml_cocoa import Ridge, TableEncoder, load_model, save_model
from tests.estimators.test_table_encoder import assert_same_features, dense, encoded, features

GRADES = pd.CategoricalDtype(["none", "low", "mid", "high"], ordered=True)


def policies(n=900):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.gamma(9, 5, n),
            "power": np.where(rng.random(n) < 0.1, np.nan, rng.normal(90, 20, n)),
            "urban": rng.integers(2, size=n),
            "sex": rng.choice(["F", "M"], n),
            "plan": rng.choice(["basic", "gold", "aux"], n),
            "grade": pd.Categorical(rng.choice(["low", "mid", "high"], n), dtype=GRADES),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(80, size=n), "D"),
        }
    )


def with_intercept(matrix):
    return np.column_stack([np.ones(len(matrix)), matrix])


def assert_same_span(ours, theirs):
    """And ours has full rank."""
    ranks = [np.linalg.matrix_rank(m, 1e-8) for m in (ours, theirs, np.hstack([ours, theirs]))]
    assert ranks == [ours.shape[1]] * 3


def knots_of(encoder):
    return encoder._layout().sources[0].knots


@pytest.mark.parametrize("n_knots", [2, 3, 7])
def test_a_spline_is_patsys_and_spans_scikit_learns(n_knots):
    patsy = pytest.importorskip("patsy")
    X = policies()[["age"]]
    encoder = TableEncoder(splines={"age": n_knots}).fit(X)
    knots = np.quantile(X.age, np.linspace(0, 1, n_knots), method="inverted_cdf")
    new = pd.DataFrame({"age": np.append(np.linspace(-50, 200, 300), knots)})
    ours = features(encoder, new)
    assert list(ours) == [f"age_spline_{n}" for n in range(1, n_knots + 2)]
    inside = new.age.clip(*knots[[0, -1]])
    assert_allclose(ours, patsy.bs(inside, knots=knots[1:-1]), atol=1e-14)
    theirs = SplineTransformer(knots=knots[:, None], extrapolation="constant").fit_transform(new)
    assert_same_span(with_intercept(ours), theirs)


@given(st.lists(st.sampled_from([1, 1, 2, 5, 300]), min_size=4, max_size=14), st.integers(2, 12))
def test_tied_values_give_as_many_knots_as_they_can_identify(rows, n_knots):
    X = pd.DataFrame({"x": np.repeat(np.arange(len(rows)) - 2, rows)})
    matrix = with_intercept(encoded(X, splines={"x": n_knots}))
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1] == min(n_knots + 2, len(rows))


def test_a_column_of_mostly_zeros_has_its_knots_among_the_other_values():
    X = pd.DataFrame({"x": np.append(np.zeros(9000), np.arange(1, 1001))})
    assert_allclose(
        knots_of(TableEncoder(splines={"x": 6}).fit(X)), [0, 1, 250, 500, 750, 1000], atol=1
    )


@pytest.mark.parametrize("shift", [0, 1e9])
def test_knots_do_not_depend_on_the_partitions(shift):
    X = pd.DataFrame({"x": shift + np.random.default_rng(0).standard_t(2, 60_000)})
    forms = X, dd.from_pandas(X, 3), dd.from_pandas(X.sort_values("x", ignore_index=True), 19)
    first, *others = (knots_of(TableEncoder(splines={"x": 9}).fit(form)) for form in forms)
    assert_array_equal(others, [first, first])
    assert_allclose(np.mean(X.to_numpy() <= first, axis=0), np.linspace(0, 1, 9), atol=2e-3)


def test_a_missing_value_is_the_spline_of_the_mean_and_a_flag():
    X = policies()[["power"]]
    encoder = TableEncoder(splines={"power": 4}).fit(X)
    found = features(encoder, pd.DataFrame({"power": [np.nan, X.power.mean()]}))
    assert found.pop("power_missing").tolist() == [1, 0]
    assert_allclose(found.iloc[0], found.iloc[1])


@pytest.mark.parametrize("form", ["dates", "zoned", "text", "durations", "decimals"])
def test_times_and_text_have_the_spline_of_their_numbers(form):
    sold = policies().sold
    days = (sold - sold.min()).dt.days
    column = {
        "dates": sold,
        "zoned": sold.dt.tz_localize("Asia/Tokyo"),
        "text": sold.astype(str),
        "durations": sold - sold.min(),
        "decimals": (days + 0.5).astype(str),
    }[form]
    found, expected = (encoded(x.to_frame("x"), splines={"x": 5}) for x in (column, days))
    assert_same_features(found.filter(like="spline"), expected)


@pytest.mark.parametrize(
    "pair", [("plan", "grade"), ("age", "plan"), ("urban", "sex"), ("age", "urban")]
)
def test_a_design_spans_patsys_and_has_full_rank(pair):
    patsy = pytest.importorskip("patsy")
    X = policies()[list(pair)]
    splines = {"age": 2} if "age" in pair else None
    ours = encoded(X, splines=splines, interactions=[pair], drop="first")
    theirs = patsy.dmatrix(" * ".join(pair).replace("age", "bs(age, df=3)"), X)
    assert_same_span(with_intercept(ours), np.asarray(theirs))


@pytest.mark.parametrize("n_rows", [900, 40_000])
@pytest.mark.parametrize("empty", [("aux", "low"), ("aux", "mid"), ("gold", "high")])
def test_an_empty_cell_leaves_a_design_of_full_rank(empty, n_rows):
    X = policies(n_rows)[["plan", "grade"]]
    X = X[(X.plan != empty[0]) | (X.grade != empty[1])]
    encoder = TableEncoder(interactions=[("plan", "grade")], drop="first").fit(X)
    assert_same_span(with_intercept(features(encoder, X.drop_duplicates())), np.eye(8))


def test_a_level_with_one_value_gets_no_slope():
    X = policies()[["age", "plan"]]
    X.loc[X.plan == "gold", "age"] = 30
    names = list(encoded(X, interactions=[("age", "plan")], drop="first"))
    assert names == ["age", "plan_basic", "plan_gold", "age:plan_basic"]


@pytest.mark.parametrize("drop", [None, "first"])
def test_an_interaction_of_any_kinds_is_the_product_of_the_features_that_it_names(drop):
    X = policies().assign(note=lambda t: "a " + t.plan + " plan", blank=np.nan)
    columns = ["age", "power", "sex", "plan", "sold", "note", "blank"]
    pairs = [(a, b) for at, a in enumerate(columns) for b in columns[:at]]
    encoder = TableEncoder(
        splines={"age": 3}, interactions=pairs, text="note", n_text_features=8, drop=drop
    ).fit(X)
    unseen = X[:40].assign(sex=["X", "F"] * 20, plan=["new", "new", "gold", "aux"] * 10)
    for rows in (X, unseen, unseen[:1]):
        found = features(encoder, rows)
        products = found.filter(like=":")
        left, right = zip(*(name.split(":") for name in products), strict=True)
        assert_allclose(products, found[list(left)].to_numpy() * found[list(right)].to_numpy())
    assert {"power:age_spline_2", "sold_month_2:plan_gold", "sex_M:power_missing"} <= {*products}
    assert features(encoder, X).filter(like=":").any().all()


def test_wide_interactions_stay_sparse_and_keep_only_the_cells_that_fit_saw():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(300, size=(6000, 2)), columns=["a", "b"]).astype("category")
    matrix = TableEncoder(interactions=[("a", "b")], min_frequency=1).fit_transform(X)
    assert (matrix.shape[1], matrix.nnz) == (600 + len(X.drop_duplicates()), 3 * len(X))


def test_own_units_give_the_same_predictions_from_the_raw_columns():
    X = policies().drop(columns="grade").assign(wait=lambda t: pd.to_timedelta(t.age, "D"))
    pairs = [("age", "power"), ("urban", "plan"), ("sold", "sex"), ("wait", "urban")]
    encoder = TableEncoder(interactions=pairs, drop="first").fit(X)
    scaled = features(encoder, X)
    own = scaled.assign(
        age=X.age,
        power=X.power.fillna(X.power.mean()),
        urban=X.urban,
        wait=X.age,
        sold_trend=(X.sold - pd.Timestamp(0)) / pd.Timedelta(days=365.25),
    )
    for name in own.filter(like=":"):
        own[name] = own[name.split(":")].prod(axis=1)
    change = encoder._layout().to_own_units()
    assert_allclose(with_intercept(own) @ change, with_intercept(scaled), atol=1e-6)


def test_base_levels():
    X = policies()[["sex", "plan", "grade"]].assign(zone=lambda t: pd.Categorical(t.index % 3))
    encoder = TableEncoder(drop={"plan": "basic", "zone": 2}).fit(X)
    expected = ["sex_M", "plan_aux", "plan_gold", "grade_mid", "grade_high", "zone_0", "zone_1"]
    assert_same_features(features(encoder, X), pd.get_dummies(X, dtype=float)[expected])
    assert [source.base for source in encoder._layout().sources] == ["F", "basic", "low", 2]
    assert list(encoded(X[["sex"]].mask(X.plan == "aux"), drop={"sex": None})) == ["sex_F", "sex_M"]


@pytest.mark.parametrize("form", ["arrow", "own categories"])
def test_first_follows_an_order_however_it_is_stored(form):
    X = policies()[["grade"]]
    if form == "arrow":
        X = pa.table(X).to_pandas(types_mapper=pd.ArrowDtype)
    else:
        parts = [X[X.grade != left_out] for left_out in ("low", "high")]
        X = dd.from_map(
            lambda t: t.assign(grade=t.grade.cat.remove_unused_categories()),
            parts,
            enforce_metadata=False,
        )
    names = TableEncoder(drop="first").fit(X).get_feature_names_out()
    assert list(names) == ["grade_mid", "grade_high"]


def study():
    pairs = [("age", "sex"), ("plan", "grade"), ("power", "urban")]
    return TableEncoder(splines={"age": 5, "sold": 3}, interactions=pairs, drop={"plan": "basic"})


def test_workers_learn_from_files_what_one_process_does(client, tmp_path):
    X = policies().sort_values(["plan", "age"], ignore_index=True)
    dd.from_pandas(X, 11).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    assert_same_features(features(study().fit(lazy), lazy), features(study().fit(X), X))


def test_arrays_name_their_columns_by_position():
    X = policies()[["age", "urban"]]
    found = encoded(X.to_numpy(), splines={0: 3}, interactions=[(0, 1)])
    assert_allclose(found, encoded(X, splines={"age": 3}, interactions=[("age", "urban")]))


@pytest.mark.parametrize("form", ["dense", "sparse", "lazy", "pandas", "polars"])
def test_penalty_factor_names_the_encoders_columns(form):
    X = policies()[["age", "power", "sex", "plan"]]
    X = X.assign(town=(X.index % 30).astype("category")) if form == "sparse" else X
    y = np.sin(X.age / 9) + (X.sex == "M")
    encoder = TableEncoder(splines={"age": 3}, interactions=[("age", "sex")], drop="first")
    names = pd.Index(encoder.fit(X).get_feature_names_out())
    given = {"plan_gold": 7, "age": 0, "power": 2, "plan": 3, ("sex", "age"): 50}
    patterns = {r"age_spline_\d": 0, "power.*": 2, "plan_basic": 3, "plan_gold": 7, ".*:.*": 50}
    factors = np.select([names.str.fullmatch(p) for p in patterns], [*patterns.values()], 1)
    expected = Ridge(30, penalty_factor=factors).fit(encoder.transform(X), y)
    if form == "lazy":
        X, y = dd.from_pandas(X, 2), dd.from_pandas(y, 2)
    encoder.set_output(transform=form if form in ("pandas", "polars") else None)
    steps = make_pipeline(encoder, Ridge(30, penalty_factor=given)).fit(X, y)
    assert_allclose(steps[-1].coef_, expected.coef_, atol=1e-6)
    with pytest.raises(ValueError, match=r"names \['agee'\].*encoder's columns, \['age'"):
        steps.set_params(ridge__penalty_factor={"agee": 0}).fit(X, y)


def test_a_saved_study_predicts_as_it_did():
    X = policies()
    steps = make_pipeline(study(), Ridge()).fit(X, np.sin(X.age / 9))
    save_model(steps, file := io.BytesIO())
    for loaded in load_model(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(steps)):
        assert_array_equal(loaded.predict(X), steps.predict(X))
        assert_array_equal(dense(loaded[0].fit_transform(X)), dense(steps[0].transform(X)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"splines": {"agee": 4}}, "splines names 'agee', but X has"),
        ({"splines": {"plan": 4}}, "column 'plan', which holds strings"),
        ({"splines": {"urban": 4}}, "'urban', but a cubic spline needs at least four"),
        ({"splines": {"age": 1}}, "'age' 1 knots"),
        ({"splines": {"age": 4.5}}, "'age' 4.5 knots"),
        ({"splines": {"plan": 4}, "text": "plan"}, "text names column 'plan'"),
        ({"interactions": [("age", "town")]}, "interactions names 'town'"),
        ({"interactions": ("age", "sex")}, "holds 'age', but takes pairs"),
        ({"interactions": [("age", "age")]}, "'age' with itself"),
        (
            {"interactions": [("plan", "sold")], "text": "plan"},
            "'plan' and 'sold' has 262,144 x 11 columns, and the limit is 1,000,000",
        ),
        ({"drop": {"town": "Ayr"}}, "drop names 'town'"),
        ({"drop": {"plan": "tin"}}, r"'plan' the base level 'tin'.*\['aux', 'basic', 'gold'\]"),
        ({"drop": {"plan": 3}}, "'plan' the base level 3"),
        ({"drop": {"urban": 0}}, "'urban' a base level, but it holds numbers"),
    ],
)
def test_a_refusal_names_its_cause(parameters, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder(**parameters).fit(policies())
