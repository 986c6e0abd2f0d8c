import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from daskml_cocoa.io.values import Decoder, Encoder, Unsaved


def round_trip(value, **options):
    encoder = Encoder(lambda kind: None)
    text = json.dumps(encoder.encode(value, **options), allow_nan=False)
    return Decoder(None, encoder.arrays).decode(json.loads(text))


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
NESTED = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(LEAVES, inner)
)


@settings(max_examples=100)
@given(NESTED)
def test_nested_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.array([["a", None]], object),
        np.array(["a", "bc"]),
        np.array(["2020-01-01"], "datetime64[D]"),
        {"array": 0},
        Path("a/b"),
        Decimal("0.10"),
        datetime.date(2020, 2, 29),
        datetime.datetime(2020, 2, 29, 12, tzinfo=datetime.UTC),
    ],
    ids=repr,
)
def test_other_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


def test_code_is_saved_by_name_or_refused():
    assert round_trip([json.loads], by_name=True) == [Unsaved("json.loads")]
    with pytest.raises(ValueError, match="cannot hold"):
        round_trip(json.loads)


def test_a_sparse_matrix_with_a_stray_index_is_refused():
    matrix = sp.eye_array(3, format="csr")
    assert (round_trip(matrix) != matrix).nnz == 0
    matrix.indices[1] = 3
    with pytest.raises(ValueError, match="indices must be"):
        round_trip(matrix)
