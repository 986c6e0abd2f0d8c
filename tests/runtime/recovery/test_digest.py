"""A digest must see every change of values, and nothing else."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed.protocol import deserialize, serialize

from daskml_cocoa.runtime.recovery.digest import Expected, InputChanged, digest

VALUES = np.random.default_rng(0).permutation(60).reshape(12, 5) - 7
WORDS = np.char.add("w", VALUES.astype(str)).astype(object)


def rows_of(values, make=np.asarray):
    return lambda order: make(values[order])


def table(dtype):
    return lambda values: pd.DataFrame(values).astype(dtype)


CHUNKS = {
    **{t: rows_of(VALUES.astype(t)) for t in ("f2", "f4", "f8", ">f8", "g", "i1", "U3", "O")},
    "bool": rows_of(np.eye(12, dtype=bool)),
    "fortran": rows_of(VALUES, np.asfortranarray),
    "strided": rows_of(VALUES, lambda values: np.asfortranarray(values)[:, ::2]),
    "vector": rows_of(VALUES, lambda values: values[:, 0]),
    "masked": rows_of(VALUES, lambda values: np.ma.masked_less(values, 0)),
    **{f: rows_of(VALUES, getattr(sp, f"{f}_array")) for f in ("csr", "csc", "coo", "lil")},
    **{
        t: rows_of(VALUES, table(t))
        for t in ("float64", "Int64", "double[pyarrow]", "category", "Sparse[int]", "M8[s]")
    },
    **{f"text {t}": rows_of(WORDS, table(t)) for t in ("object", "string[pyarrow]", "category")},
    "decimal": rows_of(VALUES, lambda values: pd.Series(map(Decimal, values[:, 0].tolist()))),
    "wide": rows_of(np.tile(VALUES, 20), pd.DataFrame),
}


@pytest.mark.parametrize("name", CHUNKS)
def test_a_digest_survives_travel_and_sees_any_change_of_rows(name):
    make, rows = CHUNKS[name], np.arange(12)
    expected = Expected("chunk 3 of X", digest(make(rows)))
    expected.compare(digest(make(rows)))
    expected.compare(digest(pickle.loads(pickle.dumps(make(rows)))))
    expected.compare(digest(deserialize(*serialize(make(rows)))))
    swapped, repeated = rows.copy(), rows.copy()
    swapped[[4, 5]], repeated[-1] = (5, 4), 0
    for order in (swapped, repeated, rows[:-1], rows[::-1], rows[:0]):
        with pytest.raises(InputChanged, match="chunk 3 of X changed"):
            expected.compare(digest(make(order)))


def test_every_bit_counts():
    matrix = np.random.default_rng(0).normal(size=(4, 3))
    digests = {digest(matrix), digest(-matrix)}
    for bit in range(8 * matrix.nbytes):
        changed = matrix.copy()
        changed.reshape(-1).view(np.uint8)[bit // 8] ^= 1 << bit % 8
        digests.add(digest(changed))
    assert len(digests) == 2 + 8 * matrix.nbytes


def test_how_equal_values_are_stored_does_not_count():
    assert digest(VALUES) == digest(np.asfortranarray(VALUES))
    assert digest(np.array(["ab", "".join("ab")], object)) == digest(np.array(["ab"] * 2, object))

    text = pd.Series(["b", "a", None, "b"], dtype="string[pyarrow]")
    assert digest(text) == digest(pd.concat([text[:1], text[1:]]).set_axis([9, 8, 7, 6]))
    one, other = (text.astype(pd.CategoricalDtype(list(levels))) for levels in ("ab", "cba"))
    assert digest(one) == digest(other)

    untidy = sp.csr_array(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    before = digest(untidy)
    untidy.sum_duplicates()
    assert digest(untidy.copy()) == before
