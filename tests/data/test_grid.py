"""Planning blocks: the right pieces, with work in proportion to the chunks."""

import sys
from functools import partial

import dask.array as da
import numpy as np
import pytest

from daskml_cocoa.data import Dataset


def lines_run(function):
    count = 0

    def trace(frame, event, arg):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("method", ["row_blocks", "column_blocks"])
def test_planning_is_linear_in_the_chunks(method):
    def work(n):
        if method == "row_blocks":
            inputs = (
                da.ones((6 * n, 2), chunks=6),
                da.ones(6 * n, chunks=5),
                da.ones(6 * n, chunks=7),
            )
        else:
            inputs = (da.ones((2, 6 * n), chunks=6),)
        with Dataset(*inputs) as data:
            return lines_run(partial(getattr(data, method), n))

    assert work(160) < 4.4 * work(40)


@pytest.mark.parametrize("n_blocks", [1, 2, 3, 4, 7])
def test_blocks_hold_the_input_whatever_chunks_are_empty(n_blocks):
    X, y = np.arange(70.0).reshape(10, 7), np.arange(10.0)
    lazy = da.from_array(X, ((0, 3, 0, 0, 1, 6, 0), (2, 0, 5)))
    with Dataset(lazy, da.from_array(y, ((4, 0, 6),)), da.from_array(y + 1, 3)) as data:
        rows = [recipe.build_here() for recipe in data.row_blocks(n_blocks).recipes]
        columns = [recipe.build_here() for recipe in data.column_blocks(n_blocks).recipes]
    np.testing.assert_array_equal(np.vstack([block.X for block in rows]), X)
    np.testing.assert_array_equal(np.hstack([block.X for block in columns]), X)
    np.testing.assert_array_equal(np.hstack([block.y for block in rows]), y)
    np.testing.assert_array_equal(np.hstack([block.weight for block in rows]), y + 1)
