"""An adaptive cluster has a worker for each block while a fit runs, and no longer."""

from distributed import Client

from daskml_cocoa import LinearSVC
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.solvers import CoCoA
from tests.clusters import eventually, local_cluster
from tests.disturbance import disturbed, lazy_data, signature


def test_it_grows_for_a_fit_replaces_a_leaver_and_shrinks_afterwards():
    X, y = lazy_data()
    model = LinearSVC(C=0.02, loss="hinge", solver=CoCoA(n_blocks=4))
    twin = signature(model.fit(X, y))
    with local_cluster(0) as cluster, Client(cluster) as client:
        adaptive = cluster.adapt(minimum=0, maximum=3, interval="100ms")

        def grown():
            eventually(lambda: len(client.nthreads()) == 3, 60)

        def one_leaves():
            leaver = min(client.nthreads())
            client.sync(cluster.scale_down, [client.scheduler_info()["workers"][leaver]["name"]])
            eventually(lambda: leaver not in client.nthreads())

        assert signature(disturbed(model, X, y, {1: grown, 3: one_leaves, 4: grown})) == twin
        assert adaptive.minimum == 0

        with Dataset(X) as first, Shards(first.row_blocks(2)) as two:
            two.map(id)
            with Dataset(X) as second, Shards(second.row_blocks(3)) as three:
                three.map(id)
                assert adaptive.minimum == 3
            assert adaptive.minimum == 2
        eventually(lambda: not client.nthreads(), 60)
