"""Solvers that can be configured, for a linear estimator's `solver=`."""

from .linear.solvers.cocoa.solver import CoCoA
from .linear.solvers.cocoa.subproblem import Subproblem
from .linear.solvers.parameter_server.solver import ParameterServer
from .linear.solvers.strads.solver import Shotgun, Strads

__all__ = ["CoCoA", "ParameterServer", "Shotgun", "Strads", "Subproblem"]
