"""Tell the user how a fit is going: the `verbose` bar and scikit-learn's callbacks.

An estimator inherits `CallbackSupportMixin`, which gives it `set_callbacks`, and fits inside
`reporting`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sklearn.callback import CallbackSupportMixin

from daskml_cocoa._sklearn import callback_context, has_callbacks
from daskml_cocoa._typing import Data
from daskml_cocoa.runtime import Observer
from daskml_cocoa.runtime.progress import progress_bar

__all__ = ["CallbackSupportMixin", "Reporter", "reporting"]


class Reporter:
    """Passes each finished round on to the progress bar and the callbacks."""

    def __init__(self, estimator: Any, context: Any, show: Any, data: dict[str, Any]) -> None:
        self._estimator = estimator
        self._context = context
        self._show = show
        self._data = data

    def show(self, figures: dict[str, float]) -> None:
        """Move the bar alone, for a step that yields no model for callbacks to see."""
        if self._show is not None:
            self._show(figures)

    def observer(self, attributes: Callable[[Any], dict[str, Any]]) -> Observer[Any]:
        """For `drive`. `attributes` turns its result so far into the estimator's fitted ones."""
        return Observer(
            lambda figures, result: self(figures, lambda: attributes(result())),
            live=self._context is not None,
        )

    def __call__(
        self, figures: dict[str, float], fitted: Callable[[], dict[str, Any]] | None = None
    ) -> bool:
        """Report one round, and return whether a callback asks to stop.

        `fitted` returns the attributes that make the estimator predict as of this round. It
        is called only for a callback that takes `fitted_estimator`, such as `ScoringMonitor`.
        """
        self.show(figures)
        if self._context is None:
            return False
        task = self._context.subcontext("round")
        task.figures = dict(figures)
        task.call_on_fit_task_begin(estimator=self._estimator, **self._data)
        return task.call_on_fit_task_end(
            estimator=self._estimator, reconstruction_attributes=fitted, **self._data
        )


@contextmanager
def reporting(
    estimator: Any,
    total_rounds: int | None,
    X: Data = None,
    y: Data = None,
    sample_weight: Data = None,
) -> Iterator[Reporter]:
    """Yield the `Reporter` for a fit of at most `total_rounds` (None: unknown).

    `X`, `y` and `sample_weight` are the arguments of `fit`, which callbacks may ask for. Given
    them, set the fitted attributes inside the block: callbacks get the finished estimator as
    it ends.
    """
    metadata = None if sample_weight is None else {"sample_weight": sample_weight}
    data = {"X": X, "y": y, "metadata": metadata}
    with ExitStack() as stack:
        show = context = None
        if estimator.verbose:
            show = stack.enter_context(progress_bar(type(estimator).__name__, total_rounds))
        if has_callbacks(estimator):
            context = stack.enter_context(callback_context(estimator, total_rounds))
            context.call_on_fit_task_begin(estimator=estimator, **data)
        yield Reporter(estimator, context, show, data)
        if context is not None:
            finished: dict[str, Any] | None = None if X is None else {}
            context.call_on_fit_task_end(
                estimator=estimator, reconstruction_attributes=finished, **data
            )
