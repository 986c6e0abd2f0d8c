"""Lazy collections whose rows can be picked by position, as scikit-learn's splitters do."""
