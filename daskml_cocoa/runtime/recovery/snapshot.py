"""Shard states and a driver's arrays in one .npz file.

A state is an .npz file of its own inside it. It travels in pieces, so that the client's memory does
not grow with the data.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import IO

from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.io import archive
from daskml_cocoa.runtime.shard import Shard, StatePiece

from .records import from_arrays, to_arrays

PIECE_BYTES = 4 << 20


def write(file: IO[bytes], pieces: Iterable[StatePiece], arrays: Mapping[str, ArrayLike]) -> None:
    with zipfile.ZipFile(file, "w") as entries:
        for name, value in arrays.items():
            archive.write_array(entries, f"{name}.npy", value)
        for index, own in groupby(pieces, itemgetter(0)):
            with entries.open(f"shard/{index}", "w", force_zip64=True) as member:
                member.writelines(data for _, data in own)


def verify(file: IO[bytes]) -> None:
    """Raise ValueError unless all that was written can be read back unchanged."""
    try:
        with archive.opened(file) as entries:
            damaged, listed = entries.testzip(), len(entries.infolist())
    except archive.TooLarge:
        raise
    except Exception as error:  # zipfile has a different one for almost every damaged field
        raise ValueError(f"it is damaged ({error})") from error
    if damaged is not None:
        raise ValueError(f"its entry {damaged!r} is damaged")
    # One wrong length in the directory hides the later entries, and zipfile does not count them.
    file.seek(-12, io.SEEK_END)
    if int.from_bytes(file.read(2), "little") != min(listed, 0xFFFF):
        raise ValueError("its list of entries is damaged")


def read(file: IO[bytes], prefix: str) -> dict[str, Array]:
    """The arrays whose names begin so, without that beginning."""
    with archive.opened(file) as entries:
        return {
            name.removeprefix(prefix).removesuffix(".npy"): archive.read_array(entries, name)
            for name in entries.namelist()
            if name.startswith(prefix)
        }


def read_pieces(file: IO[bytes], indices: Iterable[int]) -> Iterator[StatePiece]:
    with zipfile.ZipFile(file) as entries:
        for index in indices:
            with entries.open(f"shard/{index}") as member:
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
