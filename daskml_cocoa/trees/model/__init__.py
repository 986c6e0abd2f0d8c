"""Fitted trees: their arrays, prediction and export."""
