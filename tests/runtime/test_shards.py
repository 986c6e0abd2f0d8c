import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Checkpoint, Shards
from daskml_cocoa.runtime.cluster.placement import place
from daskml_cocoa.runtime.collectives.fold import fold
from tests.clusters import eventually

X = np.random.default_rng(0).standard_normal((600, 7))


def column_sums(shard):
    return shard.block.X.sum(axis=0)


def walk(shard, step):
    shard.state = (0 if shard.state is None else shard.state) + step * shard.rng().standard_normal(
        3
    )
    return shard.state.copy()


def fail(shard):
    raise ZeroDivisionError("on purpose")


@given(st.integers(1, 40), st.randoms(use_true_random=False))
def test_fold_does_not_depend_on_who_folds_what(n_blocks, random):
    def bracket(left, right):
        return f"({left} {right})"

    leaves = [((0, index), str(index)) for index in range(n_blocks)]
    (whole,) = fold(leaves, n_blocks, bracket).values()
    random.shuffle(leaves)
    cut = random.randint(0, n_blocks)
    partials = fold(leaves[:cut], n_blocks, bracket) | fold(leaves[cut:], n_blocks, bracket)
    assert list(fold(partials.items(), n_blocks, bracket).values()) == [whole]
    assert whole.replace("(", "").replace(")", "").split() == [str(i) for i in range(n_blocks)]


def test_placement_follows_the_data_until_a_worker_has_its_share():
    workers = {"a": 1, "b": 1}
    assert place([9] * 4, [{"b": 9}, {"a": 9}, {"a": 9}, {"b": 9}], workers) == list("baab")
    assert place([9] * 4, [{"a": 9}] * 4, workers) == list("aabb")
    assert place([9] * 4, [{}] * 4, {"a": 3, "b": 1}) == list("aaab")
    assert place([9], [{"b": 9}], {"a": 1, "b": 1, "c": 1}) == ["b"]


@pytest.mark.parametrize("n_blocks", [1, 2, 13])
@pytest.mark.parametrize("chunks", [None, (100, 7), (250, 3)])
def test_sums_are_right(backend, n_blocks, chunks):
    given = X if chunks is None else da.from_array(X, chunks)
    with Dataset(given) as data, Shards(data.row_blocks(n_blocks)) as shards:
        np.testing.assert_allclose(shards.map_reduce(column_sums), X.sum(axis=0))
        assert len(shards.map(column_sums)) == n_blocks
    with Dataset(given) as data, Shards(data.column_blocks(min(n_blocks, 7))) as shards:
        np.testing.assert_allclose(np.concatenate(shards.map(column_sums)), X.sum(axis=0))


def test_a_cluster_gives_the_bits_that_threads_give(request):
    def run():
        with Dataset(da.from_array(X, 50)) as data, Shards(data.row_blocks(12), 3) as shards:
            return [shards.map_reduce(walk, step) for step in (1.0, 0.1, 7.0)]

    on_threads = run()
    request.getfixturevalue("client")
    np.testing.assert_array_equal(run(), on_threads)


def test_large_updates_are_reduced_before_they_reach_the_client(client):
    def large(shard):
        return np.full(100_000, shard.index)

    with Dataset(X) as data, Shards(data.row_blocks(22)) as shards:
        shards.map_reduce(large)
        with get_task_stream() as stream:
            total = shards.map_reduce(large)
    assert (total == sum(range(22))).all()
    assert any(task["key"].startswith("combine-results") for task in stream.data)


def test_a_team_reduces_gathers_and_exchanges(backend):
    def cooperate(team):
        rows = team.allreduce(sum(team.map(lambda shard: len(shard.block.X))))
        inbox = team.exchange({k: [s.index for s in team.shards] for k in range(5)})
        heard = {k: sorted(i for part in parts for i in part) for k, parts in inbox.items()}
        return rows, {k: v for part in team.allgather(heard) for k, v in part.items()}

    with Dataset(X) as data, Shards(data.row_blocks(5)) as shards:
        assert shards.together(cooperate) == (600, {k: [0, 1, 2, 3, 4] for k in range(5)})


def test_a_checkpoint_restores_state_and_round(backend, tmp_path, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.recovery.checkpoint._SAVE_SECONDS", 0)
    checkpoint = Checkpoint(tmp_path, "a fit")
    with Dataset(X) as data:
        with Shards(data.row_blocks(3), 1) as shards:
            shards.map(walk, 1.0)
            checkpoint.offer(shards, lambda: ({"coef": np.arange(2)}, {"step": 4}))
            expected = shards.map(walk, 2.0)
        assert Checkpoint(tmp_path, "another fit").load() is None
        model, state = checkpoint.load()
        assert (model["coef"].tolist(), state["step"]) == ([0, 1], 4)
        with Shards(data.row_blocks(3), 1) as shards:
            checkpoint.restore(shards)
            np.testing.assert_array_equal(shards.map(walk, 2.0), expected)
    (saved,) = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:200])
    with pytest.raises(ValueError, match="Delete it to start afresh"):
        checkpoint.load()
    checkpoint.finish()
    assert not list(tmp_path.iterdir())


def test_a_large_state_passes_the_client_in_pieces(client, tmp_path):
    def fill(shard):
        shard.state = {
            "long": np.arange(1 << 23).reshape(2, -1) + shard.index,
            "one": np.int8(shard.index),
        }

    def digest(shard):
        return shard.state["long"].sum(axis=1).tolist(), shard.state["one"]

    with Dataset(X) as data, (tmp_path / "saved").open("w+b") as file:
        with Shards(data.row_blocks(2)) as shards:
            shards.map(fill)
            expected = shards.map(digest)
            tracemalloc.start()
            shards.save(file, {})
        with Shards(data.row_blocks(2)) as shards:
            shards.load(file)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert shards.map(digest) == expected
    assert peak < 64 << 20  # what one block holds


def test_an_error_frees_all_that_was_made_and_nothing_else(client):
    persisted = da.from_array(X, 100).persist()
    persisted.sum().compute()
    ours = {future.key for future in client.futures_of(persisted)}

    def tasks():
        return set(client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks)))

    before = tasks()  # other tests share this cluster

    with (
        pytest.raises(ZeroDivisionError, match="on purpose") as kept_alive,
        Dataset(persisted) as data,
        Shards(data.row_blocks(4)) as shards,
    ):
        shards.map(fail)

    def runs(dask_worker):
        return len(getattr(dask_worker.plugins.get("daskml_cocoa"), "runs", ()))

    eventually(lambda: not any(client.run(runs).values()))
    eventually(lambda: ours <= tasks() <= before)
    assert kept_alive.traceback
    assert persisted.sum().compute() == pytest.approx(X.sum())
