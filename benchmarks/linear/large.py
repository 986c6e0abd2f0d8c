"""CoCoA on two workers, at the sizes in its paper.

    python -m benchmarks.linear.large [default] [loose] [blocks] [mllib]

No model has an intercept, and classifiers have C = 1.
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model, svm

from benchmarks import harness, workloads
from benchmarks.harness import solver_of
from benchmarks.linear.problems import Problem
from benchmarks.pages import ratio, read_table, write_table
from benchmarks.runtime.network import isolate
from daskml_cocoa import LogisticRegression
from daskml_cocoa.solvers import CoCoA

LOOSE, DEFAULT_TOL = 1e-3, 1e-4
MLLIB_SECONDS = 20


@dataclass(kw_only=True)
class Large(Problem):
    #: The fewest iterations in which the peer comes within each accuracy.
    iterations: dict[float, int]
    intercept: bool = False

    @property
    def peer_name(self):
        return "skglm" if self.model == "lasso" else "liblinear"

    def peer(self, accuracy):
        same = {"fit_intercept": False, "max_iter": self.iterations[accuracy]}
        if self.model == "lasso":
            import skglm

            return skglm.Lasso(self.alpha, tol=1e-9, **same)
        same |= {"dual": True, "random_state": 0}
        if self.model == "hinge":
            return svm.LinearSVC(loss="hinge", **same)
        return linear_model.LogisticRegression(solver="liblinear", **same)

    def cocoa(self, **settings):
        return self.ours(solver=CoCoA(n_blocks=2), random_state=0, **settings)


def problems():
    """One at a time, so that their data is freed."""
    yield Large("hinge", "posts", 733_667.5, iterations={LOOSE: 16, DEFAULT_TOL: 36})
    yield Large("logistic", "posts", 727_849, iterations={LOOSE: 3, DEFAULT_TOL: 4})
    yield Large("hinge", "factors", 41_084.6, iterations={LOOSE: 12, DEFAULT_TOL: 42})
    yield Large("lasso", "pages", 0.4007238, 1 / 1000, iterations={LOOSE: 9, DEFAULT_TOL: 10})


def race(problem, accuracy):
    """A row of the table. At the loose accuracy, we too take only the rounds that it needs."""
    (X, y), ours, peer = problem.data, problem.cocoa(), problem.peer(accuracy)
    if problem.peer_name == "skglm":  # so that its compiling is not timed
        problem.peer(accuracy).fit(sp.csc_array(X[:, :500]), y)
    with harness.cluster() as client:
        data = harness.persist(client, X, int(problem.wide_lasso)), harness.persist(client, y)
        problem.cocoa(max_iter=3).fit(*data)  # loads the kernels
        if accuracy != DEFAULT_TOL:
            history = problem.cocoa(max_iter=20).fit(*data).history_
            near = history["primal"] <= problem.optimum * (1 + accuracy)
            ours.set_params(max_iter=1 + int(near.argmax()))
        fits = {"ours": partial(ours.fit, *data), "peer": partial(peer.fit, X, y)}
        times, _ = harness.interleaved(fits)
    for model in (ours, peer):
        if (error := problem.error(model)) > accuracy:
            raise RuntimeError(f"{problem.name}: {model} ended {error:.1e} above the optimum.")
    rounds, seconds = len(ours.history_["primal"]), np.median(times["ours"])
    peers = problem.peer_name, np.median(times["peer"]), ratio(times["peer"], times["ours"])
    return problem.name, solver_of(ours), rounds, seconds, *peers


HEADER = "problem", "solver", "rounds", "seconds", "peer", "its seconds", "speed-up"


def default():
    for problem in problems():
        write_table("large-default", HEADER, [race(problem, DEFAULT_TOL)], update=True)


def loose():
    for problem in problems():
        write_table("large-loose", HEADER, [race(problem, LOOSE)], update=True)


def blocks(few=2, many=8):
    """A round's CPU time is the difference between fits of `few` and of `many` rounds."""

    def cpu_seconds(n_blocks, rounds):
        model = LogisticRegression(solver=CoCoA("dual", n_blocks), max_iter=rounds, tol=1e-12)
        before = time.process_time() + sum(client.run(time.process_time).values())
        model.fit(*data)
        return time.process_time() + sum(client.run(time.process_time).values()) - before

    with harness.cluster() as client:
        data = [harness.persist(client, each) for each in workloads.words(1_500_000, 8_000_000, 40)]
        cpu_seconds(2, 1)  # loads the kernels
        turns = [
            [(cpu_seconds(n, many) - cpu_seconds(n, few)) / (many - few) for n in (2, 64)]
            for _ in range(3)
        ]
    on_few, on_many = np.transpose(turns)
    row = np.median(on_few), np.median(on_many), ratio(on_many, on_few)
    write_table("large-blocks", ("2 blocks", "64 blocks", "ratio"), [row])


def mllib():
    """Against our times in the table that `loose` wrote."""
    from benchmarks.published import peers_spark

    ours = {row["problem"]: float(row["seconds"]) for row in read_table("large-loose")}
    header = "problem", "seconds", "MLlib's seconds"
    with peers_spark.session() as spark:
        for problem in problems():
            trace = peers_spark.linear(spark, problem, LOOSE, MLLIB_SECONDS)
            row = problem.name, ours[problem.name], trace.outcome(LOOSE)
            write_table("large-mllib", header, [row], update=True)


if __name__ == "__main__":
    isolate()  # for Spark
    harness.run_sections(default, loose, blocks, mllib)
