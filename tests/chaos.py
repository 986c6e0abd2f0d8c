"""A seeded soak test: kill, retire and add workers at random, and compare every model.

python -m tests.chaos [FITS [SEED]]
"""

import logging
import random
import sys
import threading
from collections import Counter
from contextlib import suppress

from tests.clusters import kill, start_cluster, worker_pids
from tests.disturbance import MODELS, lazy_data, signature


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


class Recoveries(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += "Rebuilding" in record.getMessage()


def main(fits=50, seed=0):
    rng = random.Random(seed)
    plans = [(rng.choice(sorted(MODELS)), lazy_data(40_000, seed=fit)) for fit in range(fits)]
    twins = [signature(MODELS[name]().fit(*data)) for name, data in plans]
    recoveries, acts, done, differing = Recoveries(), Counter(), threading.Event(), []
    with start_cluster(n_workers=3) as client:
        logging.getLogger("daskml_cocoa").addHandler(recoveries)
        trouble = threading.Thread(target=make_trouble, args=(client, rng, done, acts))
        trouble.start()
        try:
            for number, ((name, data), twin) in enumerate(zip(plans, twins, strict=True)):
                if signature(MODELS[name]().fit(*data)) != twin:
                    differing.append((number, name))
        finally:
            done.set()
            trouble.join()
    print(f"{fits - len(differing)} of {fits} models equal their undisturbed twins,")
    print(f"through {dict(acts)} and {recoveries.count} recoveries.")
    if differing or not acts:
        sys.exit(f"These differ: {differing}" if differing else "Nothing was disturbed.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
