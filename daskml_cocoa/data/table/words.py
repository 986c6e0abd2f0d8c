"""The words of free text, known only by their hashes, and which of them repeat."""

import unicodedata
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array

from .hashing import LETTER, MARK, NOTHING, hash_texts


def hash_words(
    texts: Sequence[str | bytes], n_features: int, *, pairs: bool, marks: bool = True
) -> sp.csr_array:
    """The counts of each text's hashed words, scaled to unit length, as by `HashingVectorizer`."""
    lines = [(text.decode() if isinstance(text, bytes) else text).lower() for text in texts]
    if marks:
        lines = [unicodedata.normalize("NFC", line) for line in lines]
    codes = np.frombuffer(" ".join([*lines, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.fromiter(map(len, lines), np.int64, len(lines)) + 1
    words = np.empty(4 * lengths.max(), np.uint8)
    hashes = np.empty(len(codes) // 3 * (1 + pairs), np.int32)  # a word and its end take 3 or more
    starts = np.zeros(len(lines) + 1, np.int64)
    roles = _roles(codes, marks)
    hash_texts(codes, roles, lengths.cumsum(), int(n_features), pairs, words, hashes, starts)
    starts = starts.astype(sp.get_index_dtype(maxval=starts[-1]))
    counts = sp.csr_array(
        (np.ones(starts[-1]), hashes[: starts[-1]], starts), (len(lines), n_features)
    )
    counts.sum_duplicates()
    rows = np.repeat(np.arange(len(lines)), np.diff(counts.indptr))
    counts.data /= np.sqrt(np.bincount(rows, counts.data**2))[rows]
    return counts


def count_words(rows_by_text: Mapping[str, int], n_features: int) -> sp.csr_array | None:
    """For each hash, how many rows have it, and below that a checksum of those rows.

    The results for parts of a column add up. Only texts of four words or more count, so that no
    time is spent on a column of plain levels.
    """
    if len("".join(map(str, rows_by_text)).split(maxsplit=3)) <= 3:  # one look at them all
        return None
    texts = [text for text in rows_by_text if len(str(text).split(maxsplit=3)) > 3]
    if not texts:
        return None
    rows = np.array([rows_by_text[text] for text in texts], np.int64)
    checksums = np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)
    found = hash_words(texts, n_features, pairs=False).tocoo()
    values = np.concatenate([rows[found.row], (rows * (checksums + 1))[found.row]])
    places = np.repeat([0, 1], found.nnz), np.tile(found.col, 2)
    return sp.csr_array((values, places), (2, n_features))


def frequent_words(counted: sp.csr_array, least: float, most: float, limit: int) -> Array:
    """The sorted hashes of the commonest words that are in `least` to `most` rows.

    Of words that always come together, as "New" and "York" may, one stands for all.
    """
    hashes = counted.indices[: counted.indptr[1]]
    rows, checksums = counted.data.reshape(2, -1)
    _, first = np.unique(checksums, return_index=True)
    usable = first[(least <= rows[first]) & (rows[first] <= most)]
    ranked = usable[np.argsort(-rows[usable], kind="stable")]
    return np.sort(hashes[ranked[:limit]]).astype(np.int32)


def _roles(codes: Array, marks: bool) -> Array:
    """By code point, for those that occur. The letters are a regular expression's `\\w`."""
    roles = np.zeros(codes.max() + 1, np.uint8)
    roles[codes] = LETTER
    for code in np.flatnonzero(roles).tolist():
        if not (chr(code).isalnum() or chr(code) == "_"):
            # Later planes hold only ideographs and tags.
            is_mark = marks and code < 0x20000 and unicodedata.category(chr(code))[0] == "M"
            roles[code] = MARK if is_mark else NOTHING
    return roles
