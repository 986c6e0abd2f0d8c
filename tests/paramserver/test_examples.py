import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_kmeans_on_the_table_finds_scikit_learns_centres(client):
    centres = runpy.run_path(str(EXAMPLES / "table_kmeans.py"))["main"](staleness=0)
    X = load_digits().data
    expected = KMeans(10, init=X[:10], n_init=1, tol=0).fit(X).cluster_centers_
    np.testing.assert_allclose(centres, expected, atol=1e-9)


@pytest.mark.thorough
def test_a_round_on_hashed_text_sends_a_sliver_of_the_models_width(client):
    accuracy, most_bytes = runpy.run_path(str(EXAMPLES / "hashed_text.py"))["main"](2000)
    assert accuracy > 0.75
    assert most_bytes < 8 * 2**24 / 20
