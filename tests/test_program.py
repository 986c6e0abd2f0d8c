"""A program calls kernels as Python would, which depends on how numba passes arguments."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._program import Program


class Inputs(NamedTuple):
    table: np.ndarray
    records: np.ndarray
    shifts: tuple[int, int]


@kernel
def mix(inputs, nothing, flag, out):
    for i in range(len(out)):
        out[i] += inputs.table[i, -1] * inputs.records[i].b + inputs.shifts[np.int64(flag)]


@kernel
def count_down(left):
    if left[0] < 0:
        raise ValueError
    left[0] -= 1
    return left[0] == 0


def test_every_kind_of_argument_arrives():
    records = np.array([(1, 0.5), (2, 1.5), (3, -2.0)], [("a", np.int64), ("b", float)])
    inputs = Inputs(readonly(np.arange(24).reshape(6, 4))[::-2], records, (7, -9))
    out, left = np.zeros(3), np.array([4])
    program = Program([partial(count_down, left), partial(mix, inputs, None, True, out)])
    assert not program.run()
    np.testing.assert_array_equal(out, once := inputs.table[:, -1] * records["b"] - 9)
    assert program.run(repeat=True)
    np.testing.assert_array_equal(out, 3 * once)


def test_a_failure_is_not_lost():
    with pytest.raises(RuntimeError, match="count_down"):
        Program([partial(count_down, np.array([-1]))]).run()
    with pytest.raises(TypeError, match="float"):
        Program([partial(count_down, 1.0)])
