"""A seeded soak test: kill, retire and add workers at random, and compare every model.

python -m tests.chaos [FITS [SEED]]
"""

import logging
import os
import random
import sys
import threading
from collections import Counter
from contextlib import suppress
from functools import partial

from tests.clusters import kill, start_cluster, worker_pids
from tests.disturbance import MODELS, AtRound, lazy_data, signature


def make_trouble(client, rng, done, acts):
    while not done.wait(rng.uniform(1.0, 5.0)):
        with suppress(Exception):  # the worker may be on its way out already
            pids, act = worker_pids(client), rng.choice(["kill", "kill", "retire", "add"])
            if act == "kill":  # its nanny starts another, which joins
                kill(pids[rng.choice(sorted(pids))])
            else:
                size = len(client.cluster.worker_spec) + (1 if act == "add" else -1)
                client.cluster.scale(min(max(size, 1), 4))
            acts[act] += 1


def kill_a_holder(client, acts):
    """Kill a worker that has some of the current fit's state."""

    def pid_if_holding(dask_worker):
        return getattr(dask_worker.plugins.get("daskml_cocoa"), "runs", None) and os.getpid()

    holders = filter(None, client.run(pid_if_holding, on_error="ignore").values())
    with suppress(StopIteration, ProcessLookupError):  # other trouble got there first
        kill(next(holders))
        acts["aimed kill"] += 1


class Recoveries(logging.Filter):
    """Not a handler, because each new nanny silences those."""

    count = 0

    def filter(self, record):
        self.count += "Rebuilding" in record.getMessage()
        return False


def main(fits=50, seed=0):
    rng = random.Random(seed)
    plans = [(rng.choice(sorted(MODELS)), lazy_data(40_000, seed=fit)) for fit in range(fits)]
    twins = [signature(MODELS[name]().fit(*data)) for name, data in plans]
    recoveries, acts, done, differing = Recoveries(), Counter(), threading.Event(), []
    logging.getLogger("daskml_cocoa").addFilter(recoveries)
    with start_cluster(n_workers=3) as client:
        trouble = threading.Thread(target=make_trouble, args=(client, rng, done, acts))
        trouble.start()
        try:
            for number, ((name, data), twin) in enumerate(zip(plans, twins, strict=True)):
                model = MODELS[name]()
                if number % 3 == 0:  # random trouble may miss every one of a few short fits
                    model.set_callbacks(AtRound({1: partial(kill_a_holder, client, acts)}))
                if signature(model.fit(*data)) != twin:
                    differing.append((number, name))
        finally:
            done.set()
            trouble.join()
    print(f"{fits - len(differing)} of {fits} models equal their undisturbed twins,")
    print(f"through {dict(acts)} and {recoveries.count} recoveries.")
    if differing:
        sys.exit(f"These differ: {differing}")
    if not recoveries.count:
        sys.exit("No fit had to recover, so nothing was tested.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
