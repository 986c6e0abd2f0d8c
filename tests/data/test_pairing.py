"""X, y, weights and offsets are paired rightly or refused, whatever Dask did to their order."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from daskml_cocoa import GBDTRegressor, PoissonRegressor, Ridge, TableEncoder, graph, indexable
from daskml_cocoa.data.lazy.labels import Labels
from tests.data.test_lazy_frames import AB, SHUFFLES, TABLE, merged, refused

EXACT = Ridge(alpha=1e-12).fit(TABLE[AB], TABLE.y)
COUNTS = PoissonRegressor().fit(TABLE[AB], TABLE.k, offset=TABLE.c)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(TABLE, 5).to_parquet(folder)
    return dd.read_parquet(folder)


def shuffled():
    return dd.from_pandas(TABLE, 4).shuffle("k")


def check_fit(X, y, weight=None):
    assert_allclose(Ridge(alpha=1e-12).fit(X, y, weight).coef_[:2], [2, -1])


def check_score(X, y):
    assert EXACT.score(X, y) == pytest.approx(1)


def check_pipeline(X, y):
    steps = make_pipeline(TableEncoder(), Ridge(alpha=1e-12)).fit(X, y)
    assert steps.score(TABLE[AB], TABLE.y) == pytest.approx(1)


def check_validation(X, y):
    model = GBDTRegressor(n_estimators=2).fit(TABLE[AB], TABLE.y, eval_set=[(X, y)])
    expected = np.sqrt(np.mean((model.predict(TABLE[AB]) - TABLE.y) ** 2))
    assert model.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(expected)


def check_offset(X, y):
    p = COUNTS.predict(X, offset=y)
    assert float(p.sum()) == pytest.approx(COUNTS.predict(TABLE[AB], offset=TABLE.y).sum())


def check_indexable(X, y):
    check_fit(*indexable(X, y))


USES = [check_fit, check_score, check_pipeline, check_validation, check_offset, check_indexable]


@pytest.mark.parametrize("check", USES)
def test_a_column_computed_apart_from_a_shuffle_is_paired_by_its_index(check, backend):
    df = shuffled()
    check(df[AB], df.y.compute().sample(frac=1, random_state=0))


@pytest.mark.parametrize("check", USES)
def test_rows_computed_apart_are_refused_if_no_index_tells_their_order(check, stored):
    df = shuffled()
    y = df.y.compute()
    for X, apart in [
        (df[AB], y.to_numpy()),
        (df[AB], y.tolist()),
        (df[AB], y.reset_index(drop=True)),
        (df[AB], df.y.persist()),
        (merged(stored)[AB], merged(stored).y.compute()),
        (df.set_index("k")[AB], df.set_index("k").y.compute()),
    ]:
        with refused():
            check(X, apart)


@pytest.mark.parametrize("check", USES)
def test_x_in_memory_is_not_paired_with_a_lazy_merge(check, stored):
    df = merged(stored)
    with refused():
        check(df[AB].compute(), df.y)


def test_weights_are_checked_too_unless_they_are_all_equal(stored):
    df = merged(stored)
    with refused():
        check_fit(df[AB], df.y, df.k.compute())
    check_fit(df[AB], df.y, np.full(400, 2))
    check_fit(df[AB], df.y, da.ones(400, chunks=150))


def test_row_numbers_given_after_a_shuffle_prove_nothing():
    df = shuffled().assign(one=1)
    for numbered in (
        df.repartition(npartitions=1).reset_index(drop=True).sort_values("k"),
        df.assign(number=df.one.cumsum()).set_index("number"),
    ):
        with refused():
            check_fit(numbered[AB], numbered.y.compute())


@pytest.mark.parametrize("check", USES)
def test_indexes_that_show_the_same_rows_in_two_orders_are_refused(check, backend):
    df = shuffled().persist()
    y = df.y.map_partitions(lambda part: part[::-1]).persist()
    with pytest.raises(ValueError, match="same rows in two orders"):
        check(df[AB].persist(), y)


def test_a_table_that_from_pandas_sorted_is_not_paired_with_its_unsorted_target():
    table = TABLE.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="from_pandas sorted"):
        check_fit(dd.from_pandas(table[AB], 3), table.y)
    check_fit(dd.from_pandas(table[AB], 3, sort=False), table.y)
    check_fit(dd.from_pandas(table[AB].reset_index(drop=True), 3), table.y)


@pytest.mark.parametrize("check", USES)
def test_nor_is_it_paired_with_values_that_have_no_index(check):
    table = TABLE.sample(frac=1, random_state=0)
    df, y = dd.from_pandas(table, 3), table.y.to_numpy()
    for X in (df[AB], dd.from_pandas(table[AB], 3).repartition(npartitions=2)):
        for bare in (y, y.tolist(), table.y.reset_index(drop=True), da.from_array(y, 150)):
            with pytest.raises(ValueError, match=r"from_pandas sorted the rows.*sort=False"):
                check(X, bare)
    check(dd.from_pandas(table[AB], 3, sort=False), y)
    for safe in (df.y.compute().to_numpy(), df.y.to_dask_array()):
        check(df[AB], safe)


def test_a_sorted_table_takes_equal_weights_and_features_that_were_computed_from_it():
    table = TABLE.sample(frac=1, random_state=0)
    df = dd.from_pandas(table, 3)
    check_fit(df[AB], df.y, np.full(400, 2))
    check_fit(df[AB].compute().to_numpy(), df.y)
    with pytest.raises(ValueError, match="from_pandas sorted the rows of y"):
        check_fit(table[AB].to_numpy(), df.y)


@given(st.permutations(range(8)), st.integers(0, 8), st.integers(0, 8))
def test_labels_show_another_order_wherever_they_are_cut(order, one_cut, other_cut):
    def labels(values, cut):
        index = pd.Index(list(values), name="id")
        return Labels.joined([Labels.of(index[:cut]), Labels.of(index[cut:])])

    found = labels(order, one_cut)
    assert found.contradict(labels(range(8), other_cut)) == (list(order) != sorted(order))
    assert not found.contradict(labels(range(1, 9), other_cut))


@pytest.mark.parametrize("step", ["set_index", "sort_values"])
def test_an_order_without_ties_is_safe(step, stored):
    df = getattr(stored, step)("c")
    check_fit(df[AB], df.y.compute().to_numpy())
    check_offset(df[AB], df.y.compute().to_numpy())


def test_a_shuffle_that_only_gives_a_number_is_safe():
    df = dd.from_pandas(TABLE, 4)
    check_fit(df[AB].assign(share=df.c / df.k.nunique()), TABLE.y.to_numpy())


@pytest.mark.parametrize("step", SHUFFLES)
def test_the_remedy_works(step, stored):
    df = SHUFFLES[step](stored).persist()
    check_fit(df[AB].to_dask_array(), df.y.compute())
    check_fit(df[AB].persist(), df.y.persist())
    assert_allclose(EXACT.predict(df[AB].to_dask_array()).compute(), df.y.compute(), atol=1e-9)


@pytest.mark.parametrize("frame", [False, True])
def test_arrays_from_one_merge_are_paired(frame, backend):
    df = merged(dd.from_pandas(TABLE, 4))
    df = df[df.d > -1]
    X, y = df[AB] if frame else df[AB].to_dask_array(), df.y.to_dask_array()
    check_fit(X, y, (df.c > 0).to_dask_array())
    check_score(X, y)


def test_arrays_that_no_shuffle_made_are_paired(stored):
    df = stored[stored.c > 0]
    check_fit(df[["a", "b", "c", "d", "e"]].values, df.y.values)


@pytest.mark.parametrize(
    "step",
    [*SHUFFLES.values(), lambda df: dd.from_pandas(pd.DataFrame({"k": range(50)}), 1).merge(df)],
)
def test_arrays_whose_files_are_fused_differently_are_paired_or_refused(step, stored):
    df = step(stored)
    try:
        check_fit(df[list("abcdefg")].values, df.y.values)
    except ValueError as error:
        if "df.persist()" not in str(error):
            raise


def test_edges_from_a_merge_keep_their_two_ends(stored):
    df, expected = merged(dd.from_pandas(TABLE, 4)), graph.from_edges(TABLE.id, TABLE.k).toarray()
    for ends in ((df.id, df.k), (df.id.values, df.k.values)):
        assert_array_equal(graph.from_edges(*ends).compute().toarray(), expected)
    with refused():
        graph.from_edges(df.id, df.k.compute())


@pytest.mark.parametrize("check", [check_fit, check_pipeline])
@pytest.mark.parametrize("step", [lambda df: df, merged], ids=["files", "merge"])
def test_a_fit_reads_only_the_columns_and_files_that_it_uses(check, step, tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path)
    df = dd.read_parquet(str(tmp_path), filesystem="arrow")
    df = step(df[df.id < 300])
    # Overwrite what is not needed. The files' footers stay, so only reading the data would fail.
    for number, path in enumerate(sorted(tmp_path.iterdir())):
        group, content = pq.read_metadata(path).row_group(0), bytearray(path.read_bytes())
        for column in map(group.column, range(group.num_columns)):
            if column.path_in_schema in "cdefgh" or number == 3:
                start = column.dictionary_page_offset or column.data_page_offset
                content[start : start + 20] = b"\xff" * 20
        path.write_bytes(content)
    with pytest.raises(OSError, match="thrift"):
        df.compute()
    check(df[AB].fillna(0), df.y)
