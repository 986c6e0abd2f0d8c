"""State as typed records, which snapshots and checkpoints save with no code of their own."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.io.values import Decoder, Encoder

T = TypeVar("T")

# The only classes that a saved state can name, so that reading one runs no other code.
_RECORDS: dict[str, str] = {}


@dataclass_transform()
def record(kind: type[T]) -> type[T]:
    """Make a class a dataclass that can be saved.

    Its fields may be numbers, text, arrays, CSR matrices, other records, and lists, tuples and
    dicts of those.
    """
    path = f"{kind.__module__}:{kind.__qualname__}"
    if _RECORDS.setdefault(kind.__name__, path) != path:
        raise TypeError(f"The record {path} has the name of {_RECORDS[kind.__name__]}.")
    return dataclass(eq=False)(kind)


def to_arrays(state: Any) -> dict[str, Array]:
    encoder = Encoder(_RECORDS)
    document = np.frombuffer(json.dumps(encoder.encode(state)).encode(), np.uint8)
    return {"document": document, **{str(n): array for n, array in enumerate(encoder.arrays)}}


@cache
def _define_all() -> None:
    """A new worker can be sent a state before any function from the module that defines it."""
    package = Path(__file__).parents[2]
    for path in sorted(package.rglob("*.py")):
        if b"@record" in path.read_bytes().splitlines():
            import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))


def from_arrays(saved: Mapping[str, Array]) -> Any:
    _define_all()
    arrays = [saved[str(n)] for n in range(len(saved) - 1)]
    return Decoder(_RECORDS, arrays).decode(json.loads(saved["document"].tobytes()))
