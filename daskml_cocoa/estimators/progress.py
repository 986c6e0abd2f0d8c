"""Tell the user how a fit is going: the `verbose` bar and scikit-learn's callbacks.

An estimator inherits `CallbackSupportMixin`, which gives it `set_callbacks`, and fits inside
`reporting`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeVar

from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext, CallbackSupportMixin

from daskml_cocoa._sklearn import callback_context, callback_metadata, has_callbacks
from daskml_cocoa._typing import Data
from daskml_cocoa.runtime import Observer
from daskml_cocoa.runtime.progress import ProgressBar, progress_bar

__all__ = ["CallbackSupportMixin", "Reporter", "reporting"]

Result = TypeVar("Result")
Figures = dict[str, float]
Attributes = Mapping[str, object]


class _Hooks(NamedTuple):
    """Calls a fit's callbacks with the arguments of `fit`."""

    estimator: BaseEstimator
    fit: CallbackContext
    X: Data
    y: Data
    metadata: Mapping[str, object]

    def begin(self, task: CallbackContext) -> None:
        task.call_on_fit_task_begin(
            estimator=self.estimator,
            X=self.X,
            y=self.y,
            metadata=self.metadata["on_fit_task_begin"],
        )

    def end(self, task: CallbackContext, fitted: Callable[[], Attributes] | None) -> bool:
        return task.call_on_fit_task_end(
            estimator=self.estimator,
            X=self.X,
            y=self.y,
            metadata=self.metadata["on_fit_task_end"],
            reconstruction_attributes=fitted,
        )


class Reporter:
    """Passes each finished round on to the progress bar and the callbacks."""

    def __init__(self, bar: ProgressBar | None, hooks: _Hooks | None, tol: float | None) -> None:
        self._bar, self._hooks, self._tol = bar, hooks, tol

    def show(self, figures: Figures) -> None:
        """Move the bar alone, for a step that yields no model for callbacks to see."""
        if self._bar is not None:
            self._bar(figures)

    def observer(self, attributes: Callable[[Result], Attributes]) -> Observer[Result]:
        """For `drive`. `attributes` turns its result so far into the estimator's fitted ones."""
        return Observer(
            lambda figures, result: self(figures, lambda: attributes(result())),
            live=self._hooks is not None,
        )

    def __call__(self, figures: Figures, fitted: Callable[[], Attributes] | None = None) -> bool:
        """Report one round, and return whether a callback asks to stop.

        `fitted` returns the attributes that make the estimator predict as of this round. It
        is called only for a callback that takes `fitted_estimator`, such as `ScoringMonitor`.
        """
        if self._bar is not None:
            self._bar(figures, self._tol)
        if self._hooks is None:
            return False
        task = self._hooks.fit.subcontext("round")
        task.figures = dict(figures)
        self._hooks.begin(task)
        return self._hooks.end(task, fitted)


@contextmanager
def reporting(
    estimator: BaseEstimator,
    total_rounds: int | None,
    X: Data | None = None,
    y: Data | None = None,
    sample_weight: Data | None = None,
) -> Iterator[Reporter]:
    """Yield the `Reporter` for a fit of at most `total_rounds` (None: unknown).

    `X`, `y` and `sample_weight` are the arguments of `fit`, which callbacks may ask for. Given
    them, set the fitted attributes inside the block: callbacks get the finished estimator as
    it ends.
    """
    with ExitStack() as stack:
        bar = hooks = None
        if estimator.verbose:
            bar = stack.enter_context(progress_bar(type(estimator).__name__, total_rounds))
        if has_callbacks(estimator):
            fit = stack.enter_context(callback_context(estimator, total_rounds))
            hooks = _Hooks(estimator, fit, X, y, callback_metadata(estimator, sample_weight))
            hooks.begin(fit)
        yield Reporter(bar, hooks, getattr(estimator, "tol", None))
        if hooks is not None:
            hooks.end(hooks.fit, None if X is None else dict)  # the estimator needs nothing more
