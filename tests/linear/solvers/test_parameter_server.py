import os
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa import Lasso, LogisticRegression
from daskml_cocoa.solvers import ParameterServer
from tests.clusters import eventually, kill, start_cluster
from tests.linear.reference import make_data, objective, optimum
from tests.linear.test_certificates import check_bounds, fit

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

MODELS = [
    *("lasso", "lasso-positive", "lasso-origin", "net-positive", "ridge-alphas", "svc-l1"),
    *("logistic", "logistic-l1", "softmax-l1"),
]


@cache
def text():
    """Documents of words with Zipf's frequencies, and the optimum of L1 logistic regression."""
    rng = np.random.default_rng(0)
    words = (rng.zipf(1.15, (1500, 20)) % 20_000).ravel()
    X = sp.csr_array((np.full(len(words), 0.2), (np.arange(len(words)) // 20, words)))
    y = X[:, :40] @ rng.normal(scale=8, size=40) + rng.logistic(size=1500)
    y = (y > np.median(y)).astype(int)
    reference = LogisticRegression(l1_ratio=1, solver="working_set", tol=1e-9).fit(X, y)
    return X, y, objective(reference, X, y)


def fit_text(solver, widen=1):
    X, y, best = text()
    X = sp.csr_array((X.data, X.indices * widen, X.indptr), (X.shape[0], X.shape[1] * widen))
    model = LogisticRegression(l1_ratio=1, solver=solver, tol=1e-3).fit(X, y)
    assert -1e-8 * best <= objective(model, X, y) - best <= model.dual_gap_
    return model


@pytest.mark.grid
@pytest.mark.parametrize(
    ("layout", "staleness"), [(np.asarray, 0), (sp.csr_array, 1)], ids=["dense", "sparse-delayed"]
)
@pytest.mark.parametrize("model", MODELS)
def test_the_optimum_is_reached_and_certified(model, layout, staleness):
    fitted = fit(model, ParameterServer(staleness, n_blocks=2, n_ranges=3), layout, tol=1e-5)
    assert fitted.solver_ == "parameter_server"
    assert fitted.dual_gap_ <= 1e-5 * check_bounds(model, fitted)


@pytest.mark.parametrize("model", MODELS)
def test_the_gap_holds_when_cut_short(model):
    solver = ParameterServer(n_blocks=3, n_ranges=1)
    with pytest.warns(ConvergenceWarning):
        check_bounds(model, fit(model, solver, sp.csr_array, tol=1e-12, max_iter=1))


@pytest.mark.parametrize("model", ["lasso", "svc-l1", "softmax-l1"])
def test_a_warm_start_from_the_optimum_takes_one_round(model):
    warm = fit(model, "auto", tol=1e-10).set_params(solver="parameter_server", tol=1e-4)
    X, y, weight = make_data({"lasso": "real", "svc-l1": "binary"}.get(model, "classes"))
    assert warm.set_params(warm_start=True).fit(X, y, sample_weight=weight).n_iter_ == 1


def test_steps_that_overshoot_are_undone():
    X, y, _ = make_data("real", p=3)
    best = objective(optimum("Lasso", {"alpha": 0.01}, X, y), X, y)
    X = np.column_stack([np.tile(X + 1e6, 30), np.zeros(len(y)), np.full(len(y), 0.1)])
    model = Lasso(alpha=0.01, solver=ParameterServer(n_ranges=2)).fit(X, y)
    rises = np.diff(model.history_["primal"])
    assert rises.max() <= 1e-9
    assert (rises == 0).any()
    assert objective(model, X, y) == pytest.approx(best, rel=1e-4)


def test_filters_cut_the_traffic_and_width_adds_none(client):
    def bytes_a_round(widen=1, **options):
        return fit_text(ParameterServer(n_blocks=2, n_ranges=2, **options), widen).history_[
            "bytes"
        ][-1]

    filtered = bytes_a_round()
    assert bytes_a_round(kkt_filter=False) > 3 * filtered
    assert bytes_a_round(kkt_filter=False, cache_keys=False, drop_zeros=False) > 5 * filtered
    assert bytes_a_round(widen=101) < 1.2 * filtered


@pytest.mark.thorough
def test_sequential_consistency_gives_one_model_on_threads_and_workers(request):
    on_threads = fit_text(ParameterServer(n_blocks=3, n_ranges=3))
    request.getfixturevalue("client")
    on_workers = fit_text(ParameterServer(n_blocks=3, n_ranges=3))
    np.testing.assert_array_equal(on_workers.coef_, on_threads.coef_)


class KillOnce:
    """A filter that kills its worker in mid-round, if it is the first to claim the marker."""

    def __init__(self, marker):
        self.marker = marker

    def __call__(self, push):
        if push.rank == 1 and push.step == 4 and not self.marker.exists():
            self.marker.touch()
            kill(os.getpid())
        return push.values


def test_the_fit_survives_the_loss_of_a_server_with_or_without_replicas(tmp_path):
    with start_cluster(3) as client:
        for nanny in client.cluster.workers.values():
            nanny.close_gracefully()  # which only means: do not restart the worker
        for replicas, n_left in (1, 2), (0, 1):
            killer = KillOnce(tmp_path / str(replicas))
            fit_text(ParameterServer(2, n_blocks=3, filters=[killer], replicas=replicas))
            assert len(client.nthreads()) == n_left
        eventually(lambda: not client.cluster.scheduler.tasks)


@pytest.mark.parametrize(
    ("model", "solver", "message"),
    [
        ("svc-hinge", ParameterServer(), "needs a smooth loss"),
        ("lasso", ParameterServer(staleness=None), "staleness"),
        ("lasso", ParameterServer(filters=[3]), "list of callables"),
    ],
)
def test_what_it_cannot_do_is_refused(model, solver, message):
    with pytest.raises(ValueError, match=message):
        fit(model, solver)
