import dask.array as da
import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa import graph
from daskml_cocoa.graph.algorithms import components, paths, ranking
from daskml_cocoa.graph.algorithms.ranking import PageRank
from tests.graph.graphs import edge_lists, skewed

SCHEDULES = st.sampled_from([None, "vertex", "edge", "full"])


def networkx_pagerank(G, **options):
    ranks = nx.pagerank(G, tol=1e-14, max_iter=5000, **options)
    return np.array([ranks[vertex] for vertex in range(len(G))])


def multigraph(n, *columns):
    G = nx.MultiDiGraph()
    G.add_nodes_from(range(n))
    G.add_weighted_edges_from(zip(*columns, strict=True))
    return G


@given(edge_lists(), st.integers(1, 4), SCHEDULES, st.booleans())
def test_pagerank_is_within_tol_of_networkx(edges, n_partitions, consistency, personal):
    n, *columns = edges
    jumps = {0: 1.0, n // 2: 3.0} if personal else None
    A = graph.from_edges(*columns, n_vertices=n)
    rank = graph.pagerank(A, 0.8, jumps, n_partitions=n_partitions, consistency=consistency)
    expected = networkx_pagerank(multigraph(*edges), alpha=0.8, personalization=jumps)
    assert np.abs(rank - expected).sum() <= 1e-8


@given(edge_lists(), st.integers(1, 4), SCHEDULES)
def test_shortest_paths_equal_networkx_and_scipy(edges, n_partitions, consistency):
    n, *columns = edges
    A = graph.from_edges(*columns, n_vertices=n, duplicates="min")
    found = graph.shortest_paths(A, 0, n_partitions=n_partitions, consistency=consistency)
    lengths = nx.single_source_dijkstra_path_length(multigraph(*edges), 0)
    assert_array_equal(found, [lengths.get(vertex, np.inf) for vertex in range(n)])
    assert_array_equal(found, csgraph.dijkstra(A, indices=0))


@given(edge_lists())
def test_components_equal_scipy(edges):
    n, *columns = edges
    A = graph.from_edges(*columns, n_vertices=n)
    expected = csgraph.connected_components(A, connection="weak")[1]
    assert_array_equal(graph.connected_components(A), expected)


def test_components_merge_across_blocks(backend, monkeypatch):
    monkeypatch.setattr(components, "PARTITION_BYTES", 4096)
    chain = np.random.default_rng(0).permutation(2000)
    kept = np.arange(1999) % 300 > 0
    A = graph.from_edges(chain[:-1][kept], chain[1:][kept], n_vertices=2010)
    expected = csgraph.connected_components(A, connection="weak")[1]
    assert_array_equal(graph.connected_components(da.from_array(A, (300, 700))), expected)


@pytest.mark.parametrize("weighted", [True, False])
def test_a_graph_with_hubs_in_dask_chunks(backend, weighted):
    A = skewed(weighted=weighted)
    chunked = da.from_array(A, (90, 250))
    expected = networkx_pagerank(nx.from_scipy_sparse_array(A, create_using=nx.DiGraph))
    assert_allclose(graph.pagerank(chunked, n_partitions=3), expected, atol=1e-8)
    assert_array_equal(
        graph.shortest_paths(chunked, 5, n_partitions=3), csgraph.dijkstra(A, indices=5)
    )


@pytest.mark.parametrize("convert", [sp.coo_matrix, sp.csc_array, sp.lil_array, np.asarray])
def test_any_format_and_type_of_matrix(convert):
    A = skewed(weighted=False)
    assert_array_equal(graph.pagerank(convert(A.toarray() > 0)), graph.pagerank(A))


def supersteps(G, accelerate):
    A = nx.to_scipy_sparse_array(G)
    return graph.run(PageRank(len(G), 0.85, 1e-8, accelerate), A).n_supersteps


def test_momentum_halves_the_supersteps_on_a_tree():
    G = nx.random_labeled_tree(200, seed=0)
    assert supersteps(G, True) < supersteps(G, False) / 2


def test_momentum_is_dropped_where_it_would_diverge():
    G = nx.cycle_graph(4, nx.DiGraph)
    G.add_edge(4, 0)
    assert supersteps(G, True) <= supersteps(G, False) + 10


def test_skipped_vertices_save_edge_visits_and_keep_the_bound(monkeypatch):
    monkeypatch.setattr(ranking, "_LARGE_COST", 0)
    A = skewed()
    full, sparing = (graph.run(PageRank(400, 0.85, 1e-8, flag), A) for flag in (False, True))
    assert sparing.n_edge_visits < 0.75 * full.n_edge_visits
    expected = networkx_pagerank(nx.from_scipy_sparse_array(A, create_using=nx.DiGraph))
    assert np.abs(graph.pagerank(A, n_partitions=3) - expected).sum() <= 1e-8


def test_pagerank_warns_when_it_stops_short():
    with pytest.warns(ConvergenceWarning, match="after 3 supersteps"):
        rank = graph.pagerank(skewed(), max_iter=3)
    assert rank.sum() == pytest.approx(1)


SQUARE = sp.csr_array(np.ones((3, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: graph.pagerank(SQUARE[:2]), r"square.*\(2, 3\)"),
        (lambda: graph.connected_components(da.from_array(SQUARE[:2])), "square"),
        (lambda: graph.shortest_paths(SQUARE[:2], 0), "square"),
        (lambda: graph.pagerank(-SQUARE), "negative weight"),
        (lambda: graph.shortest_paths(np.diag([1, 1, -2]), 0, n_partitions=3), r"weight \(-2\)"),
        (lambda: graph.pagerank(np.diag([1, np.nan])), "NaN"),
        (lambda: graph.pagerank(np.diag([1, np.inf])), "infinity"),
        (lambda: graph.shortest_paths(SQUARE, 3), "source names 3.*from 0 to 2"),
        (lambda: graph.shortest_paths(SQUARE, -1), "not a vertex"),
        (lambda: graph.shortest_paths(SQUARE, "a"), "not a vertex"),
        (lambda: graph.pagerank(SQUARE, alpha=1), "alpha"),
        (lambda: graph.pagerank(SQUARE, max_iter=0), "max_iter"),
        (lambda: graph.pagerank(SQUARE, personalization=[1, 2]), "3 vertices"),
        (lambda: graph.pagerank(SQUARE, personalization=[0, 0, 0]), "not all zero"),
        (lambda: graph.pagerank(SQUARE, personalization={}), "not all zero"),
        (lambda: graph.pagerank(SQUARE, personalization={7: 1}), "not a vertex"),
        (lambda: graph.from_edges([0], [1, 2]), "equally long"),
        (lambda: graph.from_edges([-1], [1]), "negative or fractional"),
        (lambda: graph.from_edges([0], [1.5]), "negative or fractional"),
        (lambda: graph.from_edges(["a"], ["b"]), "factorize"),
        (lambda: graph.from_edges([0], [2**40]), "at most"),
        (lambda: graph.from_edges([0], [5], n_vertices=5), "above the highest vertex, 5"),
        (lambda: graph.from_edges([0], [1], da.from_array(np.array([np.nan]))), "weight.*NaN"),
        (lambda: graph.from_edges([], []), "n_vertices"),
        (lambda: graph.from_edges([0], [1], duplicates="max"), "duplicates"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("duplicates", ["sum", "min"])
def test_from_edges_reads_a_filtered_dask_table(backend, duplicates):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(200, 3)), columns=list("stw"))
    table["row"] = table.index
    lazy = dd.from_pandas(table, npartitions=4).query("row >= 60")  # empties the first partition
    A = graph.from_edges(lazy.s, lazy.t, lazy.w, n_vertices=11, duplicates=duplicates)
    assert isinstance(A, da.Array)
    found = A.compute().tocoo()
    expected = table[60:].groupby(["s", "t"]).w.agg(duplicates).to_dict()
    assert dict(zip(zip(*found.coords, strict=True), found.data, strict=True)) == expected
    assert_array_equal(graph.pagerank(A), graph.pagerank(found))


REPEATS = [0, 0, 1], [1, 1, 2], [5, 5, 1]


def test_repeated_edges_are_not_summed_into_longer_paths(backend):
    columns = [da.from_array(np.array(column), 2) for column in REPEATS]
    A, lazy = graph.from_edges(*REPEATS), graph.from_edges(*columns)
    listed = sp.coo_array((REPEATS[2], REPEATS[:2]), (3, 3))
    for each in (A, A + A.T, A.T, lazy, lazy.T, lazy.persist(), lazy.compute(), listed):
        with pytest.raises(ValueError, match='duplicates="min"'):
            graph.shortest_paths(each, 0)
    with pytest.raises(ValueError, match='duplicates="min"'):
        graph.run(paths.ShortestPaths(0), A)
    for duplicates, expected in (("min", [0, 5, 6]), ("sum", [0, 10, 11])):
        A = graph.from_edges(*columns, duplicates=duplicates)
        assert_array_equal(graph.shortest_paths(A, 0), expected)
    assert_array_equal(graph.shortest_paths(graph.from_edges([1, 0], [2, 1]), 0), [0, 1, 2])


def test_pagerank_raises_at_a_limit_that_the_user_did_not_set():
    A = graph.from_edges([0, 1, 2], [1, 2, 0])
    with pytest.raises(RuntimeError, match="Raise max_iter"):
        graph.pagerank(A, 0.99999, {0: 1})


def test_a_run_crosses_a_long_chain():
    A = graph.from_edges(np.arange(10_099), np.arange(1, 10_100))
    result = graph.run(paths.ShortestPaths(0), A)
    assert result.converged
    assert_array_equal(result.data["distance"], np.arange(10_100))


def test_a_program_that_never_halts_raises_unless_it_was_given_a_limit():
    class Restless(graph.VertexProgram):
        def apply(self, v, inbox):
            return np.zeros(len(v))

        def scatter(self, v, change):
            return change

    with pytest.raises(RuntimeError, match="still active after 10,006 supersteps"):
        graph.run(Restless(), SQUARE)
    assert not graph.run(Restless(), SQUARE, max_supersteps=5).converged


def test_from_edges_aligns_columns_that_are_chunked_differently():
    source, target, weight = np.random.default_rng(0).integers(20, size=(3, 50))
    unknown = da.from_array(source, 7)
    A = graph.from_edges(unknown[unknown >= 0], dd.from_array(target, chunksize=30), weight)
    assert_array_equal(A.compute().toarray(), sp.coo_array((weight, (source, target))).toarray())


def test_an_algorithm_takes_a_callback():
    heard = []
    graph.pagerank(graph.from_edges([0, 1, 2], [2, 2, 0]), callback=heard.append)
    assert heard[-1]["residual"] < 1e-8 < heard[1]["residual"]
