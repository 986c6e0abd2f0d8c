"""Judging a fitted model, of this package or any other, in one pass over the rows."""
