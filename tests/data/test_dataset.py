import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from daskml_cocoa.data import Dataset, map_rows
from daskml_cocoa.runtime import Shards


def gathered(blocks):
    with Shards(blocks) as shards:
        return shards.map(lambda shard: shard.block)


def test_a_filtered_table_gets_one_encoding(backend):
    table = pd.DataFrame(
        {
            "size": pd.array([9, 9, 1, None, 3, 4], "Int64"),
            "town": ["x", "x", "b", "c", None, "a"],
            "y": list("nnynyy"),
        }
    )
    lazy = dd.from_pandas(table, npartitions=3)
    lazy = lazy[lazy["size"].fillna(0) < 9]
    X = lazy.drop(columns="y")
    expected = [[1, 1], [np.nan, 2], [3, np.nan], [4, 0]]
    with Dataset(X, lazy.y, np.arange(4.0), task="classification", raw=True) as data:
        blocks = gathered(data.row_blocks(3))
        assert (data.classes.tolist(), data.class_totals.tolist()) == (["n", "y"], [1, 5])
        assert data.targets()[0].tolist() == [1, 0, 1, 1]
    np.testing.assert_array_equal(np.vstack([block.X for block in blocks]), expected)
    np.testing.assert_array_equal(map_rows(np.copy, X, data.schema, raw=True).compute(), expected)


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_sparse_chunks_are_regrouped_both_ways(backend, form):
    dense = sp.random_array((40, 9), density=0.3, rng=0).toarray()
    X = da.from_array(dense, (15, 4)).map_blocks(form, meta=dense[:0])
    with Dataset(X) as data:
        rows, columns = gathered(data.row_blocks(4)), gathered(data.column_blocks(2))
    assert {block.X.format for block in rows} == {"csr"}
    assert {block.X.format for block in columns} == {"csc"}
    np.testing.assert_array_equal(sp.vstack([block.X for block in rows]).toarray(), dense)
    np.testing.assert_array_equal(sp.hstack([block.X for block in columns]).toarray(), dense)
    sums = map_rows(lambda block: block @ np.ones(9), X, data.schema)
    np.testing.assert_allclose(sums.compute(), dense.sum(axis=1))


def test_the_rows_of_a_sparse_matrix_are_split_without_a_copy():
    X = sp.csr_array(np.arange(1.0, 4097).reshape(512, 8))
    with Dataset(X) as data:
        blocks = [block.X for block in gathered(data.row_blocks(4))]
    assert (sp.vstack(blocks) != X).nnz == 0
    assert all(np.shares_memory(each.data, X.data) for each in blocks)
    assert all(np.shares_memory(each.indices, X.indices) for each in blocks)


def test_blocks_merge_and_split_by_size_and_copy_nothing_needlessly():
    X = np.zeros((4096, 32), np.float32)
    with Dataset(da.from_array(X, (8, 32))) as data:
        assert len(data.row_blocks()) == 1
    with Dataset(X) as data:
        blocks = gathered(data.row_blocks(block_bytes=X.nbytes // 3))
    assert [block.start for block in blocks] == [0, 1024, 2048, 3072]
    assert all(np.shares_memory(block.X, X) and not block.X.flags.writeable for block in blocks)


def test_the_fingerprint_sees_every_value():
    def fingerprint(X, y):
        with Dataset(X, y) as data:
            return data.fingerprint()

    X, y = np.eye(5), np.arange(5.0)
    assert fingerprint(X, y) == fingerprint(X.copy(), y.copy())
    assert len({fingerprint(X, y), fingerprint(X[::-1], y), fingerprint(X, -y)}) == 3


def test_further_inputs_stay_beside_their_rows(backend):
    X, margin = np.arange(40.0).reshape(20, 2), np.arange(60).reshape(20, 3)
    qid = 2**62 + np.arange(20) // 3
    extra = {
        "offset": dd.from_pandas(pd.Series(X[:, 0]), npartitions=3),
        "base_margin": da.from_array(margin, (7, 2)),
        "qid": da.from_array(qid, 6),
        "absent": None,
    }
    with Dataset(da.from_array(X, (8, 2)), X[:, 1], extra=extra) as data:
        assert data.extra_shapes == {"offset": (), "base_margin": (3,), "qid": ()}
        rows = gathered(data.row_blocks(4))
        first, _ = gathered(data.with_targets(data.column_blocks(2)))
    for name, expected in {"offset": X[:, 0], "base_margin": margin, "qid": qid}.items():
        assert np.concatenate([block.extra[name] for block in rows]).tolist() == expected.tolist()
        assert first.extra[name].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"offset": np.zeros(3)}, "X has 4 rows and offset has 3"),
        ({"offset": [0, 1, np.inf, 2]}, "offset contains infinity"),
        ({"qid": ["a", "a", None, "b"]}, "qid contains NaN"),
        ({"qid": np.zeros((4, 2))}, "qid must have one column"),
    ],
)
def test_bad_further_inputs_are_named(extra, message):
    with pytest.raises(ValueError, match=message), Dataset(np.eye(4), np.ones(4), extra=extra):
        pass


def test_further_inputs_change_the_fingerprint():
    def fingerprint(**extra):
        with Dataset(np.eye(2), np.ones(2), extra=extra) as data:
            return data.fingerprint()

    choices = [{}, {"offset": [0, 1]}, {"offset": [0, 2]}, {"qid": ["a", "b"]}, {"qid": ["a", "a"]}]
    assert len({fingerprint(**extra) for extra in choices}) == len(choices)
    assert fingerprint(offset=None) == fingerprint()
