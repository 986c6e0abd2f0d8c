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
