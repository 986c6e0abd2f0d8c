"""BLAS has one thread while we compute, and afterwards as many as it had."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from daskml_cocoa import Ridge
from daskml_cocoa.runtime import blas


def counts(api="blas"):
    return {each["num_threads"] for each in ThreadpoolController().select(user_api=api).info()}


@pytest.fixture
def three_threads():
    with threadpool_limits(3):
        yield


def test_the_limit_is_lifted_by_the_last_thread_out_whichever_came_first(three_threads):
    first, second = blas.serial_blas(), blas.serial_blas()
    with ThreadPoolExecutor(1) as early, ThreadPoolExecutor(1) as late:
        early.submit(first.__enter__).result()
        late.submit(second.__enter__).result()
        early.submit(first.__exit__, None, None, None).result()
        assert counts() == {1}
        late.submit(second.__exit__, None, None, None).result()
        assert counts() == {3}


def test_large_predictions_leave_the_users_threads_alone(three_threads):
    X = np.random.default_rng(0).normal(size=(200_000, 20))
    model = Ridge().fit(X[:100], X[:100, 0])
    for _ in range(5):
        model.predict(X)
    assert counts() == {3}


def test_a_limit_for_each_thread_is_set_on_every_thread_that_computes(three_threads, monkeypatch):
    """OpenMP's limit is for each thread, as MKL's is, and scikit-learn brings it along."""
    openmp = ThreadpoolController().select(user_api="openmp").lib_controllers
    monkeypatch.setattr(blas, "_libraries", lambda per_thread: openmp if per_thread else [])
    both = threading.Barrier(2)

    def on_a_thread_of_its_own(_):
        both.wait(30)
        return counts("openmp")

    with blas.serial_blas(), blas.serial_pool(2) as pool:
        assert counts("openmp") == {1}
        assert list(pool.map(on_a_thread_of_its_own, range(2))) == [{1}, {1}]
    assert counts("openmp") == {3}
