"""adelie's Lasso path, for the problem in a folder: python peers_adelie.py FOLDER TOL

adelie needs NumPy 1, so `make bench` gives it an environment of its own, in which this file runs.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np


def main(folder, tol):
    X, y, alphas = (np.load(folder / f"{name}.npy") for name in ("X", "y", "alphas"))
    times = []
    while len(times) < 2 and sum(times) < 5:
        began = time.perf_counter()
        # The covariance method is its choice for tall data. Both inputs are already centred.
        settings = {"lmda_path": alphas.astype(X.dtype), "early_exit": False, "n_threads": 2}
        settings |= {"progress_bar": False}
        if X.shape[0] > X.shape[1]:
            gram = np.asfortranarray(X.T @ X / len(y))
            state = adelie.gaussian_cov(gram, y @ X / len(y), tol=tol, **settings)
        else:
            loss = adelie.glm.gaussian(y, dtype=X.dtype.type)
            state = adelie.grpnet(X, loss, intercept=False, tol=tol, **settings)
        times.append(time.perf_counter() - began)
    np.savez(folder / "path.npz", seconds=min(times), coefs=state.betas.toarray().T)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
