"""Quantiles of columns that are split into blocks, for the trees' bins and the splines' knots."""
