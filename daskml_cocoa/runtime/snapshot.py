"""Shard states and a driver's arrays in one .npz file, written a block at a time."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._typing import Array
from .shard import State


def write(file: IO[bytes], states: Iterable[tuple[int, State]], arrays: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def put(name: str, value: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)

        for name, value in arrays.items():
            put(name, value)
        for index, state in states:
            for name, value in state.items():
                put(f"shard/{index}/{name}", value)


def read(file: IO[bytes] | Path, prefix: str) -> dict[str, Array]:
    """The arrays whose names begin so, without that beginning."""
    if not isinstance(file, Path):
        file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        return {n.removeprefix(prefix): archive[n] for n in archive.files if n.startswith(prefix)}


def read_state(file: IO[bytes] | Path, index: int) -> State:
    return read(file, f"shard/{index}/")
