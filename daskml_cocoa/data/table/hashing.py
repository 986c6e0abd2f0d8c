"""The kernel that finds the words of texts, and hashes them as scikit-learn does."""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer

#: What a character can do in a word. A mark can only continue one.
NOTHING, MARK, LETTER = range(3)
_SPACE, _BITS = ord(" "), 0xFFFFFFFF


@kernel
def hash_texts(
    codes: Array,
    roles: Array,
    ends: Array,
    n_features: int,
    pairs: bool,
    words: Array,
    hashes: Array,
    starts: Array,
) -> None:
    """Fill the indices of a CSR matrix, a row for each text. A word has two characters or more.

    `codes` are the texts' code points, and each text ends in a space. `words` has room for the
    longest in UTF-8. A text's words go there with a space after each, so a pair lies together.
    """
    read = n = 0
    for row in range(len(ends)):
        previous, first, written, length = -1, 0, 0, 0
        while read < ends[row]:
            code: Integer = np.int64(codes[read])
            read += 1
            if roles[code] == LETTER or (roles[code] == MARK and length):
                more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)  # bytes in UTF-8
                words[written] = (0xFF80 >> more | code >> 6 * more) & 0xFF if more else code
                for byte in range(1, more + 1):
                    words[written + byte] = 0x80 | code >> 6 * (more - byte) & 0x3F
                written, length = written + more + 1, length + 1
                continue
            if length > 1:
                hashes[n] = _murmur3(words, first, written) % n_features
                n += 1
                if pairs and previous >= 0:
                    hashes[n] = _murmur3(words, previous, written) % n_features
                    n += 1
                words[written] = _SPACE
                previous, first = first, written + 1
            written, length = first, 0
        starts[row + 1] = n


@kernel
def _murmur3(text: Array, start: Integer, stop: Integer) -> Integer:
    """The magnitude of Appleby's 32-bit MurmurHash3, with the seed 0, as a signed number."""
    state = 0
    for at in range(start, stop, 4):
        block: Integer = 0
        for byte in range(min(4, stop - at)):
            block |= np.int64(text[at + byte]) << 8 * byte
        block = block * 0xCC9E2D51 & _BITS
        state ^= (block << 15 | block >> 17) * 0x1B873593 & _BITS
        if at + 4 <= stop:
            state = (state << 13 | state >> 19) * 5 + 0xE6546B64 & _BITS
    state ^= stop - start
    state = (state ^ state >> 16) * 0x85EBCA6B & _BITS
    state = (state ^ state >> 13) * 0xC2B2AE35 & _BITS
    state ^= state >> 16
    return min(state, (1 << 32) - state)
