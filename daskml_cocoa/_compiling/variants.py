"""Which kernels the usual calls need, and for which types, so that they can be compiled early.

`variants.jsonl` is written by `python -m tests.variants`. It is only a forecast: a kernel that it
lacks is compiled when it is first called.
"""

import json
import pkgutil
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numba
import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype

LIST = Path(__file__).with_name("variants.jsonl")

# "f8" is a number, "f8 2 C" an array and "f8 2 C r" a read-only one. A tuple starts with its class,
# and a vector of records is a dict of their fields.
Spelling: TypeAlias = "str | list[Spelling] | dict[str, Spelling] | None"


class Variant(NamedTuple):
    """A kernel for one signature. That of a C function begins with the type of its result."""

    kernel: str  # as "module:name"
    spelling: str

    @classmethod
    def of(cls, function: object, signature: Iterable[types.Type]) -> "Variant":
        return cls(_name(function), json.dumps([_spell(kind) for kind in signature]))

    @property
    def signature(self) -> tuple[types.Type, ...]:
        return tuple(map(_read, json.loads(self.spelling)))


@cache
def listed() -> dict[Variant, frozenset[str]]:
    """Every variant, with the names of the calls that use it."""
    calls, *lines = map(json.loads, LIST.read_text("utf-8").splitlines())
    return {
        Variant(kernel, json.dumps(spelling)): frozenset(calls[number] for number in numbers)
        for kernel, spelling, numbers in lines
    }


def needed_by(calls: Collection[str]) -> list[Variant]:
    """What every one of these calls uses."""
    return [variant for variant, users in listed().items() if calls and users.issuperset(calls)]


def calls_of(estimator: str, has_levels: bool) -> set[str]:
    """Its fits with default settings: those on workers and on such data, as far as it has any."""
    calls = {call for users in listed().values() for call in users if call.split()[0] == estimator}
    calls = {call for call in calls if call.endswith("on workers")} or calls
    return {call for call in calls if "table" in call or not has_levels}


def forecast(latest: Variant, earlier: Iterable[Variant]) -> list[Variant]:
    """What a process will need, if it is making one of the calls that best explain its past."""
    past = [listed().get(variant, ()) for variant in earlier]
    scores = {call: sum(call in users for users in past) for call in listed().get(latest, ())}
    return needed_by([call for call, score in scores.items() if score == max(scores.values())])


def _name(thing: object) -> str:
    return f"{thing.__module__}:{getattr(thing, '__qualname__', '')}"


def _spell(kind: types.Type) -> Spelling:
    match kind:
        case types.Array(dtype=types.Record()):
            return {name: _spell(field) for name, field in kind.dtype.members}
        case types.Array():
            return f"{_spell(kind.dtype)} {kind.ndim} {kind.layout}{'' if kind.mutable else ' r'}"
        case types.BaseTuple():
            return [_name(getattr(kind, "instance_class", tuple)), *map(_spell, kind)]
        case types.CPointer():
            return f"{_spell(kind.dtype)} *"
        case types.Number() | types.Boolean():
            return as_dtype(kind).str[1:]
    return None if kind == types.none else str(kind)


def _read(spelling: Spelling) -> types.Type:
    if spelling is None:
        return types.none
    if isinstance(spelling, list):
        name, *members = spelling
        return types.BaseTuple.from_types(
            tuple(map(_read, members)), pkgutil.resolve_name(str(name))
        )
    if isinstance(spelling, dict):
        return types.Array(numba.from_dtype(np.dtype([*spelling.items()])), 1, "C")
    dtype, *rest = spelling.split()
    number = numba.from_dtype(np.dtype(dtype))
    if len(rest) < 2:
        return types.CPointer(number) if rest else number
    return types.Array(number, int(rest[0]), rest[1], readonly="r" in rest)
