"""Large arguments that many calls share, and that are sent only once."""

import io
import pickle
from typing import IO, Any

import cloudpickle
import numpy as np

from daskml_cocoa._typing import Array


class Constants:
    """Objects that are pickled by number. The reader must have the same ones, in the same order."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self._numbers: dict[int, int] = {}

    def add(self, *values: object) -> None:
        for value in values:
            if value is not None and id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.values)
                self.values.append(value)

    def payload(self, value: object, known: int | None = None) -> Array:
        """The value for a reader that has only the first `known` constants, or else all."""
        file = io.BytesIO()
        pickle.dump([] if known is None else self.values[known:], file, protocol=5)
        self._dump(value, file)
        # Dask sends an array as it lies, but copies bytes at every hop.
        return np.frombuffer(file.getvalue(), np.uint8)

    def read_payload(self, payload: Array | bytes) -> Any:
        file = io.BytesIO(payload if isinstance(payload, bytes) else payload.data)
        self.add(*pickle.load(file))
        return self._load(file)

    def _dump(self, value: object, file: IO[bytes]) -> None:
        numbers = self._numbers

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, part: object) -> int | None:
                return numbers.get(id(part))

        (Pickler if numbers else cloudpickle.Pickler)(file, protocol=5).dump(value)

    def _load(self, file: IO[bytes]) -> Any:
        values = self.values

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return values[number]

        return Unpickler(file).load()
