"""What a model must know about its columns to read new data as it read the old."""

from dataclasses import dataclass, field

from .._typing import Array


@dataclass(frozen=True, eq=False)
class Schema:
    """Columns' number and names, and for each categorical column its sorted levels."""

    n_features: int
    names: tuple[str, ...] | None = None
    categories: dict[int, Array] = field(default_factory=dict)

    def label(self, column: int) -> str:
        """A column as messages name it."""
        return repr(self.names[column]) if self.names else str(column)
