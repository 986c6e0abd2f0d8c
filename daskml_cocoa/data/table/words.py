"""The words of free text, known only by their hashes, and which of them repeat."""

import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array


def hash_words(
    texts: Sequence[str | bytes], n_features: int, *, pairs: bool, marks: bool = True
) -> sp.csr_array:
    """The counts of each text's hashed words, scaled to unit length."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        n_features=n_features, ngram_range=(1, 1 + pairs), alternate_sign=False
    )
    if marks:
        hasher.tokenizer, hasher.token_pattern = _words, None
    return sp.csr_array(hasher.transform(texts))


def count_words(rows_by_text: Mapping[str, int], n_features: int) -> sp.csr_array | None:
    """For each hash, how many rows have it, and below that a checksum of those rows.

    The results for parts of a column add up. Only texts of four words or more count, so that no
    time is spent on a column of plain levels.
    """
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


def _words(text: str) -> list[str]:
    if text.isascii():
        return re.findall(r"\w\w+", text)
    return _word_with_marks().findall(unicodedata.normalize("NFC", text))


@cache
def _word_with_marks() -> re.Pattern[str]:
    scripts = map(chr, range(0x20000))  # later planes hold only ideographs and tags
    marks = "".join(each for each in scripts if unicodedata.category(each).startswith("M"))
    return re.compile(rf"\w[\w{marks}]+")
