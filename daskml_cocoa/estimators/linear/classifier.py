"""What LinearSVC and LogisticRegression share."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from daskml_cocoa._sklearn import SparseCoefMixin, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix, Predicted
from daskml_cocoa.estimators.base import Classifier, Predictor

from .base import LinearModel

ClassWeight = Mapping[Hashable, float] | str | None
CLASS_WEIGHT: list[object] = [None, dict, StrOptions({"balanced"})]


class LinearClassifier(SparseCoefMixin, LinearModel, Classifier):
    _task = "classification"
    class_weight: ClassWeight

    def decision_function(self, X: Data) -> Predicted:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes."""
        self._check_fitted()
        return self._map_rows(self._margins(), X)

    def _predictor(self) -> Predictor:
        return partial(likeliest, self._margins(), self.classes_)

    def _outputs(self) -> tuple[int, ...]:
        """The class that each row of `coef_` stands for."""
        return (1,) if len(self.classes_) == 2 else tuple(range(len(self.classes_)))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.coef_.shape[0] != len(self._outputs()):
            raise ValueError("coef_ does not have one row per class")


def likeliest(margins: Callable[..., Array], classes: Array, X: Matrix, *offset: Array) -> Array:
    scores = margins(X, *offset)
    return classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
