"""`coef_table`: standard errors, tests and intervals for a fitted model."""

import warnings
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.inference import Estimates, estimate
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers.newton.solver import Newton

from .base import LinearModel
from .penalty_factor import name_columns

MOST_FEATURES = 5000
_FAR = 0.5  # standard errors between a coefficient and the optimum


class WithCoefTable(LinearModel):
    """A model whose loss is a negative log-likelihood, but for a dispersion."""

    def coef_table(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        offset: Data = None,
        cov: str = "model",
    ) -> Any:
        """Standard errors, two-sided Wald tests and 95% intervals, from one pass over the data.

        It is for one target or two classes, and a fit without an L1 term.

        Parameters
        ----------
        X, y, sample_weight, offset
            As they were given to `fit`. A weight of 3 counts as three independent rows.
        cov : {"model", "robust"}, default="model"
            "model" trusts the family's variance, and estimates the dispersion where that is not
            fixed at 1. "robust" is the sandwich estimate (HC0), which needs only the right mean.

        Returns
        -------
        pandas.DataFrame
            A row for the intercept, if there is one, and then for each feature. The columns are
            `coef`, `se`, `z`, `p`, `lower` and `upper`.
        """
        import pandas as pd

        if cov not in ("model", "robust"):
            raise ValueError(f"cov must be 'model' or 'robust'. Got {cov!r}.")
        with self._reading(X, y, sample_weight, offset) as data:
            problem = self._problem(data)
            self._check_inference(data, problem, cov)
            last = np.ravel(self.intercept_) / (problem.bias or 1)
            coef = np.append(self._coef_rows()[0], last)
            with self._training(data, problem, Newton()) as (trainer, factors):
                found = trainer.shards.lead(estimate, problem.times(factors), coef, cov == "robust")
            if len(found.collinear):
                raise ValueError(
                    f"Standard errors are not defined, because column "
                    f"{name_columns(data.schema, found.collinear)} is constant, or collinear with "
                    "the others named or the intercept. Drop one column of each such group, such "
                    "as a base level of each category with TableEncoder(drop='most_frequent')."
                )
            scale = self._dispersion(found, data) if cov == "model" else 1.0

        units = np.append(np.ones(len(coef) - 1), problem.bias)
        order = np.roll(np.arange(len(coef)), 1)[0 if problem.bias else 1 :]
        se = np.sqrt(scale * np.maximum(found.variances, 0))
        _warn_if_not_optimal(found.step[order], se[order], coef[order])
        coef, se = (units * coef)[order], (units * se)[order]
        with np.errstate(divide="ignore", invalid="ignore"):  # as after a perfect fit
            z = coef / se
        schema, margin = data.schema, ndtri(0.975) * se
        names = schema.names or schema.headers or [f"x{j}" for j in range(schema.n_features)]
        columns = {"coef": coef, "se": se, "z": z, "p": 2 * ndtr(-np.abs(z))}
        columns |= {"lower": coef - margin, "upper": coef + margin}
        return pd.DataFrame(columns, ["intercept"] * bool(problem.bias) + list(names))

    def _has_dispersion(self) -> bool:
        return True

    def _dispersion(self, found: Estimates, data: Dataset) -> float:
        if not self._has_dispersion():
            return 1.0
        if (spare := data.total_weight - found.parameters) < 1e-6:
            raise ValueError(
                f"The dispersion cannot be estimated for {found.parameters:.4g} coefficients from "
                f"a total weight of {data.total_weight:.4g}. Weights count as numbers of rows."
            )
        return found.pearson / spare

    def _check_inference(self, data: Dataset, problem: Problem, cov: str) -> None:
        if problem.kinked:
            raise ValueError(
                "coef_table needs a fit without an L1 term or positive=True, since those select "
                "coefficients and so invalidate their intervals."
            )
        if problem.n_outputs > 1 or len(self._coef_rows()) > 1:
            raise ValueError("coef_table is for a model of one target, or of two classes.")
        if data.n_features > MOST_FEATURES:
            raise ValueError(
                f"coef_table takes up to {MOST_FEATURES:,} features, and X has {data.n_features:,}."
            )
        if data.classes is not None and list(data.classes) != list(vars(self)["classes_"]):
            raise ValueError(f"y has the classes {data.classes}, which are not those of the fit.")
        if problem.class_weight is not None and cov == "model":
            raise ValueError("class_weight changes the likelihood, so use cov='robust'.")


def _warn_if_not_optimal(step: Array, se: Array, coef: Array) -> None:
    far = np.abs(step) > _FAR * se + 1e-7 * np.abs(coef).max()
    if far.any():
        warnings.warn(
            f"{far.sum()} coefficients are over {_FAR} standard errors from the optimum for this "
            "data. Pass the X, y, sample_weight and offset of the fit, or fit with a lower tol.",
            stacklevel=3,
        )
