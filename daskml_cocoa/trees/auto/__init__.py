"""Forests that choose their own size."""
