"""Matrices that a worker has no room for: written once, mapped at each use, and read ahead."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from daskml_cocoa._typing import Array, Matrix

from .disk import DiskBlocks, is_mapped


@dataclass(frozen=True)
class Spilled:
    """Stands for a value in a file."""

    file: "SpillFile | ArrayFile"
    position: int


def unspilled(value: object) -> Any:
    return value.file.read(value.position) if isinstance(value, Spilled) else value


class Spillable:
    """A field of a dataclass that may be given as `Spilled`, and reads as the value itself."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else unspilled(vars(instance)[self._name])


class ArrayFile:
    """Arrays that are changed in place on disk, and mapped only while a view of them is in use."""

    def __init__(self, folder: str) -> None:
        self._disk: DiskBlocks[Array] = DiskBlocks([folder], compress=False)

    def hold(self, array: Array) -> Spilled:
        return Spilled(self, self._disk.append(array))

    def read(self, position: int) -> Array:
        return self._disk.in_place(position)


class SpillFile:
    """What one fit keeps on one worker's disk.

    Mapped pages count as the worker's memory, so only the values in use stay mapped. Rounds read
    them in the same order again and again, so the next one is known, and is read meanwhile.
    """

    def __init__(
        self,
        folder: str,
        threads: int,
        room_for_data: Callable[[], bool],
        room_for_state: Callable[[], bool],
    ) -> None:
        self.folder, self._room_for_data = folder, room_for_data
        self.has_room = room_for_state  # for what a `Footprint` calls spillable
        self._disk: DiskBlocks[Matrix] = DiskBlocks([folder], compress=False)
        self._most_mapped = threads + 1
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="read-ahead")
        self._mapped: dict[int, Future[Matrix]] = {}  # the least recently wanted first
        self._successors: dict[int, int] = {}
        self._latest = -1
        self._lock = threading.Lock()

    def hold(self, matrix: Matrix) -> "Matrix | Spilled":
        """The matrix itself if there is room for it, and otherwise a `Spilled`."""
        if self._room_for_data() and not is_mapped(matrix):
            return matrix
        return Spilled(self, self._disk.append(matrix))

    def read(self, position: int) -> Matrix:
        with self._lock:
            wanted = self._request(position)
            if position != self._latest:
                self._successors[self._latest], self._latest = position, position
                self._request(self._successors.get(position, (position + 1) % len(self._disk)))
        return wanted.result()

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)
        self._mapped.clear()
        self._disk.close()

    def _request(self, position: int) -> Future[Matrix]:
        known = self._mapped.pop(position, None)
        if len(self._mapped) == self._most_mapped:  # first, or the two would overlap in memory
            del self._mapped[next(iter(self._mapped))]
        self._mapped[position] = known or self._reader.submit(self._disk.__getitem__, position)
        return self._mapped[position]
