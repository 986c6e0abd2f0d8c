"""Shard states and a driver's arrays in one .npz file.

A state is an .npz file of its own inside it. It travels in pieces, so that the client's memory does
not grow with the data.
"""

import io
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.shard import Shard, StatePiece

from .records import from_arrays, to_arrays

PIECE_BYTES = 4 << 20
_SPOOL_BYTES = 8 << 20


def spool() -> IO[bytes]:
    """A temporary file, which stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(_SPOOL_BYTES)


def write(file: IO[bytes], pieces: Iterable[StatePiece], arrays: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)
        for index, own in groupby(pieces, itemgetter(0)):
            with archive.open(f"shard/{index}", "w", force_zip64=True) as member:
                member.writelines(data for _, data in own)


def verify(file: IO[bytes]) -> None:
    """Raise ValueError unless all that was written can be read back unchanged."""
    try:
        with zipfile.ZipFile(file) as archive:
            damaged, listed = archive.testzip(), len(archive.infolist())
    except Exception as error:  # zipfile has a different one for almost every damaged field
        raise ValueError(f"it is damaged ({error})") from error
    if damaged is not None:
        raise ValueError(f"its entry {damaged!r} is damaged")
    # One wrong length in the directory hides the later entries, and zipfile does not count them.
    file.seek(-12, io.SEEK_END)
    if int.from_bytes(file.read(2), "little") != min(listed, 0xFFFF):
        raise ValueError("its list of entries is damaged")


def read(file: IO[bytes] | Path, prefix: str) -> dict[str, Array]:
    """The arrays whose names begin so, without that beginning."""
    if not isinstance(file, Path):
        file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        return {n.removeprefix(prefix): archive[n] for n in archive.files if n.startswith(prefix)}


def read_pieces(file: IO[bytes], indices: Iterable[int]) -> Iterator[StatePiece]:
    with zipfile.ZipFile(file) as archive:
        for index in indices:
            with archive.open(f"shard/{index}") as member:
                yield from _in_pieces(index, member)


def pack(shard: Shard) -> bytes:
    write(file := io.BytesIO(), (), to_arrays((shard.state, shard.leader_state)))
    return file.getvalue()


def unpack(shard: Shard, packed: bytes) -> None:
    shard.state, shard.leader_state = from_arrays(read(io.BytesIO(packed), ""))


def cut(shards: Iterable[Shard]) -> Iterator[StatePiece]:
    for shard in shards:
        yield from _in_pieces(shard.index, io.BytesIO(pack(shard)))


def join(shards: Iterable[Shard], pieces: Iterable[StatePiece]) -> None:
    """Give the shards the states that `cut` took from them."""
    for shard, (_, own) in zip(shards, groupby(pieces, itemgetter(0)), strict=True):
        unpack(shard, b"".join(data for _, data in own))


def batches(pieces: Iterable[StatePiece]) -> Iterator[tuple[list[StatePiece], bool]]:
    """Enough pieces for a message each, and whether it is the last."""
    batch: list[StatePiece] = []
    for piece in pieces:
        if sum(len(data) for _, data in batch) >= PIECE_BYTES:
            yield batch, False
            batch = []
        batch.append(piece)
    yield batch, True


def _in_pieces(index: int, file: IO[bytes]) -> Iterator[StatePiece]:
    while data := file.read(PIECE_BYTES):
        yield index, data
