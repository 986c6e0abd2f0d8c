"""`coef_table`: standard errors, tests and intervals for a fitted model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, ndtri

from daskml_cocoa._typing import Array, Data, Sparse
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.linear.diagnostics.clusters import BUCKET_ENTRIES
from daskml_cocoa.linear.diagnostics.inference import (
    FAR,
    Covariance,
    Estimates,
    WeightType,
    estimate,
)
from daskml_cocoa.linear.partition.sums import sum_over_rows
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers.newton.solver import Newton
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Footprint

from .offset import WithOffset
from .penalty_factor import name_columns

if TYPE_CHECKING:
    import pandas as pd

MOST_FEATURES = 5000
FEWEST_GROUPS = 10  # with which a 95% interval covers about 92%
REACH = float(ndtri(0.975))  # of a 95% interval, in standard errors
# Another sample of n rows moves the objective by about 1 / √n, and rounding by far less than this.
_SAME_OBJECTIVE = 1e-5
_OTHER_ROWS = "Pass the X, y, sample_weight and offset of the fit, and leave its parameters alone"


class NoIntervals(ValueError):
    """The model has one set of coefficients, but no standard errors for them."""


class WithCoefTable(WithOffset):
    """A model whose loss is a negative log-likelihood, but for a dispersion."""

    def coef_table(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        offset: Data | None = None,
        cov: Covariance = "robust",
        weight_type: WeightType | None = None,
        groups: Data | None = None,
    ) -> "pd.DataFrame":
        """Standard errors, two-sided Wald tests and 95% intervals.

        It is for one target or two classes, and a fit without an L1 term.

        Parameters
        ----------
        X, y, sample_weight, offset
            As they were given to `fit`. Any others are refused.
        cov : {"robust", "model", "cluster"}, default="robust"
            "robust" is the sandwich estimate (HC0), which needs only the right mean. "model" trusts
            the family's variance, and estimates the dispersion where that is not fixed at 1.
            "cluster" is the sandwich for rows that are independent only between `groups`.
        weight_type : {"frequency", "precision"}, default=None
            Whether a weight of 3 stands for three independent rows, or for one row with a third of
            the variance. Survey weights are "precision" too, with `cov="robust"`. It is needed if
            the weights could be counts and the two give different errors.
        groups : array-like or Dask data of shape (n_samples,), default=None
            For `cov="cluster"`: each row's group, such as its customer, in any order.

        Returns
        -------
        pandas.DataFrame
            A row for the intercept, if there is one, and then for each feature. The columns are
            `coef`, `se`, `z`, `p`, `lower` and `upper`. Its `attrs` hold the `deviance`,
            `null_deviance`, `dispersion`, `log_likelihood` and `aic`.
        """
        return self._coef_table(X, y, sample_weight, offset, cov, weight_type, groups)

    def _coef_table(
        self,
        X: Data,
        y: Data,
        sample_weight: Data,
        offset: Data,
        cov: Covariance,
        weight_type: WeightType | None,
        groups: Data,
        units: Sparse | None = None,
        names: Sequence[str] | None = None,
    ) -> "pd.DataFrame":
        """`units` takes `[intercept, *coef]` to those of the table, whose features have `names`."""
        import pandas as pd

        self._check_fitted()
        schema = self._expected_schema()
        if names is None:
            names = schema.names or schema.headers or [f"x{j}" for j in range(schema.n_features)]
        units = sp.eye_array(schema.n_features + 1, format="csr") if units is None else units
        # Centring the columns gives a model an intercept in their own units.
        first = 0 if self.fit_intercept or units[[0]].nnz > 1 else 1
        coef, found = self._contrasts(
            units[first:], X, y, sample_weight, offset, cov, weight_type, groups
        )
        se = np.sqrt(found.variances)
        with np.errstate(divide="ignore", invalid="ignore"):  # as after a perfect fit
            z = coef / se
        columns = {"coef": coef, "se": se, "z": z, "p": 2 * ndtr(-np.abs(z))}
        columns |= {"lower": coef - REACH * se, "upper": coef + REACH * se}
        table = pd.DataFrame(columns, ["intercept", *names][first:])
        assert found.statistics is not None
        table.attrs = found.statistics._asdict()
        if found.n_groups:
            table.attrs["n_groups"] = found.n_groups
        return table

    def _contrasts(
        self,
        contrasts: Sparse,
        X: Data,
        y: Data,
        sample_weight: Data,
        offset: Data,
        cov: Covariance,
        weight_type: WeightType | None,
        groups: Data,
    ) -> tuple[Array, Estimates]:
        """`contrasts @ [intercept, *coef]`, and how uncertain that is."""
        _check_options(cov, weight_type, groups)
        with self._reading(X, y, sample_weight, offset, groups) as data:
            problem = self._problem(data)
            self._check_inference(data, problem, cov)
            coef = np.append(self._coef_rows()[0], np.ravel(self.intercept_) / (problem.bias or 1))
            # A solver has the intercept last, as the coefficient of a column that holds `bias`.
            contrasts = sp.hstack([contrasts[:, 1:], problem.bias * contrasts[:, :1]], "csr")
            with self._training(data, problem, Newton()) as (trainer, factors):
                problem = problem.times(factors)
                trainer.shards.require(_footprint(data, groups is not None))
                self._check_same_rows(trainer, problem, coef)
                options = cov, self._has_dispersion(), weight_type
                found = trainer.shards.lead(estimate, problem, coef, contrasts, *options)
                _check_estimates(found, data, trainer)
        return contrasts @ coef, found

    def _has_dispersion(self) -> bool:
        return True

    def _has_log_link(self) -> bool:
        return False

    def _check_inference(self, data: Dataset, problem: Problem, cov: str) -> None:
        if problem.kinked:
            raise NoIntervals(
                "coef_table needs a fit without an L1 term or positive=True, since those select "
                "coefficients and so invalidate their intervals."
            )
        if problem.n_outputs > 1 or len(self._coef_rows()) > 1:
            raise ValueError("coef_table is for a model of one target, or of two classes.")
        if data.n_features > MOST_FEATURES:
            raise NoIntervals(
                f"coef_table takes up to {MOST_FEATURES:,} features, and X has {data.n_features:,}."
            )
        if data.classes is not None and list(data.classes) != list(vars(self)["classes_"]):
            raise ValueError(f"y has the classes {data.classes}, which are not those of the fit.")
        if shape := data.extra_shapes.get(GROUPS):
            raise ValueError(f"groups must have one column, but has {shape[0]}.")
        if problem.class_weight is not None and cov == "model":
            raise ValueError("class_weight changes the likelihood, so use cov='robust'.")

    def _check_same_rows(self, trainer: Trainer, problem: Problem, coef: Array) -> None:
        """The fit's objective identifies its rows, in any order. A model set by hand has none."""
        if not hasattr(self, "history_"):
            return
        (now,), (at_zero,) = (
            sum_over_rows(trainer.shards, Problem.loss_value, problem, each[None])
            for each in (coef, 0 * coef)
        )
        now += problem.penalty_value(coef[None, problem.penalised])[0]
        then = self.history_["primal"][-1]
        rounding = 1e-12 * np.nan_to_num(at_zero, posinf=0) + np.nan_to_num(self.dual_gap_)
        # An objective that is a mean stays the same if all the rows are repeated, unlike its scale.
        repeated = not np.isclose(self._cost_scale or problem.scale, problem.scale, atol=0)
        if repeated or not abs(now - then) <= _SAME_OBJECTIVE * then + rounding:
            raise ValueError(f"These are other rows than the model was fitted on. {_OTHER_ROWS}.")


def _check_options(cov: Covariance, weight_type: WeightType | None, groups: Data) -> None:
    if cov not in get_args(Covariance):
        raise ValueError(f"cov must be 'cluster', 'model' or 'robust'. Got {cov!r}.")
    if weight_type not in (None, *get_args(WeightType)):
        raise ValueError(f"weight_type must be 'frequency' or 'precision'. Got {weight_type!r}.")
    if (cov == "cluster") != (groups is not None):
        raise ValueError("cov='cluster' and groups go together. Pass both, or neither.")


def _footprint(data: Dataset, grouped: bool) -> Footprint:
    """The leader inverts and multiplies about eight matrices. A merge holds a bucket thrice."""
    matrix = 8.0 * (data.n_features + 1) ** 2
    bucket = grouped * 12.0 * min(data.nnz, BUCKET_ENTRIES)
    return Footprint(
        spread=grouped * 8.0 * data.n_rows,
        per_thread=3 * matrix + 2 * bucket,
        leader=8 * matrix + 3 * bucket,
        term=max(2 * matrix, bucket),
        remedy="fewer features",
    )


def _check_estimates(found: Estimates, data: Dataset, trainer: Trainer) -> None:
    if found.runaway is not None:
        columns = np.arange(data.n_features)
        deviations = trainer.audit.scales.of(columns, exact=True)[1]
        moves = np.abs(found.runaway[:-1]) * deviations
        moving = columns[moves >= 1e-3 * moves.max()]  # the others have settled
        raise ValueError(
            f"Standard errors are not defined, because of separation by column "
            f"{name_columns(data.schema, moving)}: it picks out rows of one class only, or whose y "
            "is always 0, so the best coefficient is infinite. Merge that level with another, drop "
            "its rows, or fit with a penalty."
        )
    if len(found.singular):
        collinear = found.singular[found.singular < data.n_features]
        raise ValueError(
            f"Standard errors are not defined, because column "
            f"{name_columns(data.schema, collinear)} is constant, or collinear with the others "
            "named or the intercept. Drop one column of each such group, such as a base level of "
            "each category with TableEncoder(drop='most_frequent'). If they are powers or products "
            "of a feature far from zero, such as a year, centre that feature first."
        )
    if found.undecided:
        raise ValueError(
            "sample_weight holds whole numbers, and the standard errors depend on what they mean. "
            "Pass weight_type='frequency' if they count repeated rows, or weight_type='precision' "
            "if each row is one observation, as with survey weights, exposures or group means."
        )
    if found.statistics is None:
        raise ValueError(
            f"The variance cannot be estimated from {data.n_rows:,} rows with a total weight of "
            f"{data.total_weight:.4g}, which leave no residuals. Fit fewer coefficients. A Poisson "
            "or logistic model can use cov='model' instead."
        )
    if found.n_groups is not None and found.n_groups < FEWEST_GROUPS:
        raise ValueError(
            f"Too few groups: clustered errors need {FEWEST_GROUPS} or more, and groups has "
            f"{found.n_groups}. Make the group a categorical feature instead, with cov='robust'."
        )
    if found.far:
        raise ValueError(
            f"Coefficients are over {FAR} standard errors from the optimum for these rows. "
            f"{_OTHER_ROWS}, or fit with a lower tol or a higher max_iter."
        )
