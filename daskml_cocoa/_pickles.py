"""What keeps the pickles of earlier releases loading."""

import inspect
import pkgutil
import sys
from types import ModuleType

from ._migrations import VERSION, migrated
from ._sklearn import QuickEstimator

#: Where the classes that a release's pickles name have gone, within the package.
MOVED = {
    "estimators._gbdt": "estimators.gbdt",
    "estimators._label_spreading": "estimators.label_spreading",
    "estimators._least_squares": "estimators.linear.least_squares",
    "estimators._least_squares_cv": "estimators.linear.cv.least_squares",
    "estimators._logistic": "estimators.linear.logistic",
    "estimators._svm": "estimators.linear.svm",
    "linear.cocoa": "linear.solvers.cocoa.solver",
    "linear.parameter_server": "linear.solvers.parameter_server.solver",
    "linear.strads": "linear.solvers.strads.solver",
    "runtime.schema": "data.schema",
    "trees.forest": "trees.model.forest",
}
_VERSION_KEY = "_stored_version"


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # tools probe every module for `__file__` and the like
            raise AttributeError(name)
        moved = MOVED[self.__name__.removeprefix("daskml_cocoa.")]
        return pkgutil.resolve_name(f"daskml_cocoa.{moved}:{name}")


# Unpickling imports the package before the module that it wants, and then finds that here.
sys.modules.update({name: _MovedModule(name) for name in map("daskml_cocoa.{}".format, MOVED)})


class PicklableEstimator(QuickEstimator):
    """A pickle's parameters are migrated, and one that was added since takes its default."""

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), _VERSION_KEY: VERSION}

    def __setstate__(self, state: dict[str, object]) -> None:
        version = state.get(_VERSION_KEY, 1)
        assert isinstance(version, int)
        if version > VERSION:
            raise ValueError(
                f"This {type(self).__name__} was pickled by a later release. Upgrade daskml-cocoa."
            )
        state = migrated(type(self), state, version)
        state.pop(_VERSION_KEY, None)
        parameters = inspect.signature(type(self)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        super().__setstate__(defaults | state)
