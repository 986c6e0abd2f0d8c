"""Estimators to and from model files."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, cast

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._files import File, StorageOptions, shown
from daskml_cocoa._lazy import deferred
from daskml_cocoa._migrations import VERSION
from daskml_cocoa._pickles import PicklableEstimator
from daskml_cocoa._sklearn import check_parameters, is_bookkeeping
from daskml_cocoa._typing import Array
from daskml_cocoa.io import model_file
from daskml_cocoa.io.values import Decoder, Encoder, Json, Unsaved

from . import stored

pipeline = deferred("sklearn.pipeline")


class SavableEstimator(PicklableEstimator):
    """A `BaseEstimator` with `save_model`. Inherit it in place of `BaseEstimator`."""

    def save_model(self, path: File, *, storage_options: StorageOptions = None) -> None:
        """Write the fitted model to a file that `load_model` reads, without pickle.

        A parameter that is code, such as a callable or a cross-validation splitter, is saved by
        name only: the loaded model predicts, and `fit` asks for that parameter again.

        Parameters
        ----------
        path : str, path-like or binary file
            A path, an fsspec URL or an open file. An existing file is replaced atomically.
        storage_options : dict, optional
            For the filesystem of a URL, such as its credentials.
        """
        save_model(self, path, storage_options=storage_options)

    def _saved_attributes(self) -> dict[str, object]:
        """Return the fitted state: all that is neither a parameter nor scikit-learn's own."""
        parameters = self.get_params(deep=False)
        return {
            name: value
            for name, value in vars(self).items()
            if name not in parameters and not is_bookkeeping(name)
        }

    def _check_loaded(self) -> None:
        """Raise if fitted attributes, which came from a file, disagree with one another."""
        check_is_fitted(self)

    def _check_parameters(self) -> None:
        for name, value in self.get_params().items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Unsaved):
                    raise ValueError(
                        f"This model was loaded from a file, which keeps only the name of {name} "
                        f"({item.name}). To fit again, first call set_params({name}=...)."
                    )
        check_parameters(self)


def save_model(
    estimator: BaseEstimator, path: File, *, storage_options: StorageOptions = None
) -> None:
    """Write a fitted estimator, or a `Pipeline` of them, to a file that `load_model` reads.

    The file holds no pickle and no code, so every step must be one of this package's estimators.

    Parameters
    ----------
    estimator : estimator or sklearn.pipeline.Pipeline
    path : str, path-like or binary file
        A path, an fsspec URL or an open file. An existing file is replaced atomically.
    storage_options : dict, optional
        For the filesystem of a URL, such as its credentials.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.pipeline import make_pipeline
    >>> from daskml_cocoa import Ridge, TableEncoder, load_model, save_model
    >>> steps = make_pipeline(TableEncoder(), Ridge()).fit([["a"], ["b"]], [0.0, 4.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(steps, f"{folder}/steps.cocoa")
    ...     load_model(f"{folder}/steps.cocoa").predict([["b"]]).round(6)
    array([3.])
    """
    if isinstance(estimator, str | os.PathLike):
        raise ValueError("The model comes first: save_model(estimator, path).")
    encoder = Encoder(stored.name_of)
    document = _describe(estimator, encoder)
    try:
        _build(document, encoder.arrays, VERSION)
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            "This model would not load again, so it is not saved. Undo what was changed since "
            f"its fit, or fit it again. The cause: {error}"
        ) from error
    private = any(each["attributes"].get("X_") is not None for each in _estimators(document))
    model_file.write(path, document, encoder.arrays, storage_options, private)


def _describe(estimator: BaseEstimator, encoder: Encoder) -> dict[str, Json]:
    name = type(estimator).__name__
    if type(estimator) is pipeline.Pipeline:
        parameters, attributes = estimator.get_params(deep=False), {}
        del parameters["memory"]  # a cache of pickles, which a file must not point a refit to
        steps = [
            [label, step if step in (None, "passthrough") else _describe(step, encoder)]
            for label, step in parameters.pop("steps")
        ]
    elif stored.name_of(type(estimator), stored.ESTIMATORS):
        check_is_fitted(estimator)
        parameters, attributes = estimator.get_params(deep=False), estimator._saved_attributes()
        steps = None
        if "estimator_" in attributes:  # a wrapper, whose one step is the model that it wraps
            steps = [["estimator", _describe(attributes.pop("estimator_"), encoder)]]
            del parameters["estimator"]
        folder = parameters.get("checkpoint_dir")
        if isinstance(folder, str) and shown(folder) != folder:  # a URL with credentials
            parameters["checkpoint_dir"] = Unsaved(shown(folder))
    else:
        ours = isinstance(estimator, SavableEstimator)
        best = (
            "Save its best_estimator_, or use" if hasattr(estimator, "best_estimator_") else "Use"
        )
        raise ValueError(
            f"A model file cannot hold the code of {'the subclass ' * ours}{name}, only "
            f"daskml-cocoa's own estimators and a Pipeline of them. {best} pickle."
        )
    return {
        "estimator": name,
        "parameters": {key: encoder.encode(v, by_name=True) for key, v in parameters.items()},
        "attributes": {key: encoder.encode(v) for key, v in attributes.items()},
        **({} if steps is None else {"steps": steps}),
    }


def load_model(
    path: File, *, storage_options: StorageOptions = None, max_bytes: int | None = None
) -> Any:
    """Read the estimator or `Pipeline` that `save_model` wrote. No code from the file is run.

    Parameters
    ----------
    path : str, path-like or binary file
        A path, an fsspec URL or an open file.
    storage_options : dict, optional
        For the filesystem of a URL, such as its credentials.
    max_bytes : int, optional
        The most that the file may unpack to. By default, 512 MiB or 100 times its size, whichever
        is more.

    Returns
    -------
    estimator
        The fitted estimator, which predicts exactly as the saved one did.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, too large, of another format or of a newer version.

    Examples
    --------
    >>> import tempfile
    >>> from daskml_cocoa import Ridge, load_model
    >>> model = Ridge(alpha=0.5).fit([[0.0], [1.0]], [0.0, 2.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save_model(f"{folder}/ridge.cocoa")
    ...     load_model(f"{folder}/ridge.cocoa").predict([[2.0]]).round(6)
    array([2.5])
    """
    if max_bytes is not None and not (isinstance(max_bytes, Real) and max_bytes > 0):
        raise ValueError(f"max_bytes must be a positive number or None, not {max_bytes!r}.")
    document, arrays = model_file.read(path, storage_options, max_bytes)
    with model_file.refusing_damage(path):
        classes = {each["estimator"] for each in _estimators(document)}
        unknown = sorted(classes - {"Pipeline", *stored.ESTIMATORS})
        if not unknown:
            return _build(document, arrays, cast(int, document["version"]))
    raise ValueError(
        f"{shown(path)} holds a {unknown[0]!r}, which this release does not know. The file is "
        "damaged, or a later release wrote it: upgrade daskml-cocoa."
    )


def _estimators(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield document
    for _, step in document.get("steps", ()):
        if isinstance(step, dict):
            yield from _estimators(step)


def _build(document: dict[str, Any], arrays: Sequence[Array], version: int) -> BaseEstimator:
    def record(name: str, fields: dict[str, object]) -> object:
        return stored.build(stored.RECORDS[name], fields, version)

    decoder = Decoder(record, arrays)
    parameters = decoder.decode_each(document["parameters"])
    attributes = decoder.decode_each(document["attributes"])
    if document["estimator"] == "Pipeline":
        steps = [
            (label, step if step in (None, "passthrough") else _build(step, arrays, version))
            for label, step in document["steps"]
        ]
        if attributes or not steps or not all(isinstance(label, str) for label, _ in steps):
            raise ValueError("a pipeline needs named steps, and has no attributes")
        chain = pipeline.Pipeline(steps, memory=None, **parameters)
        check_parameters(chain)
        _check_widths(chain)
        return chain
    if "steps" in document:
        ((_, inner),) = document["steps"]
        parameters["estimator"] = attributes["estimator_"] = _build(inner, arrays, version)
    estimator = stored.build(stored.ESTIMATORS[document["estimator"]], parameters, version)
    assert isinstance(estimator, SavableEstimator)
    stored.check_attributes(type(estimator), attributes)
    for name, value in attributes.items():
        setattr(estimator, name, value)
    estimator._check_loaded()
    return estimator


def _check_widths(chain: BaseEstimator) -> None:
    for before, after in pairwise(_steps(chain)):
        if hasattr(before, "_encoding") and before._encoding.starts[-1] != after.n_features_in_:
            raise ValueError("an encoder's features do not match the next step's")


def _steps(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """The estimators that a row passes through."""
    if isinstance(model, SavableEstimator):
        yield model
    for _, step in model.steps if isinstance(model, pipeline.Pipeline) else ():
        yield from _steps(step)
