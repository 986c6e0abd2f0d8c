import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import semi_supervised
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

from daskml_cocoa import LabelSpreading, load_model
from daskml_cocoa.estimators import label_spreading
from daskml_cocoa.graph.algorithms import neighbours
from tests.thresholds import checkpoint_every_round


def hide(y, share=0.8):
    return np.where(np.random.default_rng(0).random(len(y)) < share, -1, y)


def blobs(n_features=4):
    X, y = make_blobs(340, n_features, centers=3, cluster_std=5, random_state=0)
    return X[:300], hide(y[:300]), X[300:]


def reference(kernel="knn", **params):
    return semi_supervised.LabelSpreading(kernel, max_iter=1000, **params)


def assert_same_fit(model, expected):
    assert_array_equal(model.classes_, expected.classes_)
    reached = expected.label_distributions_.any(axis=1)  # scikit-learn gives the others a class
    assert_array_equal(model.transduction_, np.where(reached, expected.transduction_, -1))
    assert_allclose(model.label_distributions_, expected.label_distributions_, atol=1e-10)
    assert model.n_iter_ == expected.n_iter_


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_MIN_ROWS", 70)
    monkeypatch.setattr(neighbours, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(label_spreading, "BLOCK_BYTES", 4000)


@pytest.mark.parametrize("load", [load_iris, load_digits])
@pytest.mark.parametrize("alpha", [0.2, 0.9])
def test_real_data_matches_scikit_learn(load, alpha):
    X, y = load(return_X_y=True)
    with threadpool_limits(1):  # its choice among equally near rows depends on its threads
        expected = reference(alpha=alpha).fit(X, hide(y))
    assert_same_fit(LabelSpreading(alpha=alpha).fit(X, hide(y)), expected)


@pytest.mark.parametrize("kernel", ["knn", "rbf", laplacian_kernel])
def test_dask_rows_match_scikit_learn_and_stay_lazy(backend, small_blocks, kernel):
    X, y, new = blobs()
    expected = reference(kernel, gamma=0.1).fit(X, y)
    model = LabelSpreading(kernel, gamma=0.1).fit(da.from_array(X, ((0, 3, 97, 200), 3)), y)
    assert_same_fit(model, expected)
    assert isinstance(model.X_, da.Array)
    lazy = model.predict_proba(da.from_array(new, ((25, 0, 15), 4)))
    assert_allclose(lazy.compute(), expected.predict_proba(new), atol=1e-10)
    assert_array_equal(model.predict(new), expected.predict(new))


def test_wide_rows_sparse_or_far_from_zero(small_blocks):
    X, y, new = blobs(n_features=20)
    expected = reference().fit(X, y)
    assert_same_fit(LabelSpreading().fit(X + 1e9, y), expected)
    model = LabelSpreading().fit(da.from_array(sp.csr_array(X), (80, 20)), y)
    assert_same_fit(model, expected)
    assert_array_equal(model.predict(sp.csc_array(new)), expected.predict(new))


def test_a_precomputed_graph_matches_scikit_learn(backend, tmp_path):
    X, y, new = blobs()
    A = sp.csr_array(kneighbors_graph(X, 6, mode="distance")) + sp.eye_array(len(X))
    expected = reference(lambda a, b: A if b is a else rbf_kernel(a, b, 0.1)).fit(X, y)
    model = LabelSpreading("precomputed", external_memory=tmp_path).fit(da.from_array(A, 110), y)
    assert_same_fit(model, expected)
    assert_allclose(model.predict_proba(rbf_kernel(new, X, 0.1)), expected.predict_proba(new))


def test_cross_validation_cuts_a_precomputed_graph_both_ways():
    X, y = load_iris(return_X_y=True)
    assert_array_equal(
        cross_val_score(LabelSpreading("precomputed"), rbf_kernel(X, gamma=20), y),
        cross_val_score(reference("rbf"), X, y),
    )


def test_a_table_with_string_labels():
    X, y, _ = blobs()
    names = np.array(["ant", "bee", "cat", "-1"])
    table = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=names[y]), npartitions=3)
    model, expected = LabelSpreading().fit(table[list("abcd")], table.y), reference().fit(X, y)
    assert_array_equal(model.transduction_, names[expected.transduction_])
    assert model.score(table[list("abcd")], table.y) == expected.score(X, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[list("dcba")])


@pytest.mark.parametrize("kind", [int, str])
def test_rows_that_no_label_reaches_stay_without_one(kind, tmp_path):
    X, y = np.array([[0], [1], [10], [11], [50], [51]]), np.array([0, -1, 1, -1, -1, -1])
    LabelSpreading(n_neighbors=2).fit(X, y.astype(kind)).save_model(tmp_path / "model")
    model, theirs = load_model(tmp_path / "model"), reference(n_neighbors=2).fit(X, y)
    assert_allclose(model.label_distributions_, theirs.label_distributions_)
    assert model.transduction_.tolist() == list(map(kind, [0, 0, 1, 1, -1, -1]))
    assert model.predict([[12], [52]]).tolist() == [kind(1), kind(-1)]
    assert_array_equal(model.predict_proba([[52]]), [[0.5, 0.5]])


def test_labels_spread_for_as_long_as_they_reach_new_rows():
    X, truth = make_blobs(3000, centers=[(0, 0), (50, 50)], random_state=0)
    model = LabelSpreading().fit(X, np.where(np.arange(3000) < 30, truth, -1))
    assert_array_equal(model.transduction_, truth)


def chain(n):
    """A path, with a label at each end."""
    return sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]), [0, *[-1] * (n - 2), 1]


def test_scores_do_not_underflow_far_from_the_labels():
    model = LabelSpreading("precomputed").fit(*chain(800))
    assert_array_equal(model.transduction_, np.arange(800) >= 400)


def test_the_default_limit_on_rounds_raises():
    with pytest.raises(RuntimeError, match=r"98 rows yet to get a label\. Raise max_iter"):
        LabelSpreading("precomputed").fit(*chain(2100))


@pytest.mark.parametrize("kernel", ["knn", "rbf"])
def test_training_files_that_were_rewritten_are_refused(kernel, backend, tmp_path):
    X, y, new = blobs()
    table, new = pd.DataFrame(X).add_prefix("x").assign(y=y), pd.DataFrame(new).add_prefix("x")
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    df = dd.read_csv(path)
    model = LabelSpreading(kernel, gamma=0.1).fit(df[list(new)], df.y)
    assert_array_equal(
        model.predict(new), reference(kernel, gamma=0.1).fit(X, y).predict(new.values)
    )
    table[::-1].to_csv(path, index=False)
    lazy = dd.from_pandas(new, 2)
    for use in (
        lambda: model.predict(new),
        lambda: lazy.assign(p=model.predict(lazy)).compute(),
        lambda: model.save_model(tmp_path / "model"),
    ):
        with pytest.raises(ValueError, match="now gives other rows"):
            use()


def test_stopping_short_warns_and_shows_progress(capsys):
    X, y, _ = blobs()
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = LabelSpreading(max_iter=2, verbose=True).fit(X, y)
    assert "round 2/2" in capsys.readouterr().err
    with pytest.warns(ConvergenceWarning):
        assert_same_fit(model, reference().set_params(max_iter=2).fit(X, y))


@pytest.mark.parametrize("kernel", ["knn", "rbf", "precomputed"])
def test_a_saved_model_predicts_alike(kernel, tmp_path):
    X, y, new = blobs()
    if kernel == "precomputed":
        X, new = rbf_kernel(X), rbf_kernel(new, X)
    model = LabelSpreading(kernel, gamma=0.1).fit(da.from_array(X, (100, -1)), y)
    model.save_model(tmp_path / "model")
    for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(new), model.predict_proba(new))


def test_a_loaded_model_asks_for_its_callable_kernel(tmp_path):
    X, y, new = blobs()
    model = LabelSpreading(laplacian_kernel).fit(X, y)
    model.save_model(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    with pytest.raises(ValueError, match="laplacian_kernel"):
        loaded.predict(new)
    assert_array_equal(loaded.set_params(kernel=laplacian_kernel).predict(new), model.predict(new))


def test_an_interrupted_search_resumes(small_blocks, tmp_path, monkeypatch):
    checkpoint_every_round(monkeypatch)
    monkeypatch.setattr(neighbours, "BLOCK_BYTES", blobs()[0].nbytes // 4)
    search, groups = neighbours._search, []

    def interrupted_once(team, group, *args):
        groups.append(group)
        if len(groups) == 3:
            raise KeyboardInterrupt
        search(team, group, *args)

    monkeypatch.setattr(neighbours, "_search", interrupted_once)
    (X, y, _), model = blobs(), LabelSpreading(checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_same_fit(model.fit(X, y), reference().fit(X, y))
    assert groups == [0, 1, 2, 2, 3]
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ({}, np.eye(9), [-1] * 8 + [1], "one class"),
        ({"n_neighbors": 4}, np.eye(3), [0, 1, -1], "more than the 3 samples"),
        ({"kernel": "precomputed"}, np.ones((3, 2)), [0, 1, -1], "square"),
        ({"kernel": "precomputed"}, -np.ones((3, 3)), [0, 1, -1], "negative weight"),
        ({"kernel": lambda a, b: np.ones((2, 2))}, np.eye(3), [0, 1, -1], r"shape \(3, 3\)"),
        ({"kernel": "rbf"}, np.ones((10_002, 1)), [0, 1] * 5001, r'1\.2 GB.*kernel="knn"'),
        ({}, np.ones((50_000, 1)), np.arange(50_000) // 2, "10 GB"),
    ],
)
def test_a_refused_fit_leaves_no_model(params, X, y, message):
    model = LabelSpreading(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "classes_")
