"""ZIP archives of `.npy` arrays, which model files and checkpoints both are."""

import math
import zipfile
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array

# Fitted numbers pack to about half, and only long runs of zeros pack a hundredfold.
MAX_RATIO = 100
# An archive of any size may unpack to this much, which a small machine can hold.
FREE_BYTES = 512 << 20
# Parsed JSON takes up to this many times the memory of its text.
_JSON_COST = 16


class TooLarge(ValueError):
    """An archive would unpack to more than is allowed."""


def least_size(archive: zipfile.ZipFile) -> int:
    """The size of the smallest file that may unpack to this one's content."""
    total = _unpacked_size(archive)
    text = sum(entry.file_size for entry in archive.infolist() if entry.filename.endswith(".json"))
    return 0 if max(total, _JSON_COST * text) <= FREE_BYTES else math.ceil(total / MAX_RATIO)


def opened(file: IO[bytes], max_bytes: int | None = None) -> zipfile.ZipFile:
    """Read the list of entries, and refuse an archive that is too large before any is unpacked."""
    size = file.seek(0, 2)
    archive = zipfile.ZipFile(file)
    # zipfile stops unpacking at an entry's stated size only for these two methods.
    if {e.compress_type for e in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by another method than deflate")
    total = _unpacked_size(archive)
    if size < least_size(archive) if max_bytes is None else total > max_bytes:
        limit = f"{MAX_RATIO} times its size" if max_bytes is None else f"max_bytes={max_bytes:,}"
        raise TooLarge(f"it would unpack to {total:,} bytes, and the limit is {limit}")
    return archive


def read_bytes(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size)  # with no size, it may unpack 1 GB more


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as entry:
        is_first_format = np.lib.format.read_magic(entry) == (1, 0)
        header = (
            np.lib.format.read_array_header_1_0
            if is_first_format
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = header(entry)
        # This bounds what NumPy allocates, and it then reads to the end, where the checksum is due.
        if (
            math.prod(shape) * (dtype.itemsize or 1)
            != archive.getinfo(name).file_size - entry.tell()
        ):
            raise ValueError(f"the header of {name} does not match its length")
        entry.seek(0)
        array = np.lib.format.read_array(entry, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def write_array(archive: zipfile.ZipFile, name: str, values: ArrayLike) -> None:
    with archive.open(name, "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, np.asarray(values), allow_pickle=False)


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(entry.file_size for entry in archive.infolist())
