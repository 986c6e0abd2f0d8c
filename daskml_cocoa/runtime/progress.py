"""The progress bar behind `verbose=True`, in a terminal or a notebook."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

# The bound on rounds says little about when a run will end, so no time left is shown.
_BOUNDED = "{desc}: round {n_fmt}/{total_fmt} |{bar}| {elapsed}{postfix}"
_OPEN_ENDED = "{desc}: round {n_fmt} {elapsed}{postfix}"


@contextmanager
def progress_bar(name: str, total: int | None) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yield `show(figures)`, to be called once a round, of which there are at most `total`."""
    from tqdm.auto import tqdm  # in a notebook, importing this loads the widgets

    def show(figures: Mapping[str, float]) -> None:
        text = ", ".join(f"{label}={value:.4g}" for label, value in figures.items())
        bar.set_postfix_str(text, refresh=False)
        bar.update()

    with tqdm(desc=name, total=total, bar_format=_BOUNDED if total else _OPEN_ENDED) as bar:
        yield show
