"""The parameters that the boosted trees share: their defaults, limits and documentation."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from types import SimpleNamespace
from typing import ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._migrations import Migration
from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array
from daskml_cocoa.estimators.base import COMMON_CONSTRAINTS, Estimator
from daskml_cocoa.runtime.storage.disk import Folder
from daskml_cocoa.trees.boosting.metric_functions import Function
from daskml_cocoa.trees.storage.binning import MAX_BINS

from . import compatibility
from .constraints import Groups, Signs

SHARED_PARAMETERS = """\
n_estimators : int, default=100
        The number of rounds. With `warm_start` it counts those already fitted.
    learning_rate : float, optional
        By default 0.1 up to 10,000 rows, rising to XGBoost's 0.3 at 100,000.
    max_depth : int, default=6
        0 is no limit.
    max_leaves : int, default=0
        0 is no limit.
    grow_policy : {"depthwise", "lossguide"}, default="depthwise"
        Whether `max_leaves` is spent on the shallowest nodes, or on those of highest gain.
    tree_method : {"hist", "approx", "exact", "auto"}, default="hist"
        Cut at weighted quantiles found once, at quantiles weighted by each tree's Hessians, or
        between any two values. "auto" is "hist".
    max_bin : int, default=256
        The most bins of a numeric feature, counting the one for missing values.
    min_child_weight : float, default=1
        The least sum of Hessians in a leaf.
    min_child_samples : int, default=0
        The fewest rows in a leaf, whatever their weights, as long as those are not zero.
    gamma : float, default=0
        The least gain of a split.
    reg_lambda, reg_alpha : float, default=1 and 0
        The L2 and L1 penalties on leaf weights.
    max_delta_step : float, optional
        The largest leaf weight before shrinking. No limit by default, but 0.7 for Poisson.
    subsample : float, default=1
        The share of rows that each tree sees.
    colsample_bytree, colsample_bylevel, colsample_bynode : float, default=1
        Shares of the features, each drawn from those of the one before.
    feature_weights : array of shape (n_features,), optional
        The features' relative chances in those draws.
    monotone_constraints : sequence, dict or str, optional
        1, -1 or 0 for each feature, or by the names or numbers of some. A categorical feature
        needs an ordered dtype.
    interaction_constraints : list of lists or str, optional
        Groups of features, by name or number. A path through a tree stays within one group.
    base_score : float or one for each output, optional
        The prediction before any tree, at a base margin of 0. By default the best constant.
    missing : float, default=nan
        A value of numeric features that is missing, as NaN always is. An entry absent from a
        sparse matrix is zero, so 0 gives XGBoost's reading of one.
    enable_categorical : bool, default=True
        Split string and category columns by sets of levels. If False they are refused.
    category_guard : float, default=1
        Multiplies the gain that a split of categories is expected to have by chance, and must beat.
    frequency_weights : bool, optional
        Whether `sample_weight` counts observations, as in a table of counts or rates. Otherwise a
        row is one observation whatever its weight. This only affects splits of categories. By
        default it is False, but `fit` asks for it if the rows are laid out like such a table.
    eval_metric : str, callable or list of them, optional
        XGBoost's names, by default the objective's own. A function `(y_true, y_pred)` gets all
        the validation rows at once, on the client. Weighted rows add `sample_weight=`.
    maximize : bool, optional
        Whether early stopping seeks a high value of the last metric. By default it does for "auc",
        "aucpr", the ranking metrics, and a function that is highest for a perfect prediction.
    early_stopping_rounds : int, optional
        Stop when the last metric on the last validation set has not improved for this long.
    validation_fraction : float, optional
        Hold out this share of the training rows, at random, as the last validation set.
        They are stratified by class, and keep their sample and class weights.
    importance_type : {"gain", "weight", "cover", "total_gain", "total_cover"}, default="gain"
    warm_start : bool, default=False
        Add to the trees of the last fit. The new trees also learn new categories.
    external_memory : path or list of paths, optional
        Folders on each worker in which to keep the binned data, instead of in memory.
    checkpoint_dir : path, optional
        A folder on the client that lets an interrupted fit resume.
    n_jobs : int, optional
        How many threads to use when there is no client. All cores by default.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Show a progress bar.
    verbosity, validate_parameters : optional
        XGBoost's switches for its own log. They change nothing.
    booster, device, sampling_method, num_parallel_tree, multi_strategy : optional
        Only "gbtree", "cpu", "uniform", 1 and "one_output_per_tree" are supported.
    callbacks, feature_types, max_cat_to_onehot, max_cat_threshold : None
        Not supported. `fit` says what to use instead."""

SHARED_ATTRIBUTES = """\
best_iteration_ : int
        The last round, counted from 0, that `predict` uses.
    best_iteration, best_score : int and float
        That round and its metric. As in XGBoost, they exist only with early stopping.
    intercept_ : ndarray of shape (n_outputs,)
        The prediction before any tree, or for more than two classes the margin.
    evals_result_ : dict
        `{"validation_0": {metric: one value a round}, ...}`.
    feature_importances_ : ndarray of shape (n_features,)
    learning_rate_ : float
        The rate that the last fit used.
    n_iter_ : int
        The number of rounds fitted.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had column names."""


def count_from(least: int) -> Interval:
    """Whole numbers that a kernel can hold."""
    return Interval(Integral, least, 2**63 - 1, closed="both")


_SHARE = [Interval(Real, 0, 1, closed="right")]
_NONNEGATIVE = [Interval(Real, 0, None, closed="left")]
_SHARED_CONSTRAINTS: dict[str, list[object]] = {
    **COMMON_CONSTRAINTS,
    "n_estimators": [count_from(1)],
    "max_depth": [count_from(0)],
    "max_leaves": [count_from(0)],
    "grow_policy": [StrOptions({"depthwise", "lossguide"})],
    "tree_method": [StrOptions({"hist", "approx", "exact", "auto"})],
    "max_bin": [Interval(Integral, 2, MAX_BINS, closed="both")],
    **dict.fromkeys(("learning_rate", "min_child_weight", "gamma"), _NONNEGATIVE),
    **dict.fromkeys(("reg_lambda", "reg_alpha", "category_guard"), _NONNEGATIVE),
    "max_delta_step": _NONNEGATIVE,
    **dict.fromkeys(("subsample", "colsample_bytree"), _SHARE),
    **dict.fromkeys(("colsample_bylevel", "colsample_bynode"), _SHARE),
    "monotone_constraints": ["array-like", dict, str],
    "interaction_constraints": ["array-like", str],
    "feature_weights": ["array-like"],
    "min_child_samples": [count_from(0)],
    "base_score": [Interval(Real, None, None, closed="neither"), "array-like"],
    "missing": [Real],
    "enable_categorical": ["boolean"],
    "frequency_weights": ["boolean"],
    "eval_metric": [str, callable, list, tuple],
    "maximize": ["boolean"],
    "early_stopping_rounds": [count_from(1)],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "importance_type": [StrOptions({"gain", "weight", "cover", "total_gain", "total_cover"})],
    "warm_start": ["boolean"],
    "external_memory": [str, os.PathLike, list, tuple],
    "n_jobs": [count_from(-(2**63))],
    "random_state": ["random_state", np.random.Generator],
    "verbosity": [Interval(Integral, 0, 3, closed="both")],
    "validate_parameters": ["boolean", Interval(Integral, 0, 1, closed="both")],
}

_FIXED = [name for name in compatibility.FIXED if not name.startswith("lambdarank")]
_NOT_FOR_BOOSTER = {
    *("n_estimators", "missing", "enable_categorical", "early_stopping_rounds", "importance_type"),
    *("frequency_weights", "maximize", "validation_fraction", "warm_start", "external_memory"),
    *("checkpoint_dir", "verbose", "class_weight", "sort_quantiles", "min_child_samples"),
    *("category_guard", "feature_weights"),
}


def parameter_constraints(**own: list[object]) -> dict[str, list[object] | str]:
    """An estimator's `_parameter_constraints`, given those of its own parameters."""
    return {name: [*each, None] for name, each in (_SHARED_CONSTRAINTS | own).items()} | {
        name: "no_validation" for name in _FIXED if name not in own
    }


class TreeParameters(Estimator):
    """A subclass's `__init__` takes its own parameters and `**shared`: see `with_shared`."""

    _defaults: ClassVar[dict[str, object]]
    _migrations: ClassVar[tuple[Migration, ...]] = (
        Migration(2, "frequency_weights", False, False),
        Migration(2, "learning_rate", 0.1, 0.1),
        Migration(2, "learning_rate", None, 0.1),
    )
    objective: str | Callable[..., tuple[Array, Array]]

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        learning_rate: float | None = None,
        max_depth: int = 6,
        max_leaves: int | None = 0,
        grow_policy: str = "depthwise",
        tree_method: str = "hist",
        max_bin: int = 256,
        min_child_weight: float = 1.0,
        min_child_samples: int = 0,
        gamma: float = 0.0,
        reg_lambda: float = 1.0,
        reg_alpha: float = 0.0,
        max_delta_step: float | None = None,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        colsample_bylevel: float = 1.0,
        colsample_bynode: float = 1.0,
        feature_weights: ArrayLike | None = None,
        monotone_constraints: Signs | None = None,
        interaction_constraints: Groups | None = None,
        base_score: float | None = None,
        missing: float = np.nan,
        enable_categorical: bool = True,
        category_guard: float = 1.0,
        frequency_weights: bool | None = None,
        eval_metric: str | Function | Sequence[str | Function] | None = None,
        maximize: bool | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        importance_type: str = "gain",
        warm_start: bool = False,
        external_memory: Folder | Sequence[Folder] | None = None,
        checkpoint_dir: Folder | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: bool = False,
        verbosity: int | None = None,
        validate_parameters: bool | None = None,
        booster: str | None = None,
        device: str | None = None,
        sampling_method: str | None = None,
        num_parallel_tree: int | None = None,
        multi_strategy: str | None = None,
        callbacks: None = None,
        feature_types: None = None,
        max_cat_to_onehot: None = None,
        max_cat_threshold: None = None,
    ) -> None:
        self._store_parameters(locals())

    def _store_with_shared(
        self, arguments: dict[str, object], shared: Mapping[str, object]
    ) -> None:
        """Keep the arguments of a subclass's `__init__`, whose `locals()` these are."""
        del arguments["shared"]
        shared = compatibility.translated(shared)
        for name in shared.keys() - self._defaults.keys():
            raise TypeError(
                compatibility.unknown(self, name)
                or f"{type(self).__name__}.__init__() got an unexpected keyword argument {name!r}"
            )
        TreeParameters.__init__(self)
        self._store_parameters({**shared, **arguments})

    def set_params(self, **params: object) -> Self:
        """Set parameters, which may have XGBoost's other names for them, such as `eta`."""
        own = self.get_params(deep=False)  # a subclass may use one of those names itself
        others = {name: params.pop(name) for name in params.keys() - own.keys()}
        for name in others:
            if message := compatibility.unknown(self, name):
                raise ValueError(message)
        return super().set_params(**compatibility.translated(others, params))

    def get_xgb_params(self) -> dict[str, object]:
        """The parameters that describe the same fit to `xgboost.train`."""
        given = vars(self._options())
        if given["learning_rate"] is None:
            given["learning_rate"] = getattr(self, "learning_rate_", None)
        return {
            name: value
            for name, value in given.items()
            if name not in _NOT_FOR_BOOSTER and value is not None and not callable(value)
        }

    def get_num_boosting_rounds(self) -> int:
        """`n_estimators`, or its default if that is None."""
        return int(self._options().n_estimators)

    def _options(self) -> SimpleNamespace:
        """The parameters, with the default in place of None."""
        given = {name: getattr(self, name, None) for name in self._defaults}
        options = SimpleNamespace(
            **self._defaults | {name: value for name, value in given.items() if value is not None}
        )
        options.tree_method = "hist" if options.tree_method == "auto" else options.tree_method
        return options

    def _check_parameters(self) -> None:
        compatibility.refuse_unsupported(self)
        super()._check_parameters()

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return super()._seed()


T = TypeVar("T", bound=type[TreeParameters])


def with_shared(estimator: T) -> T:
    """Show the shared parameters in place of `**shared`, to scikit-learn and to `help`."""
    own, shared = (inspect.signature(each.__init__) for each in (estimator, TreeParameters))
    *first, _ = own.parameters.values()
    _, *rest = shared.parameters.values()
    setattr(estimator.__init__, "__signature__", own.replace(parameters=[*first, *rest]))  # noqa: B010
    estimator._defaults = {each.name: each.default for each in (*first[1:], *rest)}
    return estimator
