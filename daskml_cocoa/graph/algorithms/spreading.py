"""Label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004) as a vertex program."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.graph.program import Totals, VertexProgram, Vertices

# Scores shrink with each edge, and would underflow a few hundred edges from a label. Only their
# ratios count in the end, so they are kept above this.
_LEAST_SCORE = 1e-200


class Spreading(VertexProgram):
    """Iterates `F = α S F + (1 - α) Y`, where `S = D^(-1/2) A D^(-1/2)` without its diagonal.

    A row receives from the columns that it points to, and D holds the column sums, as in
    scikit-learn. The vertices start with a `_label`: a class number, or -1. The first superstep
    only sends Y. Far from the labels scores are too small to count as a change, so it also goes on
    for as long as it reaches new rows.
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
            "_reached": np.zeros(len(v), bool),
            "_new": np.zeros(len(v), bool),
            "_scale": 1 / np.sqrt(np.where(v.out_weight > 0, v.out_weight, 1))[:, None],
        }

    def apply(self, v: Vertices, inbox: Array) -> Array:
        scores = self.alpha * v["_scale"] * inbox
        labelled = np.flatnonzero(v["_label"] >= 0)
        scores[labelled, v["_label"][labelled]] += 1 - self.alpha if v.superstep else 1
        total = scores.sum(axis=1)
        faint = np.flatnonzero((total > 0) & (total < _LEAST_SCORE))
        scores[faint] *= (_LEAST_SCORE / total[faint])[:, None]
        v["_new"] = (total > 0) & ~v["_reached"]
        v["_reached"] = v["_reached"] | v["_new"]
        v["_moved"] = np.abs(scores - v["scores"]).sum(axis=1)
        v["scores"] = scores
        return scores  # a row of zeros sends nothing

    def scatter(self, v: Vertices, change: Array) -> Array:
        return v["scores"] * v["_scale"]

    def aggregate(self, v: Vertices, inbox: Array) -> Totals:
        return {"change": v["_moved"].sum(), "new": v["_new"].sum(), "left": (~v["_reached"]).sum()}

    def finished(self, totals: Totals) -> bool:
        return totals["change"] < self.tol and not is_advancing(totals)


def is_advancing(totals: Totals) -> bool:
    """Whether another round may take a label to a row that has none."""
    return bool(totals["new"] and totals["left"])


def fill_closed_groups(distributions: Array, neighbours: Matrix) -> None:
    """Give rows that no label reached the distributions of the rows that they are near.

    A few close rows can have only one another as their nearest, so that nothing reaches them even
    in the middle of a class. Other rows still count them as neighbours, so links go both ways here.
    """
    left = np.flatnonzero(~distributions.any(axis=1))
    links = sp.csr_array(neighbours[:, left].T + neighbours[left]) if len(left) else neighbours
    while len(left) and (totals := (votes := links @ distributions).sum(axis=1)).any():
        reached = totals > 0
        distributions[left[reached]] = votes[reached] / totals[reached, None]
        left, links = left[~reached], links[~reached]
