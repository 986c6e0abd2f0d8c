"""Solvers that can be configured, for a linear estimator's `solver=`."""

from .linear.cocoa import CoCoA
from .linear.subproblem import Subproblem

__all__ = ["CoCoA", "Subproblem"]
