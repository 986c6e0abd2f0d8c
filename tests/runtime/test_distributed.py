"""What `runtime/_distributed.py` assumes of Dask's private parts."""

import asyncio

from distributed import Client

from daskml_cocoa.runtime import _distributed as private
from daskml_cocoa.runtime.cluster.connection import WorkerInfo
from tests.clusters import eventually, local_cluster


def test_the_scheduler_answers_what_we_ask(client):
    def ask(handler, **details):
        return private.submit(client, private.ask_scheduler(client, handler, **details)).result()

    assert ask("ncores") == ask("ncores_running") == client.nthreads()
    address, worker = ask("identity", n_workers=-1)["workers"].popitem()
    assert worker["last_seen"] > 0
    assert worker.keys() >= WorkerInfo.__annotations__.keys()
    assert "add-worker" in [event["action"] for _, event in ask("events", topic=address)]


def test_a_worker_holds_a_task_until_it_is_released(client):
    def holders():
        return sum(client.run(lambda dask_worker: private.holds_task(dask_worker, "kept")).values())

    future = client.submit(abs, 1, key="kept")
    assert (future.result(), holders()) == (1, 1)
    future.release()
    eventually(lambda: holders() == 0)


def test_a_worker_knows_its_memory_and_a_cluster_its_adaptive(client):
    for used, limit in client.run(lambda dask_worker: private.memory_use(dask_worker)).values():
        assert 1e7 < used < limit == 6e9
    assert private.adaptive_of(client) is None
    with local_cluster(0) as cluster, Client(cluster, set_as_default=False) as other:
        assert cluster.adapt(maximum=0) is private.adaptive_of(other)


def test_a_worker_knows_its_address_and_whom_it_fetches_from(client):
    found = client.run(lambda dask_worker: private.address_of(dask_worker))
    assert list(found) == list(found.values())
    assert not any(client.run(lambda dask_worker: private.fetching_from(dask_worker)).values())
    assert private.restarts(client) == 0


def test_workers_call_handlers_and_take_connections_over(client):
    def install(dask_worker):
        def greet(comm, text):
            with private.detach(comm) as own:
                own.send(text.encode())

        private.add_handlers(dask_worker, test_double=lambda x: 2 * x, test_greet=greet)

    async def talk(other, dask_worker):
        doubled = await private.call_handler(dask_worker, other, "test_double", x=4)
        with await private.open_socket(dask_worker, other, "test_greet", text="hello") as own:
            return doubled, await asyncio.get_running_loop().sock_recv(own, 99)

    first, second = client.run(install)
    assert client.run(talk, second, workers=[first]) == {first: (8, b"hello")}


def test_an_actor_answers_the_client_and_every_worker(client):
    class Doubler:
        async def double(self, x):
            return 2 * x

    async def call(home, key, dask_worker):
        return await private.call_actor(dask_worker, home, key, "double", 4)

    actor = (future := client.submit(Doubler, actor=True)).result()
    (home,) = client.who_has([future])[actor.key]
    assert private.submit(client, call(home, actor.key, client)).result() == 8
    assert list(client.run(call, home, actor.key).values()) == [8, 8]
