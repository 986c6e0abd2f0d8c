"""What a model must know about its columns to read new data as it read the old."""

from dataclasses import dataclass, field

from daskml_cocoa._typing import Array


@dataclass(frozen=True, eq=False)
class Schema:
    """Columns' number and names, and for each categorical column its levels.

    Older models lack the fields after `categories`, whose defaults must therefore be plain values:
    an unpickled schema finds them on the class.
    """

    n_features: int
    names: tuple[str, ...] | None = None
    categories: dict[int, Array] = field(default_factory=dict)
    headers: tuple[str, ...] | None = None  # a table's column labels as text, if they are not names
    kinds: dict[int, str] | None = None  # what each categorical column held, by `levels.kind_of`
    missing: float | None = None  # the number that means missing, for the columns that round it
    times: dict[int, str] | None = None  # columns read as seconds, by `table.times.kind_of_times`

    def label(self, column: int) -> str:
        """A column as messages name it."""
        if self.names:
            return repr(self.names[column])
        return self.headers[column] if self.headers else str(column)
