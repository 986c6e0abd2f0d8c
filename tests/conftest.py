import gc
import logging
import sys
import zlib

import cloudpickle
import numpy as np
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from tests.clusters import local_cluster

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# On a cluster, each of these runs the code of a sibling that `make test` covers.
SIBLINGS = {"ElasticNet", "ElasticNetCV", "Ridge", "LinearSVR", "GBDTRegressor"}
# And these do so wherever they run, in the tests of what all estimators share.
TWINS = {
    "GammaRegressor",
    "TweedieRegressor",
    "TweedieRegressorCV",
    "LinearRegression",
    "RidgeCV",
    "LogisticRegressionCV",
}


def pytest_configure():
    gc.set_threshold(50_000)  # compiling makes millions of objects, and few are garbage
    logging.getLogger("daskml_cocoa.compiling").disabled = True  # whichever test comes first


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("grid") and zlib.crc32(item.name.encode()) % 3:
            item.add_marker("thorough")
        given = getattr(getattr(item, "callspec", None), "params", {})
        if given.get("backend") == "cluster" and given.get("name") in SIBLINGS:
            item.add_marker("thorough")
        name = given.get("name", getattr(given.get("fit"), "name", None))
        if item.path.parent.name == "data" and isinstance(name, str) and name in TWINS:
            item.add_marker("thorough")


@pytest.fixture(autouse=True)
def _send_test_functions_by_value(request):
    """Workers cannot import test modules."""
    module = getattr(request, "module", None)
    if (
        module is not None
        and module.__name__.startswith("tests")
        and module.__name__ in sys.modules
    ):
        cloudpickle.register_pickle_by_value(module)


class Log(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.records = []

    def emit(self, record):
        self.records.append(record)

    @property
    def text(self):
        return "\n".join(record.getMessage() for record in self.records)


@pytest.fixture
def log():
    """What the package logs. A quiet cluster that starts in a test would silence `caplog`."""
    logging.getLogger("daskml_cocoa").addHandler(handler := Log())
    yield handler
    logging.getLogger("daskml_cocoa").removeHandler(handler)


@pytest.fixture(scope="session")
def cluster():
    with local_cluster(n_workers=2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """A client on two worker processes, current for this test only."""
    with Client(cluster) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def backend(request):
    """Run a test without a client, and again with one."""
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture(autouse=True)
def _seeded_peers():
    """scikit-learn's solvers shuffle by NumPy's global state, and on some draws stop short."""
    np.random.seed(0)  # noqa: NPY002
