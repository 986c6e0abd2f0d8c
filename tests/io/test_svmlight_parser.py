import io
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from daskml_cocoa.io.svmlight_parser import MalformedLine, parse


def assert_rounds_like_python(tokens):
    expected = np.array([float(token) for token in tokens])
    rows = parse("".join(f"{token} 1:{token}\n" for token in tokens).encode())
    assert_array_equal(rows.labels.view(np.int64), expected.view(np.int64))
    assert_array_equal(rows.values.view(np.int64), expected.view(np.int64))


@pytest.mark.parametrize(
    "spelling", ["{!r}", "{:.6g}", "{:.16g}", "{:+.18E}", "{:.25e}", "{:.30f}"]
)
def test_numbers_of_every_size_round_like_python(spelling):
    rng = np.random.default_rng(0)
    powers = np.r_[rng.uniform(-320, 305, 10_000), rng.uniform(-8, 8, 10_000)]
    numbers = rng.standard_normal(len(powers)) * 10**powers
    assert_rounds_like_python([spelling.format(number) for number in numbers.tolist()])


@pytest.mark.parametrize("digits", [17, 18, 19, 20, 60])
def test_numbers_halfway_between_two_floats_round_like_python(digits):
    lower = 10 ** np.random.default_rng(digits).uniform(-30, 30, 5_000)
    with localcontext(prec=200):
        halves = [(Decimal(x) + Decimal(np.nextafter(x, np.inf))) / 2 for x in lower]
    assert_rounds_like_python([f"{half:.{digits - 1}e}" for half in halves])


def test_rare_spellings_read_like_python():
    rare = "-0 .5 5. 1e0 00012 nan -inf Infinity 1e999 1e-999 0e999 9007199254740993 4.9e-324"
    long = ["1e" + "9" * 30, "0." + "0" * 400 + "1e400", "9" * 19, "9" * 400]
    assert_rounds_like_python([*rare.split(), *long])


PIECES = [
    *(b"0", b"1", b"7", b"42", b"-1", b"0.25", b"99999999999999999999", b"nan", b"qid:3", b"qi"),
    *(b" 1:", b" 2:", b" 30:", b" 4:1", b" 50:2.5", b"\n1", b"\n-1 ", b"\r\n", b"\n", b"\t", b" "),
    *(b":", b".", b"e", b"E-", b"+", b"#", b",", b"\xff", b"\x0c"),
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map(b"".join))
def test_what_it_accepts_is_what_scikit_learn_reads(text):
    text = b"1 0:1\n1" + text
    try:
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    except (ValueError, OverflowError):
        with pytest.raises(MalformedLine):
            parse(text)
        return
    try:
        rows = parse(text)
    except MalformedLine as error:
        if "'qid" not in error.args[1]:
            raise
        return
    for ours, theirs in zip(rows, [y, X.data, X.indices, X.indptr], strict=False):
        assert_array_equal(ours, theirs)


def test_damaged_text_is_parsed_or_refused_within_bounds():
    """The kernel checks its bounds, so a stray read or write would raise IndexError here."""
    rng = np.random.default_rng(0)
    clean = np.frombuffer(b"+1 qid:2 1:0.5 12:-3e-2 # x\r\n\n-1\t3:1.25E+3 4:7\r2\n0 9:1", np.uint8)
    outcomes = set()
    for _ in range(20_000):
        text = clean[rng.integers(8) : rng.integers(len(clean) + 1)].copy()
        hit = rng.random(len(text)) < 0.05
        text[hit] = rng.choice(clean if rng.random() < 0.7 else 256, hit.sum())
        n_lines = len(text.tobytes().splitlines())
        try:
            rows = parse(text.tobytes(), highest=99)
        except MalformedLine as error:
            outcomes.add("refused")
            line = error.args[0]
        else:
            outcomes.add("parsed")
            line = rows.n_lines
            assert rows.indptr[-1] == len(rows.values) == len(rows.indices)
            assert (np.diff(rows.indptr) >= 0).all()
            assert ((rows.indices >= 0) & (rows.indices <= 99)).all()
        assert line <= n_lines
    assert outcomes == {"parsed", "refused"}
