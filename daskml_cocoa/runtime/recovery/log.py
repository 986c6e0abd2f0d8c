"""The calls since a snapshot, pickled."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

# Most calls are a few hundred bytes, and a disk is worth using only for a log of whole vectors.
_IN_MEMORY_BYTES = 8 << 20


class Log:
    """A list of byte strings. A long one goes to the temporary folder, as far as that has room."""

    def __init__(self) -> None:
        self._entries: list[bytes | range] = []  # a range is a place in the file
        self._in_memory = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, entry: bytes) -> None:
        if self._in_memory + len(entry) > _IN_MEMORY_BYTES:
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                start = self._file.seek(0, 2)
                if self._file.write(entry) == len(entry):
                    self._entries.append(range(start, start + len(entry)))
                    return
        self._entries.append(entry)
        self._in_memory += len(entry)

    def since(self, position: int) -> Iterator[bytes]:
        for entry in self._entries[position:]:
            if isinstance(entry, range):
                assert self._file is not None
                self._file.seek(entry.start)
                entry = self._file.read(len(entry))
            yield entry

    def close(self) -> None:
        if self._file:
            self._file.close()
