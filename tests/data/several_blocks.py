"""Small tables cut as large ones are, and the solvers that they are given to."""

from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

import pytest

from daskml_cocoa.data.grid import Grid
from daskml_cocoa.graph.algorithms import neighbours
from daskml_cocoa.runtime import Shards
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import ALL, LINEAR, TREES, make
from tests.linear.sizes import resized

_WITH_L1 = ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV"]
_WITH_L2 = [name for name in LINEAR if not name.startswith(("Lasso", "LinearRegression"))]
# Each family's solver, and the estimators of the catalogue that are tried with it.
FAMILIES = {
    "gram": ("gram", [*_WITH_L1, "Ridge", "RidgeCV", "LinearRegression"]),
    "newton": ("newton", LINEAR),
    "quasi_newton": ("quasi_newton", [name for name in LINEAR if name != "LinearSVR"]),
    "working_set": ("working_set", _WITH_L1),
    "primal": (CoCoA(form="primal"), LINEAR),
    "dual": (CoCoA(form="dual"), _WITH_L2),
    "strads": ("strads", _WITH_L1),
    "shotgun": ("shotgun", _WITH_L1),
    "parameter_server": ("parameter_server", ["Ridge", "ElasticNet", "LogisticRegression"]),
    "trees": (None, TREES),
    "graph": (None, ["LabelSpreading"]),
}
MANY_ROUNDS = ["primal", "dual", "parameter_server"]


@contextmanager
def several_blocks():
    """Lower the sizes at which data is cut, and fail if anything then runs on one block."""
    spans, start, counts = Grid.spans, Shards.__init__, []

    def small_spans(grid, axis, n_blocks, block_bytes, *more):
        most = min(block_bytes, int(grid.nbytes.sum()) * 2 // 3)
        return spans(grid, axis, n_blocks, most, *more)

    def counted_start(shards, blocks, *args, **kwargs):
        counts.append(len(blocks))
        start(shards, blocks, *args, **kwargs)

    with resized(block=100), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Grid, "spans", small_spans)
        patch.setattr(neighbours, "_MIN_ROWS", 20)
        patch.setattr(Shards, "__init__", counted_start)
        yield
    assert min(counts) > 1, counts


class Fit(NamedTuple):
    """An estimator, fitted by a family's solver on several blocks, or as it chooses if None."""

    name: str
    family: str | None

    def __call__(self, *data, fit_params=None, **params):
        if not self.family:
            return make(self.name, **params).fit(*data, **fit_params or {})
        if chosen := FAMILIES[self.family][0]:
            params = {"solver": chosen, "tol": 1e-10, "max_iter": 2000} | params
        with several_blocks():
            return make(self.name, **params).fit(*data, **fit_params or {})

    def __str__(self):
        return f"{self.name}-{self.family or 'one block'}"


def every_fit(names=ALL, cases=None, *, cluster=True, without=(), slow=()):
    """Give a test `fit`, `backend` and any `case`: every estimator, family and case on threads.

    Estimators and families take turns over the cases, and what is not in turn is thorough, as are
    the `slow` families. On a cluster, each family has only one estimator per case.
    """
    able = {family: [n for n in fitted if n in names] for family, (_, fitted) in FAMILIES.items()}
    able = {family: fitted for family, fitted in able.items() if fitted and family not in without}

    stride = 2 if len(cases or ()) > 4 else 1  # many cases share the turns between them

    def parameters(turn):
        for place, name in enumerate(names, turn):
            yield Fit(name, None), "threads", place % (2 * stride) == 0 or len(names) < 3
            if cluster:
                yield Fit(name, None), "cluster", place % (len(names) * stride) == 0
        for place, (family, fitted) in enumerate(able.items(), turn):
            single = [name for name in fitted if not name.endswith("CV")]
            pool = single if family in MANY_ROUNDS else fitted
            chosen, due = pool[place // stride % len(pool)], place % len(able) == 0
            quick = due or (family not in MANY_ROUNDS and place % stride == 0)
            quick = quick or (not cases and family != "parameter_server")
            if family in slow:
                quick = due = False
            for name in fitted:
                yield Fit(name, family), "threads", name == chosen and quick
            if cluster:
                yield Fit(chosen, family), "cluster", due and turn % stride == 0

    def decorate(test):
        extras = [(case,) for case in cases] if cases else [()]
        given = [
            pytest.param(fit, backend, *extra, marks=[] if usual else pytest.mark.thorough)
            for turn, extra in enumerate(extras, crc32(test.__name__.encode()))
            for fit, backend, usual in parameters(turn)
        ]
        arguments = ["fit", "backend", *(["case"] if cases else [])]
        return pytest.mark.parametrize(arguments, given, indirect=["backend"], ids=str)(test)

    return decorate
