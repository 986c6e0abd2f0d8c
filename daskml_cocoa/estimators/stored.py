"""What a model file may hold: its classes, and the type of each of their fields."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Annotated, get_type_hints

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._migrations import VERSION, migrated
from daskml_cocoa._sklearn import check_parameters
from daskml_cocoa._typing import Array
from daskml_cocoa.io import hints
from daskml_cocoa.io.values import holds_unsaved

# The only classes that a file can name. The names are part of the format; the modules are not.
ESTIMATORS = {
    name: f"daskml_cocoa:{name}"
    for name in (
        *("Lasso", "ElasticNet", "Ridge", "LassoCV", "ElasticNetCV"),
        *("LinearSVC", "LinearSVR", "LogisticRegression", "LogisticRegressionCV"),
        *("LinearRegression", "RidgeCV", "PoissonRegressor", "GammaRegressor", "TweedieRegressor"),
        *("TweedieRegressorCV", "TableEncoder", "CalibratedClassifier"),
        *("GBDTClassifier", "GBDTRanker", "GBDTRegressor", "LabelSpreading"),
        *("AutoGBDTClassifier", "AutoGBDTRegressor"),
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
        for name in ("Encoding", "Ignored", "Standardised", "OneHot", "Dated", "Hashed", "Spline")
    },
    "Interaction": "daskml_cocoa.data.table.interactions:Interaction",
}


def _are_numbers(values: object) -> bool:
    array = values.data if isinstance(values, sp.sparray) else np.asarray(values)
    return array.dtype.kind in "iuf" and not np.isnan(array).any()


def _are_distinct(labels: Array) -> bool:
    sound = labels.ndim == 1 and labels.dtype.kind != "c" and (labels == labels).all()
    return bool(sound) and len(set(labels.tolist())) == len(labels) > 1


Count = Annotated[int, lambda n: 0 <= n < 2**63]
Floats = Annotated[np.ndarray, lambda array: array.dtype.kind == "f"]
Counts = Annotated[np.ndarray, lambda array: array.dtype.kind in "iu" and (array >= 0).all()]
Numbers = Annotated[object, _are_numbers]  # in any container, as users may set them by hand
Strengths = Annotated[float | Floats, lambda values: np.all(values >= 0)]
Shares = Annotated[Strengths, lambda values: np.all(values <= 1)]

# A name means the same in every estimator. This overrides their annotations, which lack ranges.
_ATTRIBUTES: dict[str, object] = {
    "n_features_in_": Count,
    "feature_names_in_": Annotated[
        np.ndarray, lambda names: all(isinstance(n, str) for n in names)
    ],
    "classes_": Annotated[np.ndarray | list, lambda labels: _are_distinct(np.asarray(labels))],
    "_needs_offset": bool,
    "n_iter_": Count | Counts | None,
    # Linear models
    "coef_": Numbers,
    "intercept_": Numbers,
    "dual_gap_": float | Floats | None,
    "history_": dict[str, Floats | Counts],
    "n_blocks_": Count,
    "solver_": str,
    "_column_scales": tuple[Counts, Floats] | None,
    # Their searches
    **dict.fromkeys(("alpha_", "alphas_", "C_", "Cs_"), Strengths),
    **dict.fromkeys(("l1_ratio_", "l1_ratios_"), Shares),
    "best_score_": float | Floats,
    **dict.fromkeys(("mse_path_", "deviance_path_"), Floats),
    "coef_path_": Annotated[sp.csr_array, _are_numbers],
    **dict.fromkeys(("scores_", "coefs_paths_"), Floats | dict[object, Floats]),
    # Trees
    "_objective": str,
    "best_iteration_": Count,
    "evals_result_": dict[str, dict[str, list[float]]],
    "_declared_levels": dict[Count, np.ndarray],
    "_identifiers": tuple[Count, ...],
    "_sorted_alphas": tuple[Shares, ...] | None,
    "_had_base_margin": bool,
    "_last_seed": Annotated[int, lambda seed: seed >= 0],
    # LabelSpreading
    "X_": Annotated[Floats | sp.csr_array, _are_numbers] | None,
    "_n_blocks": Annotated[Count, bool],
    "label_distributions_": Shares,
    "transduction_": np.ndarray,
}
# An earlier release may have let a fit have, or a user then set, other parameters that this one
# refuses. Such a model must still open, and only its next fit needs them.
_READ_BY_PREDICTIONS = {"n_jobs", "power", "link", "kernel", "gamma", "n_neighbors", "estimator"}


def name_of(kind: type, names: Mapping[str, str] = RECORDS) -> str | None:
    """A class's name in a file. A subclass has none, as the file could not hold its code."""
    name = kind.__name__
    return name if name in names and kind is pkgutil.resolve_name(names[name]) else None


def build(path: str, stored: Mapping[str, object], version: int) -> object:
    """A record, a solver or an unfitted estimator, from the arguments that `version` stored."""
    kind = pkgutil.resolve_name(path)
    arguments = migrated(kind, stored, version)
    if dataclasses.is_dataclass(kind):
        hints.check(path.partition(":")[2], arguments, _field_hints(path))
    else:
        names = arguments if version == VERSION else _READ_BY_PREDICTIONS & arguments.keys()
        trial = kind(**{n: arguments[n] for n in names if not holds_unsaved(arguments[n])})
        getattr(type(trial), "_check_parameters", check_parameters)(trial)
    return kind(**arguments)


def check_attributes(kind: type, attributes: Mapping[str, object]) -> None:
    """An attribute of another name is the user's own note, and may be anything."""
    parameters = inspect.signature(kind).parameters
    for name in attributes:
        if name.startswith("__") or name in parameters or callable(getattr(kind, name, None)):
            raise ValueError(f"{name} is not a fitted attribute")
    declared = {
        name: hint
        for base in reversed(kind.__mro__)
        for name, hint in inspect.get_annotations(base).items()
    }
    hints.check(kind.__name__, attributes, declared | _ATTRIBUTES)
    names = getattr(attributes.get("_schema"), "names", None)
    if names and tuple(np.asarray(attributes.get("feature_names_in_", names), object)) != names:
        raise ValueError("feature_names_in_ does not match the schema")


@cache
def _field_hints(path: str) -> dict[str, object]:
    return get_type_hints(pkgutil.resolve_name(path), include_extras=True)
