"""LIBSVM text to CSR arrays. Every number is rounded exactly as Python's `float` rounds it."""

from fractions import Fraction
from typing import NamedTuple

import numba  # noqa: F401  (a package before its modules: see `_lazy`)
import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

MAX_INDEX = 2**31 - 2  # so that the width fits 32 bits too

TAB, LF, CR, SPACE, HASH, PLUS, MINUS, POINT, ZERO, NINE, COLON = b"\t\n\r #+-.09:"
LOWER_E, UPPER_E, Q, I, D = b"eEqid"  # noqa: E741

OK, NOT_A_PAIR, TOO_LOW, TOO_HIGH, UNSORTED, NOT_A_NUMBER, NO_QUERY = range(7)
CAUSES = {
    NOT_A_PAIR: "{token} is not index:value, with a whole number from 0 up as the index",
    TOO_LOW: "{token} has index 0, but zero_based=False. Pass zero_based=True",
    TOO_HIGH: "{token} has an index above {highest}, the highest that {limit} allows",
    UNSORTED: "{token} is out of order. The indices of a line must rise and not repeat",
    NOT_A_NUMBER: "{token} is not a number. A line is one numeric label, then index:value "
    "pairs, separated by blanks, in ASCII or UTF-8",
    NO_QUERY: "query_id=True needs qid:n after each label, with a whole number of 64 bits, but "
    "found {token}",
}

MAX_POWER = 250
EXACT_POWERS = np.array([float(10**power) for power in range(23)])


def _powers_of_ten() -> tuple[Array, Array]:
    """Return each power of ten as its leading 64 bits, and the scale of a product's high word."""
    leading, scales = [], []
    for power in range(-MAX_POWER, MAX_POWER + 1):
        exact = Fraction(10) ** power
        scale = exact.numerator.bit_length() - exact.denominator.bit_length() + (power >= 0)
        leading.append(int(exact * Fraction(2) ** (64 - scale)))
        scales.append(2.0**scale)
    return np.array(leading, np.uint64), np.array(scales)


LEADING_BITS, SCALES = _powers_of_ten()


class ParsedLines(NamedTuple):
    """Parsed lines, with indices as written."""

    labels: Array
    values: Array
    indices: Array
    indptr: Array
    n_lines: int
    query_ids: Array  # empty unless asked for


class MalformedLine(ValueError):
    """Its arguments are the line, counted from 1, and the cause."""


def parse(
    text: bytes, lowest: int = 0, highest: int = MAX_INDEX, query_id: bool = False
) -> ParsedLines:
    """Parse whole lines whose indices must lie in `lowest..highest`."""
    if text and not text.endswith(b"\n"):
        text += b"\n"  # every loop of the kernel stops at a line's end
    codes = np.frombuffer(text, np.uint8)
    n_lines, n_colons = _count(codes)
    # Labels and values share one array, so that one list of slots can name the hard numbers.
    numbers = np.empty(n_lines + n_colons)
    indices = np.empty(n_colons, np.int32)
    indptr = np.zeros(n_lines + 1, np.int64)
    hard = np.empty((len(numbers), 3), np.int64)
    ids = np.empty(n_lines if query_id else 0, np.int64)
    arrays = numbers, indices, indptr, ids, hard
    fault, position, n_rows, n_hard = _parse(codes, lowest, highest, *arrays)
    for slot, start, stop in hard[:n_hard].tolist():
        try:
            numbers[slot] = float(text[start:stop])
        except ValueError:
            fault, position = NOT_A_NUMBER, start
            break
    if fault:
        blank = text[position : position + 1].isspace()
        token = b"" if blank else text[position : position + 40].split()[0]
        limit = "this reader" if highest == MAX_INDEX else "n_features"
        cause = CAUSES[fault].format(token=repr(token)[1:], highest=highest, limit=limit)
        raise MalformedLine(len((text[:position] + b".").splitlines()), cause)
    nnz = indptr[n_rows]
    labels, values = numbers[:n_rows].copy(), numbers[n_lines : n_lines + nnz]
    return ParsedLines(labels, values, indices[:nnz], indptr[: n_rows + 1], n_lines, ids[:n_rows])


@kernel
def _count(text: Array) -> tuple[int, int]:
    """Count lines, which end in LF, CRLF or CR, and colons."""
    n_lines, n_colons = min(len(text), 1), 0
    for at in range(len(text) - 1):
        n_lines += (text[at] == LF) | ((text[at] == CR) & (text[at + 1] != LF))
        n_colons += text[at] == COLON
    return n_lines, n_colons


@kernel(boundscheck=True)
def _parse(
    text: Array,
    lowest: int,
    highest: int,
    numbers: Array,
    indices: Array,
    indptr: Array,
    query_ids: Array,
    hard: Array,
) -> tuple[int, int, int, int]:
    """Fill the arrays a token at a time; return fault, its position, rows and hard numbers.

    A number that is rare, malformed or too close to call is left to the caller, as a row
    (slot, start, stop) of `hard`.
    """
    first_value = len(indptr) - 1
    at = n_rows = nnz = n_hard = n_tokens = 0
    previous = -1
    while at < len(text):
        if text[at] == HASH:
            while not _ends_line(text[at]):
                at += 1
        if _ends_token(text[at]):
            if _ends_line(text[at]):
                if n_tokens == 1 and len(query_ids):
                    return NO_QUERY, at, n_rows, n_hard
                indptr[n_rows], n_tokens, previous = nnz, 0, -1
            at += 1
            continue

        token = at
        n_tokens += 1
        if n_tokens == 1:
            slot = n_rows
            n_rows += 1
        elif n_tokens == 2 and (text[at] == Q or len(query_ids)):
            named = text[at] == Q and text[at + 1] == I and text[at + 2] == D
            if not (named and text[at + 3] == COLON):
                return NO_QUERY if len(query_ids) else NOT_A_PAIR, token, n_rows, n_hard
            if len(query_ids) and not _read_query_id(text, at + 4, query_ids, n_rows - 1):
                return NO_QUERY, token, n_rows, n_hard
            while not _ends_token(text[at]):
                at += 1
            continue
        else:
            at += text[at] == PLUS
            index, first_digit = 0, at
            while _is_digit(text[at]):
                index = min(10 * index + (text[at] - ZERO), MAX_INDEX + 1)
                at += 1
            if at == first_digit or text[at] != COLON:
                return NOT_A_PAIR, token, n_rows, n_hard
            if index < lowest or index > highest or index <= previous:
                fault = TOO_LOW if index < lowest else TOO_HIGH if index > highest else UNSORTED
                return fault, token, n_rows, n_hard
            indices[nnz] = previous = index
            slot = first_value + nnz
            nnz += 1
            at += 1

        start = at
        number, at = _read_number(text, at)
        numbers[slot] = number
        if np.isnan(number) or not _ends_token(text[at]):
            while not _ends_token(text[at]):
                at += 1
            hard[n_hard, 0], hard[n_hard, 1], hard[n_hard, 2] = slot, start, at
            n_hard += 1
    return OK, at, n_rows, n_hard


@kernel
def _read_query_id(text: Array, at: int, out: Array, row: int) -> bool:
    """Store the integer at `at`, and return whether it is a whole token that fits."""
    sign = -1 if text[at] == MINUS else 1
    at += (text[at] == MINUS) | (text[at] == PLUS)
    value, first = 0, at
    while _is_digit(text[at]) and value <= (2**63 - 1 - (text[at] - ZERO)) // 10:
        value = 10 * value + (text[at] - ZERO)
        at += 1
    out[row] = sign * value
    return at > first and _ends_token(text[at])


@kernel(inline="always")
def _read_number(text: Array, at: int) -> tuple[float, int]:
    """Return the decimal number at `at`, or NaN if it is a hard one, and where it ends."""
    sign = -1.0 if text[at] == MINUS else 1.0
    at += (text[at] == MINUS) | (text[at] == PLUS)
    digits, power = np.uint64(0), 0
    valid = fractional = truncated = False
    while True:
        code = text[at]
        if _is_digit(code):
            valid = True
            if digits < np.uint64(10**18):
                digits = digits * np.uint64(10) + np.uint64(code - ZERO)
                power -= fractional
            else:
                truncated = True
                power += not fractional
        elif code == POINT and not fractional:
            fractional = True
        else:
            break
        at += 1
    if (code == LOWER_E) | (code == UPPER_E):
        direction = -1 if text[at + 1] == MINUS else 1
        at += 1 + ((text[at + 1] == MINUS) | (text[at + 1] == PLUS))
        valid &= _is_digit(text[at])
        exponent = 0
        while _is_digit(text[at]):
            exponent = min(10 * exponent + (text[at] - ZERO), 10**15)
            at += 1
        power += direction * exponent
    return (sign * _to_float(digits, power, truncated) if valid else np.nan), at


@kernel
def _to_float(digits: np.uint64, power: int, truncated: bool) -> float:
    """Round `digits · 10^power` to the nearest float, or return NaN if 64 bits cannot tell.

    The first case is Clinger's: one operation on two exact floats. The second is the first
    step of Eisel and Lemire's algorithm.
    """
    if digits <= np.uint64(2**53) and abs(power) < len(EXACT_POWERS):
        exact = float(digits)
        return exact / EXACT_POWERS[-power] if power < 0 else exact * EXACT_POWERS[power]
    if digits == 0 or abs(power) > MAX_POWER:
        return 0.0 if digits == 0 else np.nan
    one = np.uint64(1)
    shift = np.uint64(leading_zeros(digits))
    product = _high_word(digits << shift, LEADING_BITS[power + MAX_POWER])
    last_place = np.uint64(2048) if product >> np.uint64(63) else np.uint64(1024)
    rest, half = product & (last_place - one), last_place >> one
    # The true product exceeds `product` by less than this, from what was cut off each factor.
    slack = np.uint64(2) + (one << shift if truncated else np.uint64(0))
    if rest <= half < rest + slack:
        return np.nan
    rounded = float(product - rest) + (float(last_place) if rest > half else 0.0)
    return rounded * SCALES[power + MAX_POWER] / float(one << shift)


@kernel
def _high_word(a: np.uint64, b: np.uint64) -> np.uint64:
    """Return the upper 64 bits of the 128-bit product."""
    bits, mask = np.uint64(32), np.uint64(2**32 - 1)
    a_high, a_low, b_high, b_low = a >> bits, a & mask, b >> bits, b & mask
    middle = a_high * b_low + (a_low * b_low >> bits)
    carry = (a_low * b_high + (middle & mask)) >> bits
    return a_high * b_high + (middle >> bits) + carry


@kernel
def _is_digit(code: int) -> bool:
    return (code >= ZERO) & (code <= NINE)


@kernel
def _ends_line(code: int) -> bool:
    return (code == LF) | (code == CR)


@kernel
def _ends_token(code: int) -> bool:
    return (code == SPACE) | (code == HASH) | ((code >= TAB) & (code <= CR))
