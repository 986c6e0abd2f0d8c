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
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from daskml_cocoa.runtime import Leader
from daskml_cocoa.runtime.collectives.link import WorkerLink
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


#: Where a worker is to die, and the models that pass through there.
TRAPS = {
    "in a collective": (WorkerLink, "swap", ["trees", "newton"]),
    "in the step": (Leader, "_run", ["dual", "primal", "published"]),
}


def set_trap(where, marker):
    """On each worker. The first to get there leaves the marker, and is killed."""
    owner, method, _ = TRAPS[where]
    original = getattr(owner, method)

    def deadly(*args):
        setattr(owner, method, original)
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
            kill(os.getpid())
        return original(*args)

    setattr(owner, method, deadly)


class Recoveries(logging.Filter):
    """Not a handler, because each new nanny silences those."""

    count = 0

    def filter(self, record):
        self.count += "Rebuilding" in record.getMessage()
        return False


def main(fits=50, seed=0):
    rng = random.Random(seed)
    # Random trouble seldom hits those places, so two fits in five have a trap.
    traps = list(islice(cycle([*TRAPS, None, None, None]), fits))
    names = [rng.choice(TRAPS[trap][2] if trap else sorted(MODELS)) for trap in traps]
    data = [lazy_data(40_000, seed=fit) for fit in range(fits)]
    twins = [signature(MODELS[name]().fit(*own)) for name, own in zip(names, data, strict=True)]
    recoveries, acts, done, differing = Recoveries(), Counter(), threading.Event(), []
    logging.getLogger("daskml_cocoa").addFilter(recoveries)
    with start_cluster(n_workers=3) as client, TemporaryDirectory() as folder:
        trouble = threading.Thread(target=make_trouble, args=(client, rng, done, acts))
        try:
            for number, (name, trap) in enumerate(zip(names, traps, strict=True)):
                model, marker = MODELS[name](), Path(folder, str(number))
                if trap:
                    arm = partial(client.run, set_trap, trap, marker, on_error="ignore")
                    model.set_callbacks(AtRound({1: arm}))
                if number == len(TRAPS):  # so that each trap is sure to spring once
                    trouble.start()
                if signature(model.fit(*data[number])) != twins[number]:
                    differing.append((number, name))
                if marker.exists():
                    acts[trap] += 1
        finally:
            done.set()
            if trouble.is_alive():
                trouble.join()
    print(f"{fits - len(differing)} of {fits} models equal their undisturbed twins,")
    print(f"through {dict(acts)} and {recoveries.count} recoveries.")
    if differing:
        sys.exit(f"These differ: {differing}")
    if not recoveries.count:
        sys.exit("No fit had to recover, so nothing was tested.")
    if missed := [trap for trap in TRAPS if not acts[trap]]:
        sys.exit(f"No worker was killed {missed[0]}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
