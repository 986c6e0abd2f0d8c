"""Estimators to and from model files."""

import os
import pkgutil
from collections.abc import Iterator
from typing import Any

from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._lazy import deferred
from daskml_cocoa._pickles import PicklableEstimator
from daskml_cocoa._sklearn import check_parameters, is_bookkeeping
from daskml_cocoa.io import model_file
from daskml_cocoa.io.values import Decoder, Encoder, Unsaved

pipeline = deferred("sklearn.pipeline")

# The only classes that a file can name. The names are part of the format; the modules are not.
ESTIMATORS = {
    name: f"daskml_cocoa:{name}"
    for name in (
        *("Lasso", "ElasticNet", "Ridge", "LassoCV", "ElasticNetCV"),
        *("LinearSVC", "LinearSVR", "LogisticRegression", "LogisticRegressionCV"),
        *("LinearRegression", "RidgeCV", "PoissonRegressor", "GammaRegressor", "TweedieRegressor"),
        "TableEncoder",
        *("GBDTClassifier", "GBDTRanker", "GBDTRegressor", "LabelSpreading"),
    )
}
RECORDS = {
    "CoCoA": "daskml_cocoa.solvers:CoCoA",
    "Strads": "daskml_cocoa.solvers:Strads",
    "Shotgun": "daskml_cocoa.solvers:Shotgun",
    "ParameterServer": "daskml_cocoa.solvers:ParameterServer",
    "Schema": "daskml_cocoa.data:Schema",
    "Forest": "daskml_cocoa.trees.model.forest:Forest",
    **{
        name: f"daskml_cocoa.data.table.encoding:{name}"
        for name in ("Encoding", "Ignored", "Standardised", "OneHot", "Dated", "Hashed")
    },
}


class SavableEstimator(PicklableEstimator):
    """A `BaseEstimator` with `save_model`. Inherit it in place of `BaseEstimator`."""

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `load_model` reads, without pickle.

        A parameter that is code, such as a callable or a cross-validation splitter, is saved by
        name only: the loaded model predicts, and `fit` asks for that parameter again.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced atomically.
        """
        save_model(self, path)

    def _saved_attributes(self) -> dict[str, Any]:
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


def save_model(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or a `Pipeline` of them, to a file that `load_model` reads.

    The file holds no pickle and no code, so every step must be one of this package's estimators.

    Parameters
    ----------
    estimator : estimator or sklearn.pipeline.Pipeline
    path : str or path-like
        The file to write. An existing file is replaced atomically.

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
    encoder = Encoder(RECORDS)
    document = _describe(estimator, encoder)
    model_file.write(path, document, encoder.arrays)


def _describe(estimator: Any, encoder: Encoder) -> dict[str, Any]:
    name = type(estimator).__name__
    if type(estimator) is pipeline.Pipeline:
        parameters, attributes = estimator.get_params(deep=False), {}
        del parameters["memory"]  # a cache of pickles, which a file must not point a refit to
        steps = [
            [label, step if step in (None, "passthrough") else _describe(step, encoder)]
            for label, step in parameters.pop("steps")
        ]
    elif name in ESTIMATORS and type(estimator) is pkgutil.resolve_name(ESTIMATORS[name]):
        check_is_fitted(estimator)
        parameters, attributes = estimator.get_params(deep=False), estimator._saved_attributes()
        steps = None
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


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read the estimator or `Pipeline` that `save_model` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator, which predicts exactly as the saved one did.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another format or of a newer version.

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
    document, arrays = model_file.read(path)
    with model_file.refusing_damage(path):
        unknown = sorted(set(_classes(document)) - {"Pipeline", *ESTIMATORS})
        if not unknown:
            return _build(document, Decoder(RECORDS, arrays))
    raise ValueError(
        f"{path} holds a {unknown[0]!r}, which this release does not know. The file is damaged, or "
        "a later release wrote it: upgrade daskml-cocoa."
    )


def _classes(document: dict[str, Any]) -> Iterator[str]:
    yield document["estimator"]
    for _, step in document.get("steps", ()):
        if isinstance(step, dict):
            yield from _classes(step)


def _build(document: dict[str, Any], decoder: Decoder) -> Any:
    parameters = decoder.decode_each(document["parameters"])
    if document["estimator"] == "Pipeline":
        steps = [
            (label, step if step in (None, "passthrough") else _build(step, decoder))
            for label, step in document["steps"]
        ]
        return pipeline.Pipeline(steps, **parameters)
    kind = pkgutil.resolve_name(ESTIMATORS[document["estimator"]])
    estimator = kind(**parameters)
    for name, value in decoder.decode_each(document["attributes"]).items():
        if callable(getattr(kind, name, None)) or name.startswith("__"):
            raise ValueError(f"{name} is not a fitted attribute")
        setattr(estimator, name, value)
    estimator._check_loaded()
    return estimator
