"""An algorithm of your own on the parameter server: k-means, with one key for each centre.

python examples/table_kmeans.py --staleness 2
"""

import argparse

import dask.array as da
import numpy as np
from dask.distributed import Client
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances_argmin_min as nearest

from daskml_cocoa.paramserver import Table

CENTRES, STEPS = np.arange(10), 20


def assign_rows(worker, rows):
    """On each worker: give its rows to the nearest centres, and push their sums and counts."""
    for _ in range(STEPS):
        labels, distances = nearest(rows, worker.pull(CENTRES))
        members = labels == CENTRES[:, None]
        worker.push(CENTRES, np.column_stack([members @ rows, members.sum(axis=1)]))
    return np.sum(distances**2)


def move_centres(keys, centres, pushed):
    """On the servers, with the sum of all the workers' pushes."""
    return pushed[:, :-1] / pushed[:, -1:]


def main(staleness):
    X = da.from_array(load_digits().data, chunks=(450, -1))
    with Table(len(CENTRES), width=X.shape[1], update=move_centres, staleness=staleness) as table:
        table.assign(CENTRES, X[: len(CENTRES)])
        inertia = sum(table.run(assign_rows, X.blocks))
        print(f"inertia {inertia:.0f}, after {table.bytes / 1e6:.1f} MB of messages")
        return table.pull(CENTRES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--staleness", type=int, default=0)
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(parser.parse_args().staleness)
