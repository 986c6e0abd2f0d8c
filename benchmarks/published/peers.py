"""Against Spark MLlib and dask-ml: python -m benchmarks.published.peers [WORD ...]

Seconds to come within 1e-3 of the optimal objective, warm, on two cores. A peer is stopped at 55
times our default solver's time, or at 20 s if that is longer.
"""

import sys
import warnings
from functools import partial

from benchmarks import harness, workloads
from benchmarks.harness import solver_of
from benchmarks.linear.problems import problems
from benchmarks.linear.speed import on_workers, ours
from benchmarks.pages import write_table
from benchmarks.published import peers_dask_ml, peers_spark
from daskml_cocoa import GBDTClassifier

ACCURACY = 1e-3
CAP_RATIO, LEAST_CAP = 55, 20


def linear(spark, problem):
    with harness.cluster() as client:
        data = on_workers(client, problem)
        auto = ours(problem, *data, "auto", ACCURACY)
        cap = max(CAP_RATIO * auto.seconds, LEAST_CAP)
        peers = {
            f"dask-ml, {name}": trace
            for name, trace in peers_dask_ml.methods(client, problem, ACCURACY, cap)
        }
    peers["MLlib"] = peers_spark.linear(spark, problem, ACCURACY, cap)
    mine = problem.name, solver_of(auto.model), auto.seconds
    return [(*mine, name, trace.outcome(ACCURACY)) for name, trace in peers.items()]


def trees(spark, n_trees=5):
    X, y, _, _ = workloads.load("events")
    with harness.cluster() as client:
        data = harness.persist(client, X), harness.persist(client, y)
        seconds, _ = harness.best_time(partial(GBDTClassifier(n_estimators=n_trees).fit, *data))
    peer = peers_spark.trees(spark, X, y, n_trees)
    header = "trees", "seconds", "MLlib"
    write_table("published-trees", header, [(n_trees, seconds, peer)])


def main(words):
    warnings.simplefilter("ignore")
    header = "problem", "solver", "seconds", "peer", "its seconds"
    with peers_spark.session() as spark:
        for number, problem in enumerate(problems(*words)):
            if peers_spark.estimator_for(problem):
                rows, update = linear(spark, problem), bool(words or number)
                write_table("published-linear", header, rows, update)
        if not words or "events" in words:
            trees(spark)


if __name__ == "__main__":
    main(sys.argv[1:])
