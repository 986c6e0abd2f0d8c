"""The progress bar behind `verbose=True`, in a terminal or a notebook."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

# Neither a bound on the rounds nor the gap says when a run will end, so no time left is shown.
_FILLING = "{desc} |{bar}| {elapsed}{postfix}"
_OPEN_ENDED = "{desc} {elapsed}{postfix}"


class ProgressBar:
    """It fills as the relative gap closes if there is one, and otherwise as the rounds run out."""

    def __init__(self, bar: "tqdm", name: str, most_rounds: int | None) -> None:
        self._bar, self._name, self._most_rounds, self._rounds = bar, name, most_rounds, 0

    def __call__(self, figures: Mapping[str, float], tol: float | None = None) -> None:
        """Show one more round. With `tol`, the figure "gap" is the relative gap, to fall to it."""
        self._rounds += 1
        shown, title = dict(figures), f"{self._name}: round {self._rounds}"
        filled = None
        if tol is not None and "gap" in shown:
            if not math.isnan(gap := shown.pop("gap")):  # without a penalty there is none
                shown |= {"relative gap": gap, "tol": tol}
                filled = _closed(gap, tol)
        elif self._most_rounds:
            title, filled = f"{title}/{self._most_rounds}", self._rounds / self._most_rounds
        text = ", ".join(f"{label}={value:.4g}" for label, value in shown.items())
        self._bar.bar_format = _OPEN_ENDED if filled is None else _FILLING
        self._bar.set_description_str(title, refresh=False)
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.n = max(self._bar.n, min(filled or 0, 1))  # a gap may widen for a few rounds
        self._bar.update(0)


def _closed(gap: float, tol: float) -> float:
    """The share of the digits from 1 down to `tol`, which solvers gain at a steady rate."""
    goal = max(tol, sys.float_info.epsilon)
    return 1.0 if gap <= goal else 0.0 if gap >= 1 else math.log(gap) / math.log(goal)


@contextmanager
def progress_bar(name: str, most_rounds: int | None) -> Iterator[ProgressBar]:
    """Yield the bar, which is to be called once a round."""
    from tqdm.auto import tqdm  # in a notebook, importing this loads the widgets

    with tqdm(desc=name, total=1, miniters=0, bar_format=_OPEN_ENDED) as bar:
        yield ProgressBar(bar, name, most_rounds)
        if bar.bar_format == _OPEN_ENDED:
            bar.n = 1  # or a notebook would colour it as a failure
