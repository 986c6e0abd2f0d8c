"""Python values as JSON plus a list of arrays, and back, without running code from the file.

None, booleans, integers, finite floats, strings and lists stand for themselves. Any other
value is an object with one key, which names its type.
"""

import dataclasses
import datetime
import math
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array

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

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(f"A model file keeps only the name of {self.name}. Set it again.")


class Encoder:
    """Turns values into JSON, and collects their arrays in `arrays`.

    `records` maps a name in the file to the "module:class" of a dataclass, or of a class with
    `get_params`.
    """

    def __init__(self, records: Mapping[str, str]) -> None:
        self.arrays: list[Array] = []
        self._records = records

    def encode(self, value: Any, *, by_name: bool = False) -> Any:
        """Encode `value`. A foreign object in it is refused, or saved by name if `by_name`."""

        def each(items: Any) -> list[Any]:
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
            csr = value.tocsr()
            return {"csr": each([csr.data, csr.indices, csr.indptr, list(csr.shape)])}
        for tag, (kind, to_text, _) in TEXTUAL.items():
            if isinstance(value, kind):
                return {tag: to_text(value)}
        name = type(value).__name__
        if name == "Interval" and type(value).__module__.startswith("pandas"):
            return {"interval": each([value.left, value.right, value.closed])}
        if name in self._records and type(value) is pkgutil.resolve_name(self._records[name]):
            fields = _fields(value)
            encoded = dict(zip(fields, each(fields.values()), strict=True))
            return {"record": {"class": name, "fields": encoded}}
        if by_name:
            return {"unsaved": _name(value)}
        raise ValueError(
            f"A model file cannot hold {value!r}, of type {name}. "
            "Use numbers, strings or dates as labels and categories, or pickle the model."
        )


class Decoder:
    """The inverse of `Encoder`. It builds no class that is not in `records`."""

    def __init__(self, records: Mapping[str, str], arrays: Sequence[Array]) -> None:
        self._records = records
        self._arrays = arrays

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match list(node.items()):
            case [("array", int(index))]:
                return self._arrays[index]
            case [("scalar", array)]:
                return self.decode(array)[()]
            case [("tuple", list(items))]:
                return tuple(self.decode(items))
            case [("dict", list(pairs))]:
                return dict(self.decode(pairs))
            case [("objects", {"shape": shape, "items": list(items)})]:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case [("csr", [data, indices, indptr, shape])]:
                matrix = sp.csr_array(tuple(self.decode([data, indices, indptr])), tuple(shape))
                matrix.check_format(full_check=True)
                return matrix
            case [("interval", [left, right, str(closed)])]:
                import pandas as pd

                edges = self.decode([left, right])
                dated = isinstance(edges[0], datetime.datetime)
                return pd.Interval(*(map(pd.Timestamp, edges) if dated else edges), closed)
            case [("record", {"class": name, "fields": fields})]:
                return pkgutil.resolve_name(self._records[name])(**self.decode_each(fields))
            case [("unsaved", str(name))]:
                return Unsaved(name)
            case [(tag, str(text))] if tag in TEXTUAL:
                return TEXTUAL[tag][2](text)
        raise ValueError(f"unknown kind of value {list(node)}")

    def decode_each(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}


def _fields(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    return dict(record.get_params(deep=False))


def _name(value: Any) -> str:
    if isinstance(value, Unsaved):
        return value.name
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None) or type(value).__module__}.{named.__qualname__}"
