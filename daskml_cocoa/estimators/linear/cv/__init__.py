"""The estimators that choose their penalty by cross-validation."""
