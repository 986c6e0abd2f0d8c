"""What we assume about Dask's private parts. If one of these fails, Dask has changed."""

import os
import subprocess
import sys
import time

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._shuffle import ShuffleBase

from daskml_cocoa.data._dask import expressions, lineage, shuffles

TABLE = pd.DataFrame({"id": range(60), "k": [0, 1, 2, 3, 4] * 12})


def graph_of(data):
    return data.to_delayed(optimize_graph=False)[0].dask


@pytest.mark.parametrize("method", ["disk", "simple", "tasks", "p2p"])
def test_shuffles_are_known_by_the_names_of_their_tasks(method):
    df = dd.from_pandas(TABLE, 3)
    with dask.config.set({"dataframe.shuffle.method": method}):
        joined = df.merge(df, on="k", broadcast=False)
        for each in (df.shuffle("k"), df.sort_values("k"), df.set_index("k"), joined):
            for data in (each, each.values):
                assert shuffles.pending(data)
        assert [len(keys) for keys in shuffles.outputs(graph_of(df.shuffle("k"))).values()] == [3]
        assert shuffles.pending(df.merge(df.repartition(npartitions=2), on="k", broadcast=True))


def test_a_shuffle_in_stages_is_known_by_its_last():
    df = dd.from_pandas(TABLE, 9).shuffle("k", shuffle_method="tasks", max_branch=3)
    assert [len(keys) for keys in shuffles.outputs(graph_of(df)).values()] == [9, 9]


def test_dask_has_no_other_way_to_move_rows():
    def with_own_tasks(kind):
        below = {name for each in kind.__subclasses__() for name in with_own_tasks(each)}
        return below | ({kind.__name__} if "_layer" in vars(kind) else set())

    shuffling = {"ShuffleBase", "SimpleShuffle", "TaskShuffle", "DiskShuffle", "P2PShuffle"}
    assert with_own_tasks(ShuffleBase) == shuffling
    assert with_own_tasks(Merge) == {"HashJoinP2P", "BroadcastJoin"}


def test_an_inner_merge_onto_one_partition_counts_as_a_shuffle():
    df, one = dd.from_pandas(TABLE, 3), dd.from_pandas(TABLE[:5], 1)
    for form in (lambda df: df, lambda df: df.fillna(0).values):
        assert shuffles.pending(form(one.merge(df, on="k")))
        assert not shuffles.pending(form(df.merge(one, on="k")))


def test_other_steps_and_persisted_shuffles_are_not(backend):
    df = dd.from_pandas(TABLE, 3)
    looked_up = df.merge(TABLE[:5], on="k", how="left")
    for data in (df[df.k > 0], looked_up, df.merge(df, on="k").persist()):
        assert not shuffles.pending(data)
        assert not shuffles.pending(data.values)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_a_shuffle_keeps_the_order_of_rows_however_late_they_come(method, request):
    def first_is_late(part):
        time.sleep(0.1 * (0 in part.index))
        return part

    get = request.getfixturevalue("client").get if method == "p2p" else dask.threaded.get
    df = dd.from_pandas(TABLE, 3).map_partitions(first_is_late, meta=TABLE[:0])
    parts = df.shuffle("k", shuffle_method=method).to_delayed(optimize_graph=False)
    graph = shuffles.repeatable(shuffles.repeatable(parts[0].dask))
    found = get(graph, [part.key for part in parts], num_workers=3)
    assert sum(map(len, found)) == 60
    assert all(part.id.is_monotonic_increasing for part in found)


def test_frames_have_the_same_partitions_until_a_step_moves_rows_between_them():
    df = dd.from_pandas(TABLE, 3).shuffle("k")
    assert lineage.same_partitions(df, df[["id"]].fillna(0))
    assert not lineage.same_partitions(df, df.shuffle("id"))
    assert not lineage.same_partitions(df, df.persist())


def test_a_predicted_column_shares_the_shuffle_of_its_frame():
    df = dd.from_pandas(TABLE.assign(spare=0), 3).shuffle("k").assign(twice=lambda df: 2 * df.id)
    ids, empty = df[["id"]], pd.Series([], dtype=float)
    inputs = [df[["twice"]], dask.delayed(2)]
    half = expressions.column(ids, lambda _, X, n: X.twice.values / n, inputs, empty, True)
    both = ids.assign(half=half)
    assert len(shuffles.outputs(graph_of(both.optimize()))) == 1
    assert both.compute().eval("id == half").all()


PLANNED_ARRAYS = """
import dask.array as da, dask.dataframe as dd, pytest
from daskml_cocoa import TableEncoder, Ridge, graph

df = dd.from_dict({"a": range(9), "b": range(9)}, npartitions=2)
encoder = TableEncoder().fit(df)
for call in (
    lambda: Ridge().fit(da.ones((9, 2)), df.b),
    lambda: encoder.transform(df),
    lambda: graph.from_edges(df.a, df.b),
):
    with pytest.raises(ValueError, match="array.query-planning"):
        call()
"""


def test_planned_arrays_are_refused_by_the_name_of_their_setting():
    settings = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}  # read once, at import
    subprocess.run([sys.executable, "-c", PLANNED_ARRAYS], env=settings, check=True)
