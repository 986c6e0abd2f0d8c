"""The boosted-tree estimators."""
