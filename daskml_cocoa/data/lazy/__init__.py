"""Predictions on lazy input, which stay beside their rows."""
