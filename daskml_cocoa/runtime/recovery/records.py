"""State as typed records, which snapshots and checkpoints save with no code of their own."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.io.values import Decoder, Encoder

T = TypeVar("T")

# By "module:class". A saved state can name only these, so that reading one runs no other code.
_RECORDS: dict[str, type] = {}


@dataclass_transform()
def record(kind: type[T]) -> type[T]:
    """Make a class a dataclass that can be saved.

    Its fields may be numbers, text, arrays, CSR matrices, other records, and lists, tuples and
    dicts of those.
    """
    _RECORDS[_path(kind)] = kind
    return dataclass(eq=False)(kind)


def to_arrays(state: object) -> dict[str, Array]:
    encoder = Encoder(lambda kind: _path(kind) if _path(kind) in _RECORDS else None)
    document = np.frombuffer(json.dumps(encoder.encode(state)).encode(), np.uint8)
    return {"document": document, **{str(n): array for n, array in enumerate(encoder.arrays)}}


def from_arrays(saved: Mapping[str, Array]) -> Any:
    arrays = [saved[str(n)] for n in range(len(saved) - 1)]
    return Decoder(_build, arrays).decode(json.loads(saved["document"].tobytes()))


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _build(path: str, fields: dict[str, object]) -> object:
    """A new worker can be sent a state before any function from the module that defines it."""
    module = path.partition(":")[0]
    package, *within = module.split(".")
    if package == "daskml_cocoa" and all(part.isidentifier() for part in within):
        with suppress(ModuleNotFoundError):
            import_module(module)
    if path not in _RECORDS:
        raise ValueError(f"{path} is not a record")
    return _RECORDS[path](**fields)
