"""Fitted trees in files: this package's own, and XGBoost's."""

import copy
import json
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self, TypeAlias, cast

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._files import File, Location, StorageOptions, replacing, shown
from daskml_cocoa._typing import Array
from daskml_cocoa.estimators.persistence import load_model
from daskml_cocoa.trees.model import export
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.model.levels import with_given_levels, without_unused_levels

from .constraints import column_numbers
from .fitted import FittedTrees
from .options import LOSSES, describe_objective

if TYPE_CHECKING:
    import pandas as pd
    import xgboost

Model = FittedTrees | File  # a fitted one, or its file
GivenLevels: TypeAlias = "Mapping[str | int, ArrayLike] | pd.DataFrame | None"


class StoredTrees(FittedTrees):
    _declared_levels: dict[int, Array]  # for the export; older models lack it
    _identifiers: tuple[int, ...] = ()  # columns whose levels name individuals
    _sparse_gaps: Array | None = None  # if absent entries were zeros: the columns with NaN too

    def save_model(self, path: File, *, storage_options: StorageOptions = None) -> None:
        """Write the fitted model to a file that `load_model` reads, without pickle.

        XGBoost cannot read that file: `to_xgboost` writes one that it can.
        """
        super().save_model(path, storage_options=storage_options)
        if shown(path).lower().endswith((".json", ".ubj")):
            warnings.warn(
                f"{shown(path)} is in daskml-cocoa's format, whatever its name, so load_model "
                "reads it but XGBoost cannot. Use to_xgboost to write a file for XGBoost.",
                stacklevel=2,
            )

    def load_model(self, path: File, *, storage_options: StorageOptions = None) -> None:
        """Become the model, parameters included, that `save_model` wrote to a file."""
        model = self._same_kind(load_model(path, storage_options=storage_options), "load_model")
        for name in self._saved_attributes() if hasattr(self, "_forest") else ():
            self.__dict__.pop(name, None)  # an older file may lack it
        self.__dict__.update(vars(model))

    def to_xgboost(self, path: Location, *, levels: GivenLevels = None) -> None:
        """Write the trees that `predict` uses as a JSON model that XGBoost loads.

        XGBoost reads the absent entries of a sparse matrix as missing. So if the model was fitted
        on one, the file sends missing values where zero goes.

        Parameters
        ----------
        path : str or path
        levels : dict or DataFrame, optional
            Further levels to list in the file, by column, which go where missing values go. A
            loaded model needs them for a column of identifiers, as those are not stored.

        Raises
        ------
        ValueError
            If XGBoost cannot represent the model: a threshold or leaf does not fit in float32, a
            category is neither an integer nor ASCII text, a column holds times, a sparse column
            had missing values, or XGBoost would not sort the quantiles as `predict` does. Also if
            `levels` is needed, or the path ends in ".ubj".
        """
        self._check_fitted()
        if shown(path).lower().endswith(".ubj"):
            raise ValueError(
                f"to_xgboost writes JSON, but XGBoost would read {shown(path)} as UBJSON. Use a "
                'path that ends in ".json". XGBoost\'s own save_model can convert that file.'
            )
        # XGBoost before 3.1 reads only one base score, and it matters only beside a base margin.
        keep_base = self._forest.n_outputs == 1 or self._had_base_margin
        text = self._exported(keep_base, levels)
        with replacing(path) as file:
            file.write(text.encode())

    def get_booster(self, *, levels: GivenLevels = None) -> "xgboost.Booster":
        """A new `xgboost.Booster` with the trees that `predict` uses, as from `to_xgboost`."""
        self._check_fitted()
        try:
            import xgboost
        except ImportError as error:
            raise ImportError("get_booster needs XGBoost: pip install xgboost.") from error
        text = self._exported(keep_base=True, levels=levels)
        booster = xgboost.Booster(model_file=bytearray(text.encode()))
        if hasattr(self, "best_score"):
            booster.set_attr(best_iteration=self.best_iteration, best_score=self.best_score)
        return booster

    def _saved_attributes(self) -> dict[str, object]:
        return super()._saved_attributes() | self._without_unused_levels()

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | self._without_unused_levels()

    def __copy__(self) -> Self:
        """A copy stays in this process, and so keeps the levels that a pickle leaves out."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _without_unused_levels(self) -> dict[str, object]:
        if not (hasattr(self, "_forest") and self._schema.categories):
            return {}
        declared = getattr(self, "_declared_levels", {})
        stored = without_unused_levels(self._schema, self._forest, declared, self._identifiers)
        return dict(zip(("_schema", "_forest", "_declared_levels"), stored, strict=True))

    def _exported(self, keep_base: bool, levels: GivenLevels) -> str:
        named = {} if levels is None else dict(levels.items())
        columns = column_numbers(list(named), self._schema, "levels")
        given = dict(zip(columns, named.values(), strict=True))
        declared = with_given_levels(self._schema, getattr(self, "_declared_levels", {}), given)
        forest = self._trees()
        if self._sparse_gaps is not None:
            forest = export.for_sparse_rows(forest, self._sparse_gaps, self._schema)
        objective = self._exported_objective()
        document = export.to_xgboost(forest, objective, self._schema, declared, keep_base)
        return json.dumps(document, ensure_ascii=False)

    def _exported_objective(self) -> dict[str, object]:
        return describe_objective(self._options(), self._objective, self._forest.n_outputs)

    def _same_kind(self, given: Model, argument: str) -> Self:
        """A fitted model with this one's task, from itself or from its file."""
        is_file = isinstance(given, str | os.PathLike) or hasattr(given, "read")
        model = load_model(cast(File, given)) if is_file else given
        ours = next(kind for kind in type(self).__mro__ if "_defaults" in vars(kind))
        if not isinstance(model, ours):
            raise ValueError(
                f"{argument} takes a fitted {ours.__name__}, or the file that its save_model "
                f"wrote, but got a {type(model).__name__}. Give the model itself in place of its "
                "get_booster(). Models that XGBoost trained cannot be read."
            )
        check_is_fitted(model)
        return cast(Self, model)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        forest = self._forest
        if not (
            isinstance(forest, Forest)
            and forest.n_features == self._schema.n_features
            and 0 <= self.best_iteration_ < forest.n_rounds
            and self._objective in LOSSES
        ):
            raise ValueError("the forest does not match the other attributes")
        schema = self._schema
        known = {column: len(levels) for column, levels in schema.categories.items()}
        if any(n > known.get(column, -1) for column, n in forest.levels_needed().items()):
            raise ValueError("the forest splits by levels that the schema lacks")
        if schema.missing is not None and schema.missing != forest.missing:
            raise ValueError("the forest and the schema differ in what is missing")
        if not {*getattr(self, "_declared_levels", ()), *self._identifiers} <= known.keys():
            raise ValueError("levels are declared for a column that has none")
