"""Gradient-boosted trees that choose their own size."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED

from daskml_cocoa._typing import Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.runtime.storage.disk import Folder
from daskml_cocoa.trees import aggregates
from daskml_cocoa.trees.auto.recipe import Recipe
from daskml_cocoa.trees.auto.search import Ensemble, search
from daskml_cocoa.trees.auto.table import hessian_unit
from daskml_cocoa.trees.boosting.booster import Boosted, Plan
from daskml_cocoa.trees.settings import Settings

from .base import RowwiseTrees, fitted_attributes
from .classifier import GBDTClassifier
from .constraints import Groups, Signs, guarded_columns
from .inputs import Examples
from .regressor import GBDTRegressor

_SHARED = """\
monotone_constraints : sequence, dict or str, optional
        1, -1 or 0 for each feature, or by the names or numbers of some.
    interaction_constraints : list of lists or str, optional
        Groups of features, by name or number. A path through a tree stays within one group.
    frequency_weights : bool, optional
        Whether each row sums up many observations, as in a table of counts or rates. By default
        it is False, but `fit` asks for it if the rows are laid out like such a table.
    missing : float, default=nan
        A value of numeric features that is missing, as NaN always is.
    importance_type : {"gain", "weight", "cover", "total_gain", "total_cover"}, default="gain"
    external_memory : path or list of paths, optional
        Folders on each worker in which to keep the binned data, instead of in memory.
    checkpoint_dir : path, optional
        A folder on the client that lets an interrupted fit resume.
    n_jobs : int, optional
        How many threads to use when there is no client. All cores by default.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    members_ : list of dict
        For each forest in the mean: its `weight`, and the settings that were chosen for it.
    n_iter_ : int
        The number of rounds, of all the members.
    feature_importances_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (n_outputs,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had column names."""
_CHOSEN = (
    *("learning_rate", "max_leaves", "max_depth", "subsample", "colsample_bynode"),
    *("min_child_weight", "reg_lambda", "random_cuts"),
)


class AutoTrees(RowwiseTrees):
    """Comes before a plain estimator among the bases, and takes only some of its parameters."""

    __metadata_request__fit: ClassVar[dict[str, object]] = {"base_margin_val": UNUSED}
    _for_totals = "frequency_weights=True"
    members_: list[dict[str, float | bool]]

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        base_margin: Data | None = None,
        groups: Data | None = None,
    ) -> Self:
        """Choose the trees' size and number on a holdout, and grow them.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
            May hold NaN, and string, category, date or duration columns.
        y : array, Series or DataFrame, in memory or Dask
            Several columns are several targets, which for a classifier hold 0 or 1.
        sample_weight : array or Series, in memory or Dask, optional
        base_margin : array or Series, in memory or Dask, optional
            A margin for each row, such as the logarithm of its exposure, to which the intercept and
            the trees add. The model then needs one to predict too.
        groups : array or Series, in memory or Dask, optional
            A label for each row, such as its customer. The holdout takes whole groups, so that the
            model suits groups that it has not seen.

        Returns
        -------
        self
        """
        training = Examples(X, y, sample_weight, base_margin, groups=groups)
        self._boost(training, [], None, None, None)
        return self

    def get_num_boosting_rounds(self) -> int:
        """The number of rounds that the fit chose."""
        self._check_fitted()
        return self._forest.n_rounds

    def get_xgb_params(self) -> dict[str, object]:
        """The parameters that describe the problem to XGBoost. `members_` has the others."""
        own = self.get_params(deep=False)
        return {name: value for name, value in super().get_xgb_params().items() if name in own}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if callable(self.objective):
            raise ValueError(
                "A function as the objective gives no loss to judge the holdout by. Use "
                f"{type(self).__name__.removeprefix('Auto')}, with eval_metric and early stopping."
            )

    def _settings(self, options: SimpleNamespace, data: Dataset, earlier: Self | None) -> Settings:
        if shape := data.extra_shapes.get(GROUPS):
            raise ValueError(f"groups must have one column, but has {shape[0]}.")
        settings = super()._settings(options, data, earlier)
        unit = hessian_unit(data, settings, self._threads())
        return replace(settings, min_child_weight=unit, reg_lambda=unit)

    def _grow(self, given: Examples, data: Dataset, settings: Settings, plan: Plan) -> None:
        columns = (
            guarded_columns(self._options(), data.schema) if settings.frequency_weights else []
        )
        totals = aggregates.hidden_column(data, columns, plan.threads) is not None
        if totals and not data.weighted:  # so the guard cannot know what a row stands for
            settings = replace(settings, category_guard=0.0)
        recipe = Recipe.of(data, settings, plan.threads, totals)
        with reporting(self, None, *given[:3]) as report:
            ensemble = search(data, recipe, plan, report.observer(_attributes))
            self.__dict__.update(_attributes(ensemble))


def _attributes(ensemble: Ensemble) -> dict[str, object]:
    members = [
        {"weight": float(each.weight), "n_estimators": each.n_rounds}
        | {name: getattr(each.settings, name) for name in _CHOSEN}
        for each in ensemble.members
    ]
    whole = Boosted(ensemble.forest, ensemble.forest.n_rounds - 1, {})
    return fitted_attributes(whole) | {"members_": members}


def _constraints_for(
    init: Callable[..., None], plain: type[GBDTClassifier | GBDTRegressor]
) -> dict[str, list[object] | str]:
    own = inspect.signature(init).parameters
    return {name: each for name, each in plain._parameter_constraints.items() if name in own}


class AutoGBDTClassifier(AutoTrees, GBDTClassifier):
    __doc__ = f"""A `GBDTClassifier` that chooses the size and number of its trees.

    Parameters
    ----------
    objective : str, default="binary:logistic"
        More than two classes use "multi:softprob".
    class_weight : dict or "balanced", optional
        Multiplies the sample weights.
    {_SHARED}
    classes_ : ndarray

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskml_cocoa import AutoGBDTClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoGBDTClassifier().fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self,
        *,
        objective: str = "binary:logistic",
        class_weight: Mapping[Hashable, float] | str | None = None,
        monotone_constraints: Signs | None = None,
        interaction_constraints: Groups | None = None,
        frequency_weights: bool | None = None,
        missing: float = np.nan,
        importance_type: str = "gain",
        external_memory: Folder | Sequence[Folder] | None = None,
        checkpoint_dir: Folder | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    _parameter_constraints: ClassVar = _constraints_for(__init__, GBDTClassifier)


class AutoGBDTRegressor(AutoTrees, GBDTRegressor):
    __doc__ = f"""A `GBDTRegressor` that chooses the size and number of its trees.

    Parameters
    ----------
    objective : str, default="reg:squarederror"
        Also "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror", "reg:logistic",
        "count:poisson", "reg:gamma" and "reg:tweedie". The holdout is judged by the same loss.
    quantile_alpha, sort_quantiles, huber_slope, tweedie_variance_power
        The objectives' parameters, as in `GBDTRegressor`.
    {_SHARED}

    Examples
    --------
    >>> from daskml_cocoa import AutoGBDTRegressor
    >>> X, y = [[0.0], [1.0], [float("nan")]] * 10, [2.0, 4.0, 9.0] * 10
    >>> AutoGBDTRegressor().fit(X, y).predict(X[:3]).round()
    array([2., 4., 9.])
    """

    def __init__(
        self,
        *,
        objective: str = "reg:squarederror",
        quantile_alpha: float | Sequence[float] = 0.5,
        sort_quantiles: bool = True,
        huber_slope: float | None = None,
        tweedie_variance_power: float = 1.5,
        monotone_constraints: Signs | None = None,
        interaction_constraints: Groups | None = None,
        frequency_weights: bool | None = None,
        missing: float = np.nan,
        importance_type: str = "gain",
        external_memory: Folder | Sequence[Folder] | None = None,
        checkpoint_dir: Folder | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    _parameter_constraints: ClassVar = _constraints_for(__init__, GBDTRegressor)
