"""Compile the numerical code of the usual fits and predictions in advance, on all cores.

Run `python -m daskml_cocoa.warm` after installing, as in the last step of a container's image.
"""

import argparse
import logging
import multiprocessing
import time

import joblib

from ._compiling import notice
from ._compiling.variants import Variant, listed
from ._numba import job_for

_MOST_PROCESSES = 8  # each takes 300 MB, and seconds to start


def _compile(variant: Variant) -> bool:
    notice.logger.setLevel(logging.ERROR)
    job = job_for(variant)
    while not job.attempt():
        time.sleep(0.1)
    return job.is_done


def main() -> None:
    parser = argparse.ArgumentParser("python -m daskml_cocoa.warm", description=__doc__)
    parser.parse_args()
    began, missing = time.monotonic(), [each for each in listed() if not job_for(each).is_done]
    if missing:
        print(f"Compiling {len(missing)} kernels.", flush=True)
        processes = min(joblib.cpu_count(), _MOST_PROCESSES, len(missing))
        with multiprocessing.get_context("spawn").Pool(processes) as pool:
            if not all(pool.imap_unordered(_compile, missing)):
                parser.exit(1, "They cannot be saved. Set NUMBA_CACHE_DIR to a writable folder.\n")
    print(f"All {len(listed())} kernels are ready, after {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
