"""The model does not depend on how many workers there are, even none at first."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from distributed.comm import tcp

from daskml_cocoa import (
    Lasso,
    LassoCV,
    LinearSVC,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    Ridge,
    RidgeCV,
)
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from tests.clusters import patched_everywhere, start_cluster
from tests.data.several_blocks import several_blocks
from tests.disturbance import MODELS, lazy_data, signature


@pytest.mark.thorough
def test_eight_workers_of_two_threads_give_the_model_that_no_cluster_gives():
    X, y = lazy_data()
    names = ["dual", "primal"]
    twins = [signature(MODELS[name]().fit(X, y)) for name in names]
    with start_cluster(n_workers=8, threads=2):
        assert [signature(MODELS[name]().fit(X, y)) for name in names] == twins


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "chosen", [slice(2), pytest.param(slice(2, None), marks=pytest.mark.thorough)], ids=str
)
def test_every_sum_may_go_by_slices(chosen):
    """As those of wide data do, on three workers or more."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 12)) * (rng.random((400, 12)) < 0.4)
    y = np.digitize(X[:, 0] + rng.normal(size=400), [-0.5, 0.5])
    free = {"penalty_factor": {0: 0}, "standardize": True}
    models = [
        *(LogisticRegression(solver=solver, **free) for solver in ("newton", "quasi_newton")),
        *(LinearSVC(loss="hinge", solver=solver) for solver in ("newton", "quasi_newton")),
        *(Lasso(0.01, solver=solver) for solver in ("working_set", "strads", "quasi_newton")),
        *(Ridge(), PoissonRegressor(), RidgeCV(cv=2), LassoCV(alphas=2, cv=2)),
        LogisticRegressionCV(Cs=2, cv=2),
    ]

    def coefficients():
        with several_blocks():
            return [
                model.set_params(max_iter=4).fit(da.from_array(given, (50, -1)), y).coef_.tolist()
                for model in models[chosen]
                for given in (X, sp.csr_array(X))
            ]

    twins = coefficients()
    with (
        start_cluster(n_workers=4) as client,
        patched_everywhere(client, "daskml_cocoa.runtime.collectives.reduction.SLICED_BYTES", 1),
        patched_everywhere(client, "daskml_cocoa.runtime.collectives.team.SLICED_BYTES", 1),
    ):
        assert coefficients() == twins


def test_neither_client_nor_scheduler_gets_a_vector_for_each_worker(monkeypatch):
    """Both live in this process, so its reads from sockets are theirs."""
    vector, read, sizes = np.arange(200_000.0), tcp.from_frames, []

    def counting(frames, *args, **kwargs):
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return read(frames, *args, **kwargs)

    def scaled(shard, vector):
        return shard.index * vector

    with (
        start_cluster(n_workers=6),
        Dataset(np.ones((12, 1))) as data,
        Shards(data.row_blocks(12)) as shards,
    ):
        shards.map_reduce(scaled, vector)
        monkeypatch.setattr(tcp, "from_frames", counting)
        total = shards.map_reduce(scaled, vector)
    np.testing.assert_array_equal(total, sum(range(12)) * vector)
    # Into the scheduler on the way down, and into it and then the client on the way up.
    assert 3 <= sum(sizes) / vector.nbytes < 3.5


def test_an_adaptive_cluster_grows_from_nothing_for_data_in_memory(caplog):
    X, y = (part.compute() for part in lazy_data())
    twin = signature(MODELS["dual"]().fit(X, y))
    with start_cluster(n_workers=0) as client:
        caplog.set_level("WARNING")
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        assert signature(MODELS["dual"]().fit(X, y)) == twin
    assert "no running workers: waiting" in caplog.text
