"""The arguments of `fit`, sorted into a training set and validation sets."""

from collections.abc import Sequence
from typing import NamedTuple

from daskml_cocoa._typing import Data
from daskml_cocoa.data.blocks import GROUPS, QUERY_IDS
from daskml_cocoa.data.lazy.offsets import without_zero
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN

FIT_PARAMETERS = """\
base_margin : array or Series, in memory or Dask, optional
            A margin for each row, such as the logarithm of its exposure, to which the intercept and
            the trees add. With several outputs it has a column for each. The model then needs one
            to predict, score or validate too, where 0 asks for one unit of exposure.
        eval_set : list of (X, y), optional
            Data to work out `eval_metric` on after each round.
        sample_weight_eval_set, base_margin_eval_set : list, optional
            One entry, which may be None, for each of `eval_set`.
        verbose : bool or int, optional
            Print the validation metrics after every round, or after every so many.
        xgb_model : fitted estimator of this class or path, optional
            Add `n_estimators` rounds to the trees of this model, or of its `save_model` file.
        feature_weights : array of shape (n_features,), optional
            As the parameter of that name, which must then be None."""


class Examples(NamedTuple):
    X: Data
    y: Data
    weight: Data
    margin: Data
    name: str = "X"  # of the argument that held X
    margin_name: str = BASE_MARGIN
    qid: Data | None = None
    groups: Data | None = None

    @property
    def extra(self) -> dict[str, Data]:
        """The further inputs, as a `Dataset` takes them."""
        return {BASE_MARGIN: without_zero(self.margin), QUERY_IDS: self.qid, GROUPS: self.groups}


def eval_sets(
    eval_set: Sequence[tuple[Data, Data]] | None,
    weights: Sequence[Data] | None,
    margins: Sequence[Data] | None,
) -> list[Examples]:
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and pair[1] is not None for pair in pairs
    ):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
    weights = one_each(weights, "sample_weight_eval_set", len(pairs))
    margins = one_each(margins, "base_margin_eval_set", len(pairs))
    return [
        Examples(X, y, weight, margin, "eval_set", "base_margin_eval_set")
        for (X, y), weight, margin in zip(pairs, weights, margins, strict=True)
    ]


def one_each(given: Sequence[Data] | None, name: str, n_sets: int) -> list[Data]:
    if given is None:
        return [None] * n_sets
    if not isinstance(given, list | tuple) or len(given) != n_sets:
        raise ValueError(
            f"{name} must be a list with one entry for each of the {n_sets} in eval_set."
        )
    return list(given)


def validation_set(X: Data, y: Data, weight: Data, margin: Data) -> list[Examples]:
    if all(each is None for each in (X, y, weight, margin)):
        return []
    if X is None or y is None:
        raise ValueError("A validation set needs both X_val and y_val.")
    return [Examples(X, y, weight, margin, "X_val", "base_margin_val")]
