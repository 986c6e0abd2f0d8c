"""Certified linear models and boosted trees for scikit-learn users, on Dask."""
