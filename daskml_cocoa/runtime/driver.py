"""The one loop on the client: it resumes, reports each round, stops and saves checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array

from .recovery.checkpoint import Checkpoint
from .shards import Shards

T = TypeVar("T")


class Report(NamedTuple):
    """Of one round."""

    figures: dict[str, float]
    last: bool = False


class Observer(NamedTuple, Generic[T]):
    #: Gets a round's figures and a function that gives the result so far. True means stop.
    on_round: Callable[[dict[str, float], Callable[[], T]], bool | None]
    #: Whether it may stop the run or ask for the result, and so must hear of each round in time.
    live: bool = True


class Algorithm(ABC, Generic[T]):
    """Anything that advances in rounds: a linear solver, boosting, a vertex program.

    Attributes
    ----------
    state : record or None
        With the state of `shards`, all that the same release needs to go on exactly. It is None
        if the `model` is enough.
    """

    state: Any = None
    shards: Shards | None = None

    @abstractmethod
    def batches(self, singly: bool) -> Iterator[Iterable[Report]]:
        """Run on, one round at a time if asked to. After each batch, a checkpoint may be saved."""

    @abstractmethod
    def result(self) -> T:
        """As of the last round reported."""

    def model(self) -> Mapping[str, ArrayLike]:
        """The arrays of a checkpoint that every later release must understand."""
        return {}

    def restart(self, model: Mapping[str, Array]) -> None:
        """Go on from a checkpoint's model alone. By default, start afresh."""


def drive(
    algorithm: Algorithm[T],
    observer: Observer[T] | None = None,
    checkpoint: Checkpoint | None = None,
    keep_checkpoint: bool = False,
) -> T:
    """Run until the algorithm ends or the observer stops it."""

    def stops(report: Report) -> bool:
        return bool(observer and observer.on_round(report.figures, algorithm.result)) or report.last

    if checkpoint and (resumed := checkpoint.load()):
        if resumed.state is None:
            algorithm.restart(resumed.model)
        else:
            algorithm.state = resumed.state
            checkpoint.restore(algorithm.shards)
    for batch in algorithm.batches(singly=bool(observer and observer.live)):
        if any(map(stops, batch)):
            break
        if checkpoint:
            checkpoint.offer(algorithm.shards, lambda: (algorithm.model(), algorithm.state))
    result = algorithm.result()
    if checkpoint and not keep_checkpoint:
        checkpoint.finish()
    return result
