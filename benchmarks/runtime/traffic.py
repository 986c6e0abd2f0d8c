"""Bytes on the wire in a round: python -m benchmarks.runtime.traffic [workers...]

They are counted on the network interfaces, so they include Dask's own messages, TCP's headers and
the snapshots.
"""

import sys
import warnings

from benchmarks.harness import solver_of
from benchmarks.pages import write_table
from benchmarks.runtime import network, rounds

FEATURES, ROWS_PER_WORKER, ROUNDS = 400_000, 200_000, 30
SOLVERS = ("cocoa", "quasi_newton")


def measure(n_workers):
    with network.linked_cluster(n_workers):
        X, y = rounds.generate(ROWS_PER_WORKER * n_workers, FEATURES, n_workers)
        for solver in SOLVERS:
            model = rounds.model_for(solver, X)
            moved = rounds.per_round(model, X, y, network.count_bytes, ROUNDS)
            hub, *workers = moved / (8 * FEATURES)
            sent, received = map(max, zip(*workers, strict=True))
            yield solver_of(model), n_workers, float(hub.sum()), float(sent), float(received)


if __name__ == "__main__":
    network.isolate()
    warnings.simplefilter("ignore")
    rows = [row for count in sys.argv[1:] or [8, 16] for row in measure(int(count))]
    copies = "client and scheduler, both ways", "most sent by a worker", "most received"
    write_table("traffic", ("solver", "workers", *copies), rows, update=bool(sys.argv[1:]))
