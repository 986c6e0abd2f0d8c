"""Classify documents straight from LIBSVM files, which the client never reads.

python examples/text_classification.py --documents 200000
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from dask.distributed import Client
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

from daskml_cocoa import LinearSVC, load_model, read_svmlight

VOCABULARY, TOPICS, WORDS_PER_DOCUMENT = 20_000, 4, 60


def write_corpus(folder, n_documents):
    """Simulate documents whose words follow Zipf's law, one in eight shifted by the topic."""
    rng = np.random.default_rng(0)
    topics = rng.integers(TOPICS, size=n_documents)
    words = rng.zipf(1.2, (n_documents, WORDS_PER_DOCUMENT))
    words += (rng.random(words.shape) < 1 / 8) * 1000 * (1 + topics[:, None])
    documents = np.repeat(np.arange(n_documents), WORDS_PER_DOCUMENT)
    counts = sp.csr_matrix((np.ones(words.size), (documents, words.ravel() % VOCABULARY)))
    X = TfidfTransformer().fit_transform(counts)
    names = ["train-0", "train-1", "train-2", "test"]
    for name, rows in zip(names, np.array_split(np.arange(n_documents), 4), strict=True):
        dump_svmlight_file(X[rows], topics[rows], str(folder / f"{name}.svm"))


def main(n_documents):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_corpus(folder, n_documents)

        # State the width and the base: the test file may lack the first or the last word.
        layout = {"n_features": VOCABULARY, "zero_based": True}
        X, y = read_svmlight(folder / "train-*.svm", **layout)
        X_test, y_test = read_svmlight(folder / "test.svm", **layout)

        model = LinearSVC(C=0.5, verbose=True).fit(X, y)
        print(f"objective within {model.dual_gap_:.2g} of its optimum")

        model.save_model(folder / "topics.cocoa")
        accuracy = load_model(folder / "topics.cocoa").score(X_test, y_test)
        print(f"test accuracy: {accuracy:.3f}")
        return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=40_000)
    arguments = parser.parse_args()
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(arguments.documents)
