import os
import runpy
from functools import partial
from typing import ClassVar

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskml_cocoa import graph
from daskml_cocoa.graph import storage
from daskml_cocoa.graph.algorithms.ranking import PageRank
from tests.clusters import kill, start_cluster, worker_pids
from tests.graph.graphs import edge_lists, skewed
from tests.thresholds import checkpoint_every_round, snapshot_often

RANKING = PageRank(400, 0.85, 1e-8)


class Echo(graph.VertexProgram):
    """Everyone sends `value`, and keeps the last inbox."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def initial(self, v):
        return {"heard": np.zeros_like(v["value"])}

    def apply(self, v, inbox):
        v["heard"] = inbox
        return np.ones(len(v), bool)

    def scatter(self, v, change):
        return v["value"]


@given(
    edge_lists(),
    st.integers(1, 4),
    st.sampled_from([np.multiply, np.add, np.minimum, np.maximum, lambda x, w: x * x - w]),
    st.sampled_from([(np.add, 0), (np.minimum, np.inf), (np.maximum, -np.inf)]),
    st.sampled_from([(), (3,)]),
    st.booleans(),
    st.booleans(),
)
def test_a_superstep_equals_a_loop_over_edges(edges, n_parts, gather, merge, shape, reverse, loops):
    (n, *columns), (combine, blank) = edges, merge
    A = graph.from_edges(*columns, n_vertices=n).tocoo()
    value = np.random.default_rng(0).normal(size=(n, *shape))
    expected = np.full_like(value, blank)
    for source, target, weight in zip(*(A.T if reverse else A).coords, A.data, strict=True):
        if loops or source != target:
            expected[target] = combine(expected[target], gather(value[source], weight))
    program = Echo(
        gather=gather, combine=combine, message_shape=shape, reverse=reverse, self_loops=loops
    )
    result = graph.run(program, A, {"value": value}, max_supersteps=2, n_partitions=n_parts)
    assert_allclose(result.data["heard"], expected, atol=1e-12)
    assert (result.n_supersteps, result.n_updates, result.converged) == (2, 2 * n, False)


@pytest.mark.parametrize("gather", [np.multiply, lambda sent, weight: sent * weight])
def test_rows_longer_than_a_tile(gather):
    n = 40_000
    A = sp.vstack([sp.random_array((3, n), density=0.6, rng=0), sp.eye_array(n - 3, n)], "csr")
    value = np.arange(n, dtype=float) + 1
    result = graph.run(Echo(gather=gather), A, {"value": value}, max_supersteps=2)
    assert_allclose(result.data["heard"], value @ A)


class Relay(graph.VertexProgram):
    """A token passes down a path. Vertex 0 stays awake for three supersteps; the rest halt."""

    aggregators: ClassVar = {"furthest": np.maximum}

    def initial(self, v):
        return {"runs": np.zeros(len(v), int), "seen": np.zeros(len(v))}

    def apply(self, v, inbox):
        v["runs"] += 1
        v["seen"] = v.totals["runs"]
        v.vote_to_halt((v.id > 0) | (v.superstep == 2))
        return (inbox > 0) | ((v.id == 0) & (v.superstep == 0))

    def scatter(self, v, change):
        return np.ones(len(v))

    def aggregate(self, v, inbox):
        return {"runs": v["runs"].sum(), "furthest": (v.id * (v["runs"] > 1)).max()}


def test_vertices_halt_and_wake_and_aggregators_are_global(backend):
    result = graph.run(Relay(), sp.eye_array(6, k=1), n_partitions=3)
    assert_array_equal(result.data["runs"], [3, 2, 2, 2, 2, 2])
    assert_array_equal(result.data["seen"], [8, 6, 8, 10, 11, 12])
    assert result.totals == {"runs": 13, "furthest": 5}
    assert (result.n_supersteps, result.n_edge_visits, result.converged) == (6, 5, True)


class Scramble(graph.VertexProgram):
    """Exact in integers, and sensitive to the order of any two neighbours."""

    def apply(self, v, inbox):
        v["x"] = (3 * v["x"] + inbox) % 1009
        return v["x"] % 5 > 0

    def scatter(self, v, change):
        return v["x"]


class Stamp(Scramble):
    """Also sensitive to the order in which one vertex hears from two others."""

    def edit(self, v, message):
        v["x"] = (7 * v["x"] + message) % 1009


def one_at_a_time(A, order, n_sweeps, edits):
    n = A.shape[0]
    x, inbox, due = np.arange(n, dtype=float), np.zeros(n), np.ones(n, bool)
    for vertex in np.tile(order, n_sweeps):
        if not (due[vertex] or inbox[vertex]):
            continue
        x[vertex] = sent = (3 * x[vertex] + inbox[vertex]) % 1009
        inbox[vertex], due[vertex] = 0, False
        for target in A.indices[A.indptr[vertex] : A.indptr[vertex + 1]] if sent % 5 else []:
            if edits:
                x[target], due[target] = (7 * x[target] + sent) % 1009, True
            else:
                inbox[target] += sent
    return x


def scrambled(program, A, consistency):
    """The engine's result, and that of one vertex at a time in the order of their colours."""
    n = A.shape[0]
    start = {"x": np.arange(n, dtype=float)}
    result = graph.run(program, A, start, consistency=consistency, max_supersteps=3, n_partitions=3)
    order = np.lexsort((np.random.default_rng(0).random(n), result.colour))
    return result.data["x"], one_at_a_time(A, order, 3, edits=program.edit is not None)


def test_edge_consistency_gives_the_result_of_a_serial_order(backend):
    assert_array_equal(*scrambled(Scramble(), skewed(weighted=False), "edge"))


def test_vertex_consistency_does_not():
    assert not np.array_equal(*scrambled(Scramble(), skewed(weighted=False), "vertex"))


def test_full_consistency_serialises_edits_of_neighbours():
    assert_array_equal(*scrambled(Stamp(), skewed(100, 700, weighted=False), "full"))


def test_colours_go_past_one_palette():
    result = graph.run(Relay(), np.ones((70, 70)), consistency="edge", max_supersteps=1)
    assert_array_equal(result.colour, np.arange(70))


def test_full_consistency_is_refused_past_256_colours(backend):
    def run_star(n):
        A = graph.from_edges(np.arange(n), np.zeros(n))
        return graph.run(Relay(), A, consistency="full", max_supersteps=1, n_partitions=2)

    with pytest.raises(ValueError, match=r'more than 256 colours.*consistency="edge"'):
        run_star(257)
    if backend is None:
        assert run_star(256).colour.max() == 255


@pytest.mark.parametrize("consistency", ["vertex", "edge"])
def test_dynamic_scheduling_halves_the_updates(consistency):
    A = nx.to_scipy_sparse_array(nx.barabasi_albert_graph(400, 1, seed=0))
    static, dynamic = (graph.run(RANKING, A, consistency=c) for c in (None, consistency))
    assert static.converged
    assert dynamic.converged
    assert dynamic.n_updates <= static.n_updates / 2


@pytest.mark.parametrize("outward", [True, False])
def test_a_hub_costs_one_message_a_partition(outward):
    star = graph.from_edges(np.zeros(800), np.arange(800))
    A, start = star if outward else star.T, {"value": np.ones(800)}
    result = graph.run(Echo(), A, start, max_supersteps=1, n_partitions=8)
    assert result.bytes == 7 * (8 + 1)  # a float64 and a one-byte mask
    assert result.replication == (800 + 7) / 800


@pytest.mark.parametrize("consistency", [None, "edge"])
def test_edges_on_disk_give_the_same_bits(backend, consistency, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "EDGES_PER_SHARD", 300)
    run = partial(graph.run, RANKING, skewed(), consistency=consistency, n_partitions=2)
    folders = [tmp_path / "a", tmp_path / "b"]
    on_disk = run(external_memory=folders, max_supersteps=4)
    assert_array_equal(on_disk.data["rank"], run(max_supersteps=4).data["rank"])
    assert [os.listdir(folder) for folder in folders] == [[], []]


def test_workers_and_their_loss_change_no_bit(monkeypatch, caplog):
    A = skewed()
    run = partial(graph.run, RANKING, A, consistency="vertex", n_partitions=5, max_supersteps=8)
    expected = run()
    snapshot_often(monkeypatch, ratio=40)  # so that state is restored too
    with start_cluster(n_workers=2, threads=2) as client:
        caplog.set_level("WARNING")  # the cluster silences pytest's handler along with its own
        countdown = iter(range(4, -9, -1))
        victim = min(worker_pids(client).values())
        found = run(callback=lambda _: kill(victim) if next(countdown) == 0 else None)
    assert "Rebuilding" in caplog.text
    assert_array_equal(found.data["rank"], expected.data["rank"])
    assert (found.n_updates, found.bytes) == (expected.n_updates, expected.bytes)


def test_an_interrupted_run_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    checkpoint_every_round(monkeypatch)
    run = partial(graph.run, RANKING, skewed(), n_partitions=2)
    seen = []

    def interrupt(figures):
        seen.append(figures)
        if len(seen) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint_dir=tmp_path, callback=interrupt)
    resumed, whole = run(checkpoint_dir=tmp_path, callback=seen.append), run()
    assert_array_equal(resumed.data["rank"], whole.data["rank"])
    assert len(seen) == whole.n_supersteps + 1
    assert not os.listdir(tmp_path)


def test_progress_is_shown_and_a_callback_can_stop(capsys):
    result = graph.run(RANKING, skewed(), verbose=True, callback=lambda f: f["residual"] < 1e-3)
    assert not result.converged
    assert f"PageRank: round {result.n_supersteps} " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (Echo, {}, "an instance"),
        (Echo(), {"consistency": "strong"}, "consistency must be"),
        (Echo(), {"n_partitions": 0}, "n_partitions"),
        (Echo(), {"external_memory": True}, "a folder"),
        (Echo(), {"data": {"value": [1.0]}}, "each of the 400 vertices"),
        (Echo(combine=np.multiply), {}, "combine must be"),
        (Stamp(), {"consistency": "edge"}, 'needs consistency="full"'),
        (Echo(initial=lambda v: {"heard": 0}), {}, "one row per vertex"),
        (Echo(scatter=lambda v, change: np.ones((len(v), 2))), {}, r"scatter \(400, 2\)"),
        (Echo(gather=lambda sent, weight: sent[:1]), {}, "one message per edge"),
    ],
)
def test_a_faulty_program_or_option_is_refused(program, options, message):
    with pytest.raises(ValueError, match=message):
        graph.run(program, skewed(), **{"data": {"value": np.ones(400)}, **options})


def test_an_error_on_one_worker_reaches_the_caller(client):
    def apply(v, inbox):
        return v["misspelt" if v.id[0] else "value"]

    with pytest.raises(KeyError, match="no 'misspelt'"):
        graph.run(Echo(apply=apply), skewed(), {"value": np.ones(400)}, n_partitions=2)


def test_the_example_finds_the_core_that_networkx_does():
    example = runpy.run_path("examples/vertex_program.py")
    G = nx.gnm_random_graph(300, 750, seed=0)
    result = graph.run(example["Core"](k=3), nx.to_scipy_sparse_array(G), n_partitions=3)
    assert 0 < len(nx.k_core(G, 3)) < len(G)
    assert set(np.flatnonzero(result.data["inside"])) == set(nx.k_core(G, 3))
