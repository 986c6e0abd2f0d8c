"""Which encoder a matrix came from, so that the next step of a pipeline can name its columns.

A pipeline hands on only the matrix, and a NumPy array takes no attributes. So it is known by its
identity, for as long as it lives. A copy or a slice has no origin.
"""

import weakref
from typing import TYPE_CHECKING

from daskml_cocoa._typing import Data

if TYPE_CHECKING:
    from .layout import Layout

_layouts: dict[int, "Layout"] = {}


def remember(matrix: Data, layout: "Layout | None") -> None:
    """Also for the `Dataset` that a fit makes of the matrix."""
    if layout:
        _layouts[id(matrix)] = layout
        weakref.finalize(matrix, _layouts.pop, id(matrix), None)


def layout_of(matrix: Data) -> "Layout | None":
    layout = _layouts.get(id(matrix))
    if layout and hasattr(matrix, "columns"):  # a table's columns can be changed in place
        return layout if list(matrix.columns) == [each.name for each in layout.features] else None
    return layout
