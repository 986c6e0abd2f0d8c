"""Chunks of known sizes, and how to cut them into blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.blocks import Cut, Piece

BLOCK_BYTES = 32 << 20
_MERGE_BELOW = 1 / 16  # of the largest block size
_cut = lru_cache(Cut)  # regular chunks repeat a few cuts, which are slow to make


@dataclass(frozen=True)
class Grid:
    """Chunks whose sizes are known."""

    chunks: Array
    heights: list[int]
    widths: list[int]
    nbytes: Array  # of each chunk, once converted

    @classmethod
    def measure(cls, chunks: Array, described: Sequence[Any]) -> "Grid":
        """From a description of each chunk, row by row."""
        shapes = np.reshape([(*chunk.shape, 1)[:2] for chunk in described], (*chunks.shape, 2))
        heights, widths = shapes[:, 0, 0], shapes[shapes[:, 0, 0].argmax(), :, 1]
        filled = shapes[heights > 0]
        if (shapes[..., 0] != heights[:, None]).any() or (filled[..., 1] != widths).any():
            raise ValueError("The input's chunks differ in width or height, and form no matrix.")
        nbytes = np.reshape([chunk.nbytes for chunk in described], chunks.shape)
        return cls(chunks, heights.tolist(), widths.tolist(), nbytes)

    @cached_property
    def _axes(self) -> tuple["_Axis", "_Axis"]:
        return _Axis(self.heights), _Axis(self.widths)

    def pieces(self, rows: range | None = None, columns: range | None = None) -> list[list[Piece]]:
        """What covers these rows and columns, as bands from top to bottom."""
        down, across = self._axes[0].overlaps(rows), self._axes[1].overlaps(columns)
        nbytes = self.nbytes.item
        return [
            [
                Piece(self.chunks[i, j], _cut(rows_of, columns_of), int(nbytes(i, j) * a * b))
                for j, columns_of, b in across
            ]
            for i, rows_of, a in down
        ]

    def spans(
        self, axis: int, n_blocks: int | None, block_bytes: int, longest: int = 0
    ) -> list[range]:
        """Where blocks begin and end. This depends on sizes alone, never on the workers.

        Unless their number is given, none has more than `block_bytes`, or is above `longest`.
        """
        lengths = self.widths if axis else self.heights
        sizes = self.nbytes.sum(axis=1 - axis)
        if longest:
            sizes = np.maximum(sizes, np.multiply(lengths, block_bytes / longest))
        bands = [(n, int(size)) for n, size in zip(lengths, sizes, strict=True) if n]
        if n_blocks is None:
            lengths = _resize(bands, block_bytes)
        elif n_blocks == len(bands):
            lengths = [length for length, _ in bands]  # the chunks as they are: nothing is copied
        elif n_blocks <= sum(lengths):
            lengths = _divide(sum(lengths), n_blocks)
        else:
            raise ValueError(
                f"n_blocks={n_blocks} is more than the {sum(lengths)} "
                f"{'features' if axis else 'rows'} there are to divide. Use fewer blocks."
            )
        return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


class _Axis:
    """The non-empty chunks along one axis, indexed so that a search skips all that it misses."""

    def __init__(self, lengths: list[int]) -> None:
        self._indices = [index for index, length in enumerate(lengths) if length]
        self._offsets = list(accumulate(filter(None, lengths), initial=0))
        self._all = [(index, None, 1.0) for index in self._indices]

    def overlaps(self, wanted: range | None) -> Sequence[tuple[int, tuple[int, int] | None, float]]:
        """For each chunk that `wanted` meets: its index, the part (None for all), and its share."""
        if wanted is None:
            return self._all
        offsets, found = self._offsets, []
        for at in range(bisect_right(offsets, wanted.start) - 1, bisect_left(offsets, wanted.stop)):
            first, length = offsets[at], offsets[at + 1] - offsets[at]
            start, stop = max(wanted.start - first, 0), min(wanted.stop - first, length)
            part = None if stop - start == length else (start, stop)
            found.append((self._indices[at], part, (stop - start) / length))
        return found


def _resize(bands: list[tuple[int, int]], block_bytes: int) -> list[int]:
    """Merge tiny bands, and halve huge ones, so that they divide evenly among workers."""
    merged: list[tuple[int, int]] = []
    for length, size in bands:
        if merged and max(merged[-1][1], size) < block_bytes * _MERGE_BELOW:
            merged[-1] = (merged[-1][0] + length, merged[-1][1] + size)
        else:
            merged.append((length, size))
    lengths = []
    for length, size in merged:
        parts = 1
        while size > parts * block_bytes and 2 * parts <= length:
            parts *= 2
        lengths += _divide(length, parts)
    return lengths


def _divide(length: int, parts: int) -> list[int]:
    return [length * (part + 1) // parts - length * part // parts for part in range(parts)]
