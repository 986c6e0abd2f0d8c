"""The model does not depend on how many workers there are, even none at first."""

from tests.clusters import start_cluster
from tests.disturbance import MODELS, lazy_data, signature


def test_eight_workers_of_two_threads_give_the_model_that_no_cluster_gives():
    X, y = lazy_data()
    names = ["dual", "primal"]
    twins = [signature(MODELS[name]().fit(X, y)) for name in names]
    with start_cluster(n_workers=8, threads=2):
        assert [signature(MODELS[name]().fit(X, y)) for name in names] == twins


def test_an_adaptive_cluster_grows_from_nothing_for_data_in_memory(caplog):
    X, y = (part.compute() for part in lazy_data())
    twin = signature(MODELS["dual"]().fit(X, y))
    with start_cluster(n_workers=0) as client:
        caplog.set_level("WARNING")
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        assert signature(MODELS["dual"]().fit(X, y)) == twin
    assert "no running workers: waiting" in caplog.text
