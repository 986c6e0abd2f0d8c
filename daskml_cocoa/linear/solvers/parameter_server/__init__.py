"""Delayed block proximal gradient."""
