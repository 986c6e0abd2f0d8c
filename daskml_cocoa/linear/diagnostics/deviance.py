"""A regression's deviance on some data, and that of the best constant."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Loss
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Shard, Shards


def deviances(data: Dataset, loss: Loss, coef: Array, threads: int | None) -> tuple[float, float]:
    """`coef` has the intercept last. Both models add the data's offset."""
    centred = CentredProblem(Problem(loss, (ElasticNetPenalty(),), 2.0))
    with Shards(data.row_blocks(), threads=threads) as shards:
        own, cost, target = shards.map_reduce(deviance_sums, centred, coef)
        constant = np.append(
            np.zeros(data.n_features), loss.best_constant(np.array([target / cost]))
        )
        null, *_ = shards.map_reduce(deviance_sums, centred, constant)
    return float(own), float(null)


def deviance_sums(shard: Shard, centred: CentredProblem, coef: Array) -> Array:
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef[None])
    (value,) = centred.problem.loss_value(rows, margins)
    return np.array([value, rows.cost.sum(), np.vdot(rows.cost, rows.y)])
