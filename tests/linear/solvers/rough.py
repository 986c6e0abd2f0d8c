"""Small data, treated as large data is."""

from dataclasses import replace

from daskml_cocoa.linear.numerics import hessians
from daskml_cocoa.linear.solvers.newton import solver


def rough_products(monkeypatch):
    """Products of features are taken in the data's own type."""
    monkeypatch.setattr(hessians, "TUNING", replace(hessians.TUNING, many_products=0))


def rough_hessians(monkeypatch):
    """Newton's method samples its rows, and gives each class a Hessian of its own."""
    rough_products(monkeypatch)
    monkeypatch.setattr(solver, "TUNING", replace(solver.TUNING, sample_products=0, most_coupled=0))
