"""Estimators to and from model files."""

import os
import pkgutil
from typing import Any

from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._pickles import PicklableEstimator
from daskml_cocoa._sklearn import check_parameters, is_bookkeeping
from daskml_cocoa.io import model_file
from daskml_cocoa.io.values import Decoder, Encoder, Unsaved

# The only classes that a file can name. The names are part of the format; the modules are not.
ESTIMATORS = {
    name: f"daskml_cocoa:{name}"
    for name in (
        *("Lasso", "ElasticNet", "Ridge", "LassoCV", "ElasticNetCV"),
        *("LinearSVC", "LinearSVR", "LogisticRegression"),
        *("GBDTClassifier", "GBDTRegressor", "LabelSpreading"),
    )
}
RECORDS = {
    "CoCoA": "daskml_cocoa.solvers:CoCoA",
    "Strads": "daskml_cocoa.solvers:Strads",
    "Shotgun": "daskml_cocoa.solvers:Shotgun",
    "ParameterServer": "daskml_cocoa.solvers:ParameterServer",
    "Schema": "daskml_cocoa.data:Schema",
    "Forest": "daskml_cocoa.trees.model.forest:Forest",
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
        check_is_fitted(self)
        name = type(self).__name__
        if name not in ESTIMATORS or type(self) is not pkgutil.resolve_name(ESTIMATORS[name]):
            raise ValueError(
                f"A model file cannot hold the code of the subclass {name}. Use pickle."
            )
        encoder = Encoder(RECORDS)
        parameters, attributes = self.get_params(deep=False), self._saved_attributes()
        document = {
            "estimator": name,
            "parameters": {key: encoder.encode(v, by_name=True) for key, v in parameters.items()},
            "attributes": {key: encoder.encode(v) for key, v in attributes.items()},
        }
        model_file.write(path, document, encoder.arrays)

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


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that its `save_model` wrote. No code from the file is run.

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
    decoder = Decoder(RECORDS, arrays)
    with model_file.refusing_damage(path):
        kind = pkgutil.resolve_name(ESTIMATORS[document["estimator"]])
        estimator = kind(**decoder.decode_each(document["parameters"]))
        for name, value in decoder.decode_each(document["attributes"]).items():
            if callable(getattr(kind, name, None)) or name.startswith("__"):
                raise ValueError(f"{name} is not a fitted attribute")
            setattr(estimator, name, value)
        estimator._check_loaded()
    return estimator
