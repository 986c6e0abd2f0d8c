"""All that we use of scikit-learn's private parts.

`tests/test_sklearn.py` checks what it assumes of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.callback._callback_support import callback_management_context
from sklearn.utils._param_validation import Hidden, Interval, RealNotInt, StrOptions
from sklearn.utils._set_output import _get_output_config

__all__ = ["Hidden", "Interval", "RealNotInt", "StrOptions"]


def __getattr__(name: str) -> Any:
    """`SparseCoefMixin` comes with all of scikit-learn's linear models, which trees do not need."""
    if name != "SparseCoefMixin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sklearn.linear_model._base import SparseCoefMixin

    return SparseCoefMixin


def check_parameters(estimator: Any) -> None:
    """Refuse what breaks the class's `_parameter_constraints`, if it has any."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def has_callbacks(estimator: Any) -> bool:
    return hasattr(estimator, "_skl_callbacks")


@contextmanager
def callback_context(estimator: Any, rounds: int | None) -> Iterator[Any]:
    """Set the estimator's callbacks up, and yield the context of its whole fit."""
    with callback_management_context(estimator):
        yield estimator._init_callback_context(max_subtasks=rounds)


def set_output(estimator: Any, container: str | None) -> None:
    """Record a transformer's `set_output` where `clone` finds it."""
    if container is not None:
        estimator._sklearn_output_config = {"transform": container}


def output_container(estimator: Any) -> str:
    """What `set_output`, or else the global configuration, asks `transform` to return."""
    return _get_output_config("transform", estimator)["dense"]


def is_bookkeeping(attribute: str) -> bool:
    """Whether scikit-learn puts this on an estimator for its own use."""
    own = ("_metadata_request", "_parent_callback_ctx")
    return attribute in own or attribute.startswith(("_skl_", "_callback"))
