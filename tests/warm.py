"""Imported by the process that test workers fork from, so that they start with kernels loaded."""

import gc

import dask.dataframe  # noqa: F401

from daskml_cocoa import *  # noqa: F403
from daskml_cocoa.runtime.cluster import backend  # noqa: F401
from tests.disturbance import MODELS, lazy_data

_X, _y = (part.compute(scheduler="sync") for part in lazy_data(200))
for _name in ("dual", "primal", "trees"):
    MODELS[_name]().fit(_X, _y)
gc.freeze()
gc.set_threshold(50_000)
