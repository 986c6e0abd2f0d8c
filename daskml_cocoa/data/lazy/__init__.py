"""Predictions on lazy input, which stay beside their rows."""

from daskml_cocoa.data._dask import shuffles

__all__ = ["shuffles"]
