"""Against Spark MLlib and dask-ml: python -m benchmarks.published.peers [WORD ...]

Seconds to come within 1e-3 of the optimal objective, warm, on two cores. A peer is stopped at 55
times our default solver's time, or at 30 s if that is longer.
"""

import sys
import warnings
from functools import partial

import numpy as np

from benchmarks import harness, workloads
from benchmarks.linear.problems import problems
from benchmarks.linear.speed import on_workers, ours
from benchmarks.published import peers_dask_ml, peers_spark
from daskml_cocoa import GBDTClassifier
from daskml_cocoa.solvers import CoCoA

ACCURACY = 1e-3
CAP_RATIO, LEAST_CAP = 55, 30


def _ratio(trace, seconds):
    reached = trace.seconds_to(ACCURACY)
    return reached / seconds if reached < np.inf else f"over {trace.seconds[-1] / seconds:.0f}"


def linear(spark, problem):
    with harness.cluster() as client:
        data = on_workers(client, problem)
        auto, cocoa = ours(problem, *data, "auto", ACCURACY).seconds, None
        if problem.model != "logistic":
            cocoa = ours(problem, *data, CoCoA(n_blocks=2), ACCURACY).seconds
        cap = max(CAP_RATIO * auto, LEAST_CAP)
        peers = {
            f"dask-ml, {name}": trace
            for name, trace in peers_dask_ml.methods(client, problem, ACCURACY, cap)
        }
    peers["MLlib"] = peers_spark.linear(spark, problem, ACCURACY, cap)
    rows = [("ours, auto", auto, "", "")]
    rows += [("ours, CoCoA(n_blocks=2)", cocoa, "", "")] if cocoa else []
    for name, trace in peers.items():
        ratios = _ratio(trace, auto), _ratio(trace, cocoa) if cocoa else ""
        rows.append((name, trace.outcome(ACCURACY), *ratios))
    harness.print_table((problem.name, "seconds", "times auto", "times CoCoA"), rows)


def trees(spark, n_trees=5):
    X, y, _, _ = workloads.load("events")
    with harness.cluster() as client:
        data = harness.persist(client, X), harness.persist(client, y)
        seconds, _ = harness.best_time(partial(GBDTClassifier(n_estimators=n_trees).fit, *data))
    peer = peers_spark.trees(spark, X, y, n_trees)
    header = (f"{n_trees} trees, events: ours", "MLlib", "ratio")
    harness.print_table(header, [(seconds, peer, peer / seconds)])


def main(words):
    warnings.simplefilter("ignore")
    with peers_spark.session() as spark:
        for problem in problems(*words):
            if peers_spark.estimator_for(problem):
                linear(spark, problem)
        if not words or "events" in words:
            trees(spark)


if __name__ == "__main__":
    main(sys.argv[1:])
