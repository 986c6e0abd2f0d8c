import runpy
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_kmeans_on_the_table_finds_scikit_learns_centres(client):
    centres = runpy.run_path(str(EXAMPLES / "table_kmeans.py"))["main"](staleness=0)
    X = load_digits().data
    expected = KMeans(10, init=X[:10], n_init=1, tol=0).fit(X).cluster_centers_
    np.testing.assert_allclose(centres, expected, atol=1e-9)
