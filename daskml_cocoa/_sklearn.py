"""All that we use of scikit-learn's private parts.

`tests/test_sklearn.py` checks what it assumes of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils._param_validation import Hidden, Interval, RealNotInt, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, process_routing

__all__ = ["Hidden", "Interval", "RealNotInt", "StrOptions"]


def __getattr__(name: str) -> type:
    """`SparseCoefMixin` comes with all of scikit-learn's linear models, which trees do not need."""
    if name != "SparseCoefMixin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sklearn.linear_model._base import SparseCoefMixin

    return SparseCoefMixin


class QuickEstimator(BaseEstimator):
    """It reads its signature once. At each `get_params`, that took a tenth of a small fit."""

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()


def check_parameters(estimator: BaseEstimator) -> None:
    """Refuse what breaks the class's `_parameter_constraints`, if it has any."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def has_callbacks(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "_skl_callbacks")


@contextmanager
def callback_context(estimator: BaseEstimator, rounds: int | None) -> Iterator[CallbackContext]:
    """Set the estimator's callbacks up, and yield the context of its whole fit."""
    with callback_management_context(estimator):
        yield estimator._init_callback_context(max_subtasks=rounds)


def callback_metadata(estimator: BaseEstimator, sample_weight: object) -> dict[str, object]:
    """The `metadata` for each of the two hooks, by its name."""
    hooks = "on_fit_task_begin", "on_fit_task_end"
    if sample_weight is None:
        return dict.fromkeys(hooks)
    if not hasattr(estimator, "_get_manual_callback_params"):  # 1.9 routes nothing to callbacks
        return {hook: {"sample_weight": sample_weight} for hook in hooks}
    if get_config()["enable_metadata_routing"]:
        return process_routing(estimator, "fit", sample_weight=sample_weight).callback
    return estimator._get_manual_callback_params(sample_weight)


def own_request(routing: MetadataRequest | MetadataRouter) -> MetadataRequest:
    """What an estimator asks for itself. From 1.10 its routing includes that of its callbacks."""
    return routing._self_request if isinstance(routing, MetadataRouter) else routing


def set_output(estimator: BaseEstimator, container: str | None) -> None:
    """Record a transformer's `set_output` where `clone` finds it."""
    if container is not None:
        estimator._sklearn_output_config = {"transform": container}


def output_container(estimator: BaseEstimator) -> str:
    """What `set_output`, or else the global configuration, asks `transform` to return."""
    return _get_output_config("transform", estimator)["dense"]


def is_bookkeeping(attribute: str) -> bool:
    """Whether scikit-learn puts this on an estimator for its own use."""
    own = ("_metadata_request", "_parent_callback_ctx")
    return attribute in own or attribute.startswith(("_skl_", "_callback"))
