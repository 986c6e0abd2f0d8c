"""What `evaluate` returns."""

import html
from collections.abc import Hashable
from dataclasses import dataclass, field

from daskml_cocoa._typing import Array
from daskml_cocoa.metrics.curves import Curves


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Report(Curves):
    """A model's scores and curves on some rows. It prints as a table.

    Attributes
    ----------
    scores : dict
        Each metric's value, by its name. Higher is better.
    roc, precision_recall, calibration, lift : named tuples of arrays, or None
        The curves of a regressor, or those of `pos_label`.
    by_class : dict
        For more classes, each one's four curves against the rest, by its label.
    confusion_matrix : ndarray of shape (n_classes, n_classes), or None
        The weight of the rows, with a row for each true class and a column for each predicted one.
    classes : ndarray or None
    pos_label : label or None
        Of two classes, the one that the curves and such metrics as "f1" are about.
    model : str
        The name of the estimator's class, or that of a pipeline's last step.
    n_rows : int
    weighted, by_exposure : bool
        Whether the curves count the rows by their weights, and by the exposure of an offset.
    """

    model: str
    n_rows: int
    scores: dict[str, float]
    classes: Array | None = None
    pos_label: Hashable = None
    confusion_matrix: Array | None = None
    by_class: dict[Hashable, Curves] = field(default_factory=dict)
    weighted: bool = False
    by_exposure: bool = False

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        width = max(map(len, self.scores))
        lines = [f"{name:<{width}}  {value: #.5g}" for name, value in self.scores.items()]
        return "\n".join([self._title, *lines])

    def _repr_html_(self) -> str:
        cells = [(html.escape(name), value) for name, value in self.scores.items()]
        lines = "".join(f"<tr><th>{name}</th><td>{value:#.5g}</td></tr>" for name, value in cells)
        return f"<table><caption>{html.escape(self._title)}</caption>{lines}</table>"

    @property
    def _title(self) -> str:
        about = "" if self.pos_label in (None, 1) else f", for the class {self.pos_label!r}"
        return f"{self.model} on {self.n_rows:,} rows{about}"
