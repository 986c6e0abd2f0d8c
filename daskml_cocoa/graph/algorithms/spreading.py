"""Label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004) as a vertex program."""

from collections.abc import Mapping

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.graph.program import Totals, VertexProgram, Vertices


class Spreading(VertexProgram):
    """Iterates `F = α S F + (1 - α) Y`, where `S = D^(-1/2) A D^(-1/2)` without its diagonal.

    A row receives from the columns that it points to, and D holds the column sums, as in
    scikit-learn. The vertices start with a `_label`: a class number, or -1. The first superstep
    only sends Y.
    """

    reverse = True
    self_loops = False
    negative_weights = False

    def __init__(self, n_classes: int, alpha: float, tol: float) -> None:
        self.message_shape, self.alpha, self.tol = (n_classes,), alpha, tol

    def initial(self, v: Vertices) -> Mapping[str, Array]:
        return {
            "scores": np.zeros((len(v), *self.message_shape)),
            "_moved": np.full(len(v), np.inf),
            "_scale": 1 / np.sqrt(np.where(v.out_weight > 0, v.out_weight, 1))[:, None],
        }

    def apply(self, v: Vertices, inbox: Array) -> Array:
        scores = self.alpha * v["_scale"] * inbox
        labelled = np.flatnonzero(v["_label"] >= 0)
        scores[labelled, v["_label"][labelled]] += 1 - self.alpha if v.superstep else 1
        v["_moved"] = np.abs(scores - v["scores"]).sum(axis=1)
        v["scores"] = scores
        return scores  # a row of zeros sends nothing

    def scatter(self, v: Vertices, change: Array) -> Array:
        return v["scores"] * v["_scale"]

    def aggregate(self, v: Vertices, inbox: Array) -> Totals:
        return {"change": v["_moved"].sum()}

    def finished(self, totals: Totals) -> bool:
        return totals["change"] < self.tol
