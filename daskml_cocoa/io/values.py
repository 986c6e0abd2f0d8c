"""Python values as JSON plus a list of arrays, and back, without running code from the file.

None, booleans, integers, finite floats, strings and lists stand for themselves. Any other
value is an object with one key, which names its type.
"""

import dataclasses
import datetime
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"

# Types that are saved as text: name -> (type, to text, from text). A datetime is also a date.
TEXTUAL: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "path": (os.PathLike, os.fspath, Path),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for a parameter that was code, of which a model file keeps only the name."""

    name: str

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError(f"A model file keeps only the name of {self.name}. Set it again.")


def holds_unsaved(value: object) -> bool:
    if isinstance(value, BaseEstimator):
        return holds_unsaved(value.get_params())
    if isinstance(value, dict):
        return holds_unsaved(list(value.items()))
    if isinstance(value, list | tuple):
        return any(map(holds_unsaved, value))
    return isinstance(value, Unsaved)


class Encoder:
    """Turns values into JSON, and collects their arrays in `arrays`.

    `record_name` gives the name under which a class is saved, or None if it is foreign. A record is
    a dataclass, or has `get_params`.
    """

    def __init__(self, record_name: Callable[[type], str | None]) -> None:
        self.arrays: list[Array] = []
        self._record_name = record_name

    def encode(self, value: object, *, by_name: bool = False) -> Json:
        """Encode `value`. A foreign object in it is refused, or saved by name if `by_name`."""

        def each(items: Iterable[object]) -> list[Json]:
            return [self.encode(item, by_name=by_name) for item in items]

        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.asarray(value))}
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list):
            return each(value)
        if isinstance(value, tuple | range):
            return {"tuple": each(value)}
        if isinstance(value, Mapping):
            return {"dict": [each(pair) for pair in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": {"shape": list(value.shape), "items": each(value.flat)}}
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if sp.issparse(value):
            csr = sp.csr_array(value)
            entries = csr.data[: csr.nnz], csr.indices[: csr.nnz]
            return {"csr": each([*entries, csr.indptr, list(map(int, csr.shape))])}
        for tag, (kind, to_text, _) in TEXTUAL.items():
            if isinstance(value, kind):
                return {tag: to_text(value)}
        name = type(value).__name__
        if name == "Interval" and type(value).__module__.startswith("pandas"):
            return {"interval": each(getattr(value, part) for part in ("left", "right", "closed"))}
        if record := self._record_name(type(value)):
            fields = _fields(value)
            encoded = dict(zip(fields, each(fields.values()), strict=True))
            return {"record": {"class": record, "fields": encoded}}
        if by_name:
            return {"unsaved": _name(value)}
        raise ValueError(
            f"A model file cannot hold {value!r}, of type {name}. "
            "Use numbers, strings or dates as labels and categories, or pickle the model."
        )


class Decoder:
    """The inverse of `Encoder`. Only `build(name, fields)` makes records, of known classes."""

    def __init__(
        self, build: Callable[[str, dict[str, object]], object], arrays: Sequence[Array]
    ) -> None:
        self._build = build
        self._arrays = arrays

    def decode(self, node: Json) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match list(node.items()):
            case [("array", int(index))] if index >= 0 and not isinstance(index, bool):
                return self._arrays[index]
            case [("scalar", array)] if np.ndim(scalar := self.decode(array)) == 0:
                return scalar[()]
            case [("tuple", list(items))]:
                return tuple(self.decode(items))
            case [("dict", list(pairs))]:
                return _mapping(self.decode(pairs))
            case [("objects", {"shape": list(shape), "items": list(items)})] if -1 not in shape:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case [("csr", [data, indices, indptr, [int(height), int(width)]])]:
                return _matrix((height, width), *self.decode([data, indices, indptr]))
            case [("interval", [left, right, str(closed)])]:
                import pandas as pd

                edges = self.decode([left, right])
                dated = isinstance(edges[0], datetime.datetime)
                return pd.Interval(*(map(pd.Timestamp, edges) if dated else edges), closed)
            case [("record", {"class": str(name), "fields": dict(fields)})]:
                return self._build(name, self.decode_each(fields))
            case [("unsaved", str(name))]:
                return Unsaved(name)
            case [(tag, str(text))] if tag in TEXTUAL:
                return TEXTUAL[tag][2](text)
        raise ValueError(f"unknown kind of value {list(node)}")

    def decode_each(self, nodes: Mapping[str, Json]) -> dict[str, object]:
        return {name: self.decode(node) for name, node in nodes.items()}


def _mapping(pairs: list[object]) -> dict[object, object]:
    mapping = {pair[0]: pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}
    if len(mapping) < len(pairs):
        raise ValueError("a mapping's entries are not pairs with distinct keys")
    return mapping


def _matrix(shape: tuple[int, int], data: Array, indices: Array, indptr: Array) -> sp.csr_array:
    """SciPy would round the indices, drop entries past the last row, and skip an empty matrix."""
    kinds = indices.dtype.kind + indptr.dtype.kind
    if kinds != "ii" or indptr[-1] != len(data) or (np.diff(indptr) < 0).any():
        raise ValueError("a sparse matrix's entries do not divide among its rows")
    matrix = sp.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


def _fields(record: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(record):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    return dict(record.get_params(deep=False))


def _name(value: object) -> str:
    if isinstance(value, Unsaved):
        return value.name
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None) or type(value).__module__}.{named.__qualname__}"
