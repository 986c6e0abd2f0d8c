"""SciPy has no annotations. These only let mypy see that `issparse` narrows a `Matrix`."""

from typing import Any

def __getattr__(name: str) -> Any: ...
