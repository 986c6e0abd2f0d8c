"""Regularisation paths, and cross-validation along them."""
