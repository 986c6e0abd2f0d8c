"""Random chains of DataFrame steps over Parquet and CSV, against the same steps in pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.catalogue import CLASSIFIERS, make

FEATURES = ["a", "b", "c"]
METHODS = ["predict", "predict_proba", "predict_log_proba", "decision_function", "apply"]
METHODS += ["staged_predict", "staged_predict_proba"]
SIDE = pd.DataFrame({"k": range(2, 30), "z": np.arange(28.0)})


def lazy(df):
    return isinstance(df, dd.DataFrame)


def merge(df, how, npartitions, **options):
    side = SIDE.rename(columns={"z": f"z{len(df.columns)}"})
    side = side.drop(columns=[c for c in side.columns[1:] if c in df.columns])
    if not lazy(df):
        return df.merge(side, on="k", how=how)
    return df.merge(dd.from_pandas(side, npartitions), on="k", how=how, **options)


def concat(df):
    more, earlier = df[df.b > 1], sum(name.startswith("added") for name in df.columns)
    more = more.assign(id=more.id + 1000 * 2**earlier, c=more.c + 0.5)
    return (dd if lazy(df) else pd).concat([df, more]).assign(**{f"added{earlier}": 0})


STEPS = {
    "subset": lambda df: df[[c for c in df.columns if not c.startswith("spare")]],
    "drop": lambda df: df.drop(columns="spare0", errors="ignore"),
    "filter": lambda df: df[df.a > -1],
    "empty a file": lambda df: df[(df.id < 40) | (df.id >= 80)],
    "fillna": lambda df: df.fillna({"c": 1.0}),
    "astype": lambda df: df.astype({"b": "float32"}),
    "assign": lambda df: df.assign(a=df.a + df.b / 4),
    "merge": lambda df: merge(df, "inner", 3),
    "left merge": lambda df: merge(df, "left", 7),
    "broadcast": lambda df: merge(df, "inner", 2, broadcast=True),
    "look up": lambda df: merge(df, "left", 1),
    "shuffle": lambda df: df.shuffle("k") if lazy(df) else df,
    "sort": lambda df: df.sort_values("k"),
    "set_index": lambda df: df.assign(key=df.k % 11).set_index("key"),
    "reset_index": lambda df: df.reset_index(drop=True),
    "concat": concat,
    "repartition": lambda df: df.repartition(npartitions=3) if lazy(df) else df,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    rng, n_rows = np.random.default_rng(0), 240
    # Sixteenths survive CSV and float32, and no column has more values than the trees have bins.
    table = pd.DataFrame(np.round(16 * rng.normal(size=(n_rows, 3))) / 16, columns=FEATURES)
    table["y"] = 2 * table.a - table.b + table.c + rng.normal(size=n_rows)
    table["c"] = table.c.mask(rng.random(n_rows) < 0.1)
    table = table.assign(
        id=range(n_rows), k=rng.integers(30, size=n_rows), weight=rng.integers(1, 4, n_rows)
    )
    table = table.assign(**{f"spare{i}": 0.0 for i in range(8)})  # so that Dask fuses files
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(table, 6).to_parquet(folder / "parquet")
    dd.from_pandas(table, 6).to_csv(folder / "csv" / "*.csv", index=False)
    return table, folder


def arguments(name, df):
    return df[FEATURES].fillna(0), df.y > 0 if name in CLASSIFIERS else df.y, df.weight


def last_column(output):
    output = output if hasattr(output, "ndim") else list(output)[-1]
    return output if output.ndim == 1 else output[:, -1]


def check_chain(files, form, steps, name):
    table, folder = files
    df = dd.read_csv(folder / "csv" / "*.csv") if form == "csv" else dd.read_parquet(folder / form)
    for step in steps:
        table, df = STEPS[step](table), STEPS[step](df)
    table = table.sort_values("id")
    given, in_memory = arguments(name, df), arguments(name, table)
    model, expected = make(name).fit(*given), make(name).fit(*in_memory)
    assert model.score(*given) == pytest.approx(expected.score(*in_memory), abs=1e-5)
    methods = [method for method in METHODS if hasattr(model, method)]
    columns = {method: last_column(getattr(model, method)(given[0])) for method in methods}
    beside = df.assign(**columns)[["id", *methods]].compute().sort_values("id")
    assert_array_equal(beside.id, table.id)
    for method in methods:
        right = last_column(getattr(expected, method)(in_memory[0]))
        assert_allclose(beside[method], right, atol=1e-4, err_msg=method)

    # Alone, the predictions are in the frame's order, or else they carry its index.
    alone, right = model.predict(given[0]).compute(), beside.set_index("id").predict
    if isinstance(alone, pd.Series):
        assert {"merge", "left merge", "broadcast", "shuffle", "sort", "set_index"} & set(steps)
        assert_allclose(np.sort(alone), np.sort(right), atol=1e-9)
    else:
        assert_allclose(alone, right[df.id.compute()], atol=1e-9)


CHAINS = {
    "form": st.sampled_from(["parquet", "csv"]),
    "steps": st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    "name": st.sampled_from(["Ridge", "LogisticRegression", "GBDTRegressor", "GBDTClassifier"]),
}


@settings(max_examples=3)
@example(form="parquet", steps=["look up", "filter"], name="Ridge")
@example(form="parquet", steps=["repartition", "set_index", "concat"], name="Ridge")
@given(**CHAINS)
def test_any_chain_gives_what_pandas_gives(files, form, steps, name):
    check_chain(files, form, steps, name)


@pytest.mark.thorough
@settings(max_examples=30)
@given(**CHAINS)
def test_any_chain_gives_what_pandas_gives_on_either_backend(files, backend, form, steps, name):
    check_chain(files, form, steps, name)
