"""Imported by the process that workers fork from, since the package imports little by itself."""

import dask.dataframe  # noqa: F401

from daskml_cocoa import *  # noqa: F403
from daskml_cocoa import _numba  # noqa: F401
from daskml_cocoa.runtime.cluster import backend  # noqa: F401
