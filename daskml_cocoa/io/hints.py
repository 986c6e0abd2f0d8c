"""Whether a value that came from a file has the type that its annotation states."""

import numbers
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

# What a user may have given for each, and a fit may have stored as it came.
_NUMBERS: dict[object, type] = {int: numbers.Integral, float: numbers.Real}


def check(owner: str, values: Mapping[str, object], hints: Mapping[str, object]) -> None:
    """Raise for the first value that has a hint, and does not fit it."""
    for name, value in values.items():
        if name in hints and not conforms(value, hints[name]):
            raise ValueError(f"{owner}.{name} has the wrong type, or is out of range")


def conforms(value: object, hint: object) -> bool:
    """`Annotated[T, test, ...]` is a T that passes each test."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return conforms(value, parts[0]) and all(test(value) for test in parts[1:])
    if origin in (Union, UnionType):
        return any(conforms(value, part) for part in parts)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if hasattr(hint, "__value__"):  # a `type` statement, as NumPy's NDArray is from 2.4 on
        return conforms(value, hint.__value__)
    kind = origin or (type(None) if hint is None else hint)
    if kind is Any or not isinstance(kind, type):
        return True
    if isinstance(value, bool | np.bool_):
        return kind in (bool, object)
    if not isinstance(value, _NUMBERS.get(kind, kind)):
        return False
    if parts and isinstance(value, Mapping):
        return all(conforms(k, parts[0]) and conforms(v, parts[1]) for k, v in value.items())
    if parts and isinstance(value, list | tuple):
        each = parts if kind is tuple and parts[-1] is not ... else parts[:1] * len(value)
        return len(each) == len(value) and all(map(conforms, value, each))
    return True
