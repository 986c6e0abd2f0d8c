"""An exported model reads a table's columns as the estimator does."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from daskml_cocoa import GBDTRegressor, Lasso, Ridge, TableEncoder, to_onnx
from tests.export.running import assert_agrees, run, session_of

N_ROWS = 600
TOWNS = ["Zürich", "New York", "東京", "İzmir", "Straße", "ΟΔΟΣ", "서울", "office", "007", "x"]
MODELS = {
    "trees": lambda: GBDTRegressor(n_estimators=8, max_depth=4, min_child_weight=0),
    "linear": lambda: make_pipeline(TableEncoder(), Ridge()),
    "dropped": lambda: make_pipeline(TableEncoder(drop="first"), Ridge()),
    "encoded trees": lambda: make_pipeline(TableEncoder(), GBDTRegressor(n_estimators=8)),
}
each_model = pytest.mark.parametrize("kind", MODELS)


def drawn(values, seed=0, n_rows=N_ROWS):
    values = pd.Series(values)
    return values.sample(n_rows, replace=True, random_state=seed).reset_index(drop=True)


def target(frame):
    """Each distinct value of each column has an effect of its own."""
    rng = np.random.default_rng(0)
    return sum(rng.normal(size=len(frame) + 1)[frame[name].factorize()[0]] for name in frame)


def dates(start, stop, seed=0, zone=None, n_rows=N_ROWS):
    ends = np.array([start, stop], "M8[s]").astype(int)
    seconds = np.random.default_rng(seed).integers(*ends, n_rows).astype("M8[s]")
    found = pd.Series(seconds).mask(np.arange(n_rows) % 17 == 3)
    return found.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else found


def mixed(seed, new=False):
    def of(*values, unseen):
        return drawn([*values, *unseen] if new else values, seed + len(values))

    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": of(*TOWNS, None, unseen=["Ayr", "京都", " zürich"]),
            "plan": of("a", "b", "c", unseen=[None, "d"]).astype("category"),
            "cased": of("Pro", "pro", unseen=["PRO"]),
            "flag": of(True, False, None, True, unseen=[]).astype("boolean"),
            "store": of(3, 10**15, -1, 7, 0, unseen=[4, None]).astype("category"),
            "dose": of(0.1, 0.2, 0.7, unseen=[0.3]).astype("float32").astype("category"),
            "price": of(Decimal("1.10"), Decimal("2.5"), unseen=[Decimal(3)]).astype("category"),
            "band": pd.cut(rng.normal(size=N_ROWS), [-1, 0, 1, 2.5]),
            "term": drawn(pd.to_datetime(["2020-01-01", "2020-04-01", None])).astype("category"),
            "spend": np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.lognormal(size=N_ROWS)),
            "age": of(*range(20, 60), unseen=[np.nan, 99]),
            "joined": dates("2015", "2030" if new else "2016", seed),
            "wait": dates("1970", "1971", seed + 1) - pd.Timestamp(0),
            "blank": of(None, unseen=["now text"]),
            "constant": of(1.5, unseen=[2]),
        }
    )


@each_model
def test_every_kind_of_column(kind):
    train = mixed(0)
    model = MODELS[kind]().fit(train, target(train))
    assert_agrees(model, train)
    assert_agrees(model, mixed(1, new=True))


@pytest.mark.parametrize("kind", ["linear", "encoded trees"])
def test_features_in_single_precision(kind):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(N_ROWS, 3)).astype("float32"))
    assert_agrees(MODELS[kind]().fit(frame, frame.sum(axis=1)), frame, tolerance=1e-6)


@cache
def towns(kind):
    train = pd.DataFrame({"town": drawn([*TOWNS, None])})
    model = MODELS[kind]().fit(train, target(train))
    return model, session_of(model)


@each_model
def test_other_spellings_of_a_level(kind):
    model, session = towns(kind)
    same = [
        *(" ZÜRICH\t", "new york\xa0", "\u3000東京", "i\u0307zmir", "STRASSE", "οδος"),
        *("\u1109\u1165\u110b\u116e\u11af", "oﬃce", "００７", "X"),
        "Zu\u0308rich",
    ]
    others = ["Zurich", "New  York", "NewYork", "7", "xx", "  ", "東", "🙂", "y" * 500]
    frame = pd.DataFrame({"town": [*same, *others, None, *same]})
    found = run(session, frame)["prediction"]
    assert_allclose(found, model.predict(frame))
    assert_allclose(found[: len(TOWNS)], model.predict(pd.DataFrame({"town": TOWNS})))


@given(st.data())
def test_any_text_is_read_alike(data):
    model, session = towns("linear")
    padding = st.text(" \t\n\xa0\u2003\u0301\u00a8", max_size=2)
    recased = st.sampled_from(TOWNS).flatmap(
        lambda town: st.tuples(*(st.sampled_from([c, c.upper(), c.lower()]) for c in town))
    )
    near = st.tuples(padding, recased.map("".join), padding).map("".join)
    texts = data.draw(st.lists(near | st.text(min_size=1), min_size=1, max_size=20))
    frame = pd.DataFrame({"town": texts})
    assert_allclose(run(session, frame)["prediction"], model.predict(frame))


def test_a_missing_string_may_be_what_python_makes_of_one():
    model, session = towns("linear")
    cells = np.array([[""], [None], [np.nan], [pd.NA]], object)
    expected = model.predict(pd.DataFrame({"town": [None, "unseen"]}))
    assert expected[0] != expected[1]
    assert_allclose(session.run(None, {"town": cells})[0], expected[0])


def test_the_empty_string_may_be_a_level():
    train = pd.DataFrame({"note": drawn(["", "a", "None", None])})
    model = MODELS["linear"]().fit(train, target(train))
    assert to_onnx(model).graph.input[0].doc_string == "Text, or 'nan' if missing"
    (found,) = session_of(model).run(None, {"note": train.fillna("nan").to_numpy(object)})
    assert_allclose(found, model.predict(train))


def test_levels_that_spell_dates_or_intervals():
    train = pd.DataFrame(
        {
            "day": drawn(["2020-01-01", "2020-02-01", "2020-03-01"]),
            "due": drawn(["2020-01-01", "never", "2020-03-01 12:00:00", "soon"], 1),
            "band": drawn(["(0, 1]", "(1.0, 2.5]"], 2),
        }
    )
    model = MODELS["trees"]().fit(train, target(train))
    other = {"2020-01-01": "2020-01-01T00:00:00", "2020-03-01 12:00:00": "2020-03-01T12:00:00"}
    other |= {"(0, 1]": "(0.0, 1.0]", "(1.0, 2.5]": "(1, 2.5]"}
    new = train.replace(other).assign(day=pd.to_datetime(train.day))
    assert_allclose(assert_agrees(model, new)["prediction"], model.predict(train))


@pytest.mark.parametrize(
    "zone",
    [
        None,
        "UTC+05:45",
        "Europe/London",
        pytest.param("Australia/Lord_Howe", marks=pytest.mark.thorough),
    ],
)
def test_the_calendar_in_any_year_and_zone(zone):
    train = pd.DataFrame({"when": dates("2019", "2021", zone=zone)})
    never = dates("9999-01-02", "9999-12-30", zone=zone, n_rows=20).to_frame("when")
    train = pd.concat([train, never], ignore_index=True)
    model = MODELS["linear"]().fit(train, target(train))
    halves = np.arange("2024-02-27", "2024-11-02", 1800, "M8[s]")
    edges = pd.Series(np.concatenate([halves, halves - 1]))
    edges = edges.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else edges
    ages = [dates(*years, zone=zone, n_rows=3000) for years in (("1700", "2100"), ("2100", "9000"))]
    assert_agrees(model, pd.concat([train.when, edges, *ages]).to_frame("when"))


@pytest.mark.parametrize("drop", [None, "first"])
@pytest.mark.parametrize("last", [Ridge(), GBDTRegressor(n_estimators=8)], ids=["linear", "trees"])
def test_splines_and_interactions(last, drop):
    encoder = TableEncoder(
        splines={"spend": 6, "age": 2, "joined": 4, "wait": 3},
        interactions=[("town", "plan"), ("spend", "plan"), ("spend", "age"), ("joined", "flag")],
        drop=drop,
    )
    train = mixed(0)
    model = make_pipeline(encoder, last).fit(train, target(train))
    assert_agrees(model, pd.concat([train, mixed(1, new=True)]).astype({"store": "category"}))


@pytest.mark.parametrize("kind", ["trees", "linear", "encoded trees"])
def test_thousands_of_levels(kind):
    names = [f"Product №{number}" for number in range(3200)]
    train = pd.DataFrame({"item": names[:3000] * 10, "size": np.arange(30_000) % 7})
    model = MODELS[kind]()
    model.fit(train, target(train))
    if kind == "trees":
        assert np.diff(model._forest.category_starts).max() > 1000
    new = pd.DataFrame({"item": [*names, *map(str.upper, names), None], "size": 3})
    assert_agrees(model, new)
    assert to_onnx(model).ByteSize() < 400_000


@pytest.mark.parametrize("n_rows", [0, 1, 64, 65, N_ROWS])
def test_a_forest_of_many_sets_takes_any_number_of_rows(n_rows):
    model, session, X = many_sets()
    assert_allclose(run(session, X[:n_rows])["prediction"], model.predict(X)[:n_rows], atol=1e-9)


@cache
def many_sets():
    X = pd.DataFrame({name: drawn(range(25), seed) for seed, name in enumerate("abc")})
    X = X.astype("category").assign(x=np.arange(N_ROWS) % 11)
    model = GBDTRegressor(n_estimators=30, min_child_weight=0).fit(X, np.c_[target(X), X.x])
    assert "Loop" in [node.op_type for node in to_onnx(model).graph.node]
    return model, session_of(model), X


def test_levels_that_no_tree_uses_are_not_written():
    people = [f"person{number}@example.org" for number in range(50)]
    train = pd.DataFrame({"who": drawn(people), "x": np.arange(N_ROWS)})
    model = GBDTRegressor(n_estimators=2, max_depth=1).fit(train, train.x)
    assert b"example.org" not in to_onnx(model).SerializeToString()
    assert_agrees(model, train)


def test_a_model_that_uses_no_column():
    train = mixed(0)
    assert_agrees(make_pipeline(TableEncoder(), Lasso(1e3)).fit(train, target(train)), train)


def test_columns_that_cannot_be_exported_are_named():
    y = np.arange(N_ROWS) % 2
    reviews = pd.DataFrame({"review": drawn(["good value", "poor fit"])})
    with pytest.raises(ValueError, match="Column 'review' holds free text"):
        to_onnx(make_pipeline(TableEncoder(text="review"), Ridge()).fit(reviews, y))
    cards = pd.DataFrame({"card": pd.Categorical(2**60 + y)})
    with pytest.raises(ValueError, match="column 'card' have more digits"):
        to_onnx(MODELS["trees"]().fit(cards, y))
