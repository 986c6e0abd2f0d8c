"""Solvers that can be configured, for a linear estimator's `solver=`."""

from .linear.cocoa import CoCoA
from .linear.parameter_server import ParameterServer
from .linear.strads import Shotgun, Strads
from .linear.subproblem import Subproblem

__all__ = ["CoCoA", "ParameterServer", "Shotgun", "Strads", "Subproblem"]
