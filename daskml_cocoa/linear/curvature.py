"""The curvature by which a coordinate's step is scaled when no line search follows."""

import numpy as np

from daskml_cocoa._typing import Array

from .objectives import Loss
from .problem import Rows

# As a share of the greatest, so that a column whose rows are all far from the boundary cannot leap.
_LEAST = 1e-3


def step_curvature(loss: Loss, rows: Rows, margins: Array) -> Array:
    return rows.cost * np.maximum(loss.curvature(rows.y, margins), _LEAST * loss.smoothness)
