"""The `offset` of the models that have a likelihood."""

from numbers import Real
from typing import ClassVar, Self

from daskml_cocoa._typing import Data, Predicted
from daskml_cocoa.data import Dataset, Offset
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.data.checks import as_values
from daskml_cocoa.data.lazy.offsets import width_of, without_zero

from .base import LinearModel


class WithOffset(LinearModel):
    """A model whose margins are Xw + b + offset."""

    _offset_name = "offset"
    # An offset that is given is always meant for the model, so routing needs no request for it.
    __metadata_request__fit: ClassVar[dict[str, object]] = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}

    def fit(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> Self:
        """Fit on the current Dask client, or on local threads if there is none.

        Parameters
        ----------
        X : NumPy, SciPy sparse, pandas or Dask data of shape (n_samples, n_features)
        y, sample_weight : array-like or Dask data with a value for each row
        offset : array-like or Dask data of shape (n_samples,), default=None
            Added to Xw + b, and not fitted. With a log link it is the logarithm of the exposure,
            and in logistic regression it is in log-odds. Several targets may each have a column.
            A model that is fitted with an offset needs one to predict and to score.
        """
        with self._fitting(X, y, sample_weight, self._task, extra={"offset": offset}) as data:
            self._check_data(data)
            self._fit(data, X, y, sample_weight)
        return self

    def predict(self, X: Data, offset: Data | None = None) -> Predicted:
        """A value or label for each row, lazy for Dask input. `offset=0` adds nothing."""
        self._check_fitted()
        return self._map_rows(self._predictor(), X, self._offset(offset))

    def _reading(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, groups: Data = None
    ) -> Dataset:
        """`_scoring`, with an offset."""
        self._check_offset(offset)
        extra = {"offset": without_zero(offset), GROUPS: groups}
        return self._scoring(X, y, sample_weight, self._task, extra)

    def _offset(self, given: Data, width: int = 1) -> Offset | None:
        """One column serves all the targets."""
        if given is not None and not isinstance(given, Real):
            self._check_fitted()
            if width_of(as_values(given, "offset")) > 1:
                width = len(self._coef_rows())
        return super()._offset(given, width)

    def _check_data(self, data: Dataset) -> None:
        """Refuse a fit that could not start."""
        if (shape := data.extra_shapes.get("offset")) and shape != data.target_shape:
            either = ", or one for each target" * bool(data.target_shape)
            raise ValueError(f"offset must have one column{either}, but has {shape[0]}.")
