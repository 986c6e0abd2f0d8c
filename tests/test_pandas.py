"""What we assume about pandas' private parts. If this fails, they have changed."""

import numpy as np
import pandas as pd

from daskml_cocoa._pandas import column_arrays


def test_column_arrays_come_in_order_in_their_own_types():
    frame = pd.DataFrame({"a": [1.5], "b": pd.Categorical(["x"]), "c": [2], "d": [3.5]})
    a, b, c, d = column_arrays(frame[["d", "b", "c", "a"]])
    assert [type(column) for column in (a, b, c)] == [np.ndarray, pd.Categorical, np.ndarray]
    assert [column.tolist() for column in (a, b, c, d)] == [[3.5], ["x"], [2], [1.5]]
