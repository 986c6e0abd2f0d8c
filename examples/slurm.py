"""Fit on SLURM, with workers that come and go and a client that may be restarted.

python examples/slurm.py --queue normal --interface ib0 --checkpoints /scratch/me/fits

Dask then listens on the cluster's network. On a single node, `--interface lo` keeps it to loopback.
"""

import argparse

import dask.array as da
from dask_jobqueue import SLURMCluster
from distributed import Client

from daskml_cocoa import GBDTClassifier, LogisticRegression


def make_data(rows):
    """Any lazy source will do, such as dd.read_parquet: lost chunks are read again."""
    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, 50), chunks=(min(rows // 4, 500_000), -1), dtype="float32")
    return X, X[:, 0] + X[:, 1] * X[:, 2] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queue")
    parser.add_argument("--interface", help="the nodes' fast network, such as ib0")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8)
    parser.add_argument("--memory", default="16GB")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--checkpoints", help="run the script again to resume from this folder")
    options = parser.parse_args()

    cluster = SLURMCluster(
        queue=options.queue,
        cores=options.cores,
        processes=1,  # kernels release the GIL, so one process can use all of a job's cores
        memory=options.memory,
        walltime="01:00:00",
        interface=options.interface,  # by default, Dask uses each node's main address
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        # Leave before the walltime ends, and not all at once.
        worker_extra_args=[
            *("--lifetime", "55m", "--lifetime-stagger", "4m"),
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        ],
    )
    with cluster, Client(cluster):
        cluster.adapt(minimum_jobs=options.jobs, maximum_jobs=options.jobs)  # replaces leavers
        X, y = make_data(options.rows)
        for kind in (LogisticRegression, GBDTClassifier):
            model = kind(checkpoint_dir=options.checkpoints, verbose=True).fit(X, y)
            print(f"{kind.__name__}: accuracy {model.score(X, y):.3f}")


if __name__ == "__main__":
    main()
