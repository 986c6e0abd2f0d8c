"""L1 logistic regression on 2**24 hashed features, whose weights would be 134 MB a message.

python examples/hashed_text.py --documents 100000
"""

import argparse

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.distributed import Client
from sklearn.feature_extraction.text import HashingVectorizer

from daskml_cocoa import LogisticRegression
from daskml_cocoa.solvers import ParameterServer

N_FEATURES, N_BLOCKS, WORDS = 2**24, 4, 30


def hashed_reviews(seed, n_documents):
    """Simulated reviews, in which a few of the common words carry the verdict."""
    rng = np.random.default_rng(seed)
    words = rng.zipf(1.2, (n_documents, WORDS))
    tone = np.where((words >= 5) & (words < 60), (-1) ** words, 0).sum(axis=1)
    texts = (" ".join(f"w{word}" for word in document) for document in words)
    hasher = HashingVectorizer(n_features=N_FEATURES, ngram_range=(1, 2), binary=True, norm=None)
    return hasher.transform(texts), (tone + 0.5 * rng.logistic(size=n_documents) > 0).astype(int)


def main(n_documents):
    rows = n_documents // N_BLOCKS
    blocks = [dask.delayed(hashed_reviews, nout=2)(seed, rows) for seed in range(N_BLOCKS)]
    meta = sp.csr_matrix((0, 0))
    X = da.concatenate([da.from_delayed(X, (rows, N_FEATURES), meta=meta) for X, _ in blocks])
    y = da.concatenate([da.from_delayed(y, (rows,), int) for _, y in blocks])

    solver = ParameterServer(staleness=2, n_blocks=N_BLOCKS)
    model = LogisticRegression(l1_ratio=1, C=0.1, solver=solver, tol=1e-2).fit(X, y)

    accuracy = model.score(*hashed_reviews(N_BLOCKS, 2000))
    print(f"{np.count_nonzero(model.coef_)} of {N_FEATURES} weights are not zero")
    print(f"{model.n_iter_[0]} rounds of {model.history_['bytes'].mean() / 1e6:.2f} MB each")
    print(f"accuracy on new documents: {accuracy:.3f}")
    return accuracy, model.history_["bytes"].max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=40_000)
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(parser.parse_args().documents)
