"""What names a fit's checkpoint: text that differs whenever the model would."""

import inspect

from sklearn.base import BaseEstimator

from daskml_cocoa._lazy import deferred
from daskml_cocoa._migrations import since

from .code import code_hash, is_users

dask = deferred("dask")

# These cannot change a model, so a checkpoint outlives a change to them. The seed is given apart.
_INCIDENTAL = {"verbose", "checkpoint_dir", "n_jobs", "external_memory", "copy_X", "random_state"}


def fingerprint(value: object, version: int) -> str:
    """As the releases that stored `version` wrote it, so that their checkpoints are found."""
    if isinstance(value, BaseEstimator):
        return _of_estimator(value, version)
    if isinstance(value, list | tuple):
        return repr([fingerprint(item, version) for item in value])
    if value is None or isinstance(value, str | bool | int | float):
        return str(value)
    return str(dask.base.tokenize(value)) if version == 1 else code_hash(value)


def _of_estimator(estimator: BaseEstimator, version: int) -> str:
    """Defaults are left out, as later releases add parameters, and so are those of that time."""
    kind = type(estimator)
    defaults = [
        *((name, each.default) for name, each in inspect.signature(kind).parameters.items()),
        *((change.parameter, change.old) for change in since(version, kind)),
    ]
    usual = {(name, fingerprint(default, version)) for name, default in defaults}
    given = {
        name: fingerprint(value, version)
        for name, value in estimator.get_params(deep=False).items()
        if name not in _INCIDENTAL
    }
    changed = {name: text for name, text in given.items() if (name, text) not in usual}
    subclass = code_hash(kind) if version > 1 and is_users(kind) else ""
    return f"{kind.__name__}{subclass}{changed}"
