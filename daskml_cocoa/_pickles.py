"""What keeps the pickles of earlier releases loading."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator


class PicklableEstimator(BaseEstimator):
    """A parameter that was added after a pickle was written takes its default."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = inspect.signature(type(self)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        super().__setstate__(defaults | state)
